"""Single-token labels for options, and the reads that their logprobs give."""

import math
from collections.abc import Iterable, Sequence

from jev_runtime.core.errors import Unavailable
from jev_runtime.core.reads import Read
from jev_runtime.engines.draws import Order
from jev_runtime.engines.text import TextEncoder


def tokens_in_place(
    encoder: TextEncoder, labels: Iterable[str], before: str, after: str
) -> dict[str, int]:
    """The id of each label that is one token of its own between `before` and `after`.

    A label may absorb the space before it, but the tokens around it must be the same for all.
    The first label sets that pattern; those that break it, or repeat an id, are left out.
    """
    found: dict[str, int] = {}
    head: list[int] | None = None
    for label in labels:
        *start, token = encoder.markup(before + label)
        if head is None:
            if start not in (encoder.markup(before), encoder.markup(before.rstrip(" "))):
                return {}
            head = start
            tail = encoder.markup(before + label + after)[len(head) + 1 :]
        in_place = encoder.markup(before + label + after) == [*head, token, *tail]
        if start == head and in_place and token not in found.values():
            found[label] = token
    return found


def log_sum(logprobs: Sequence[float]) -> float:
    """Raises `Unavailable` rather than let NaN pass for a probability."""
    if any(math.isnan(logprob) or logprob == math.inf for logprob in logprobs):
        raise Unavailable("the model returned logprobs that are not numbers")
    peak = max(logprobs)
    if peak == -math.inf:
        return peak
    return peak + math.log(math.fsum(math.exp(logprob - peak) for logprob in logprobs))


def to_read(logprobs: Sequence[float], order: Order) -> Read:
    """`logprobs` has one entry for each place in the prompt; `order` says what stood there."""
    total = log_sum(logprobs)
    if total == -math.inf:
        raise Unavailable("the model gave no probability to any label")
    probabilities = [0.0] * len(order)
    for option, logprob in zip(order, logprobs, strict=True):
        probabilities[option] = math.exp(logprob - total)
    return Read(tuple(probabilities), math.exp(min(total, 0.0)))
