"""Whether an answer may be acted on without a person. Tasks and profiles both decide it here."""

from jev_runtime.core.answers import Answer

CONFIDENCE = 0.95  # that a guarantee holds


def accepts(answer: Answer, threshold: float | None, covered: bool) -> bool:
    """`threshold` is that of a certificate that still stands, if there is one.

    `covered` says that the answer was made as the certificate's test rows were.
    """
    return threshold is not None and covered and answer.probability >= threshold
