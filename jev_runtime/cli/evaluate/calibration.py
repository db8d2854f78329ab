"""`jev-serve calibrate`: a profile that the service can load."""

import json
import math
from pathlib import Path

import numpy as np

from jev_runtime.cli.evaluate.samples import LabelledRun, report_errors
from jev_runtime.core.digests import question_digest
from jev_runtime.core.errors import BadInput
from jev_runtime.core.query import Setup
from jev_runtime.core.questions import Content, Question
from jev_runtime.files.outputs import json_text, replacing
from jev_runtime.learning.calibration import LEAST_FIT_ROWS, fit_temperature, scaled
from jev_runtime.learning.certification import certify, rows_to_certify
from jev_runtime.learning.dataset import text_hash
from jev_runtime.learning.metrics import Predictions, calibration_error
from jev_runtime.reading.profiles import Calibrated, Profile, is_covered

# More than a task holds out, since no head is trained on the rest.
TEST_SHARE = 0.5


async def calibrate(
    run: LabelledRun, setup: Setup, max_error: float, confidence: float, output: Path
) -> list[str]:
    """Returns an account of what the profile does, in lines."""
    if sets := [id_ for id_ in run.labelled.truths if run.questions[id_].kind == "set"]:
        raise BadInput(f"{sets[0]!r} is a set; certify it with `jev-serve learn --max-error`")
    replies = await run.ask("reading", calibrated=False)
    report_errors(replies)
    for reply in replies:
        answers = reply.get("answers", {}).items()
        reply["answers"] = {i: a for i, a in answers if is_covered(a["x_certainty"], setup)}
    entries, lines = [], []
    for id_ in run.labelled.truths:
        sample = run.sample(id_, replies)
        states = (run.file.state(run.labelled.rows[place]) for place in sample.places)
        hashes = np.array(
            [text_hash(Content.of(json.loads(json_text(state))).plain) for state in states]
        )
        entry, account = _calibrated(
            id_,
            run.questions[id_],
            sample[hashes >= TEST_SHARE],
            sample[hashes < TEST_SHARE],
            max_error,
            confidence,
        )
        entries.append(entry)
        lines += account
    profile = Profile(format="jev-serve-profile", version=2, setup=setup, questions=entries)
    with replacing(output) as draft:
        draft.write_text(profile.model_dump_json(indent=2) + "\n", encoding="utf-8")
    return [*lines, f"Wrote {output}. To use it, list it under `profiles` in the settings."]


def _calibrated(
    id_: str,
    question: Question,
    fitting: Predictions,
    raw: Predictions,
    max_error: float,
    confidence: float,
) -> tuple[Calibrated, list[str]]:
    """`raw` are the held-out rows."""
    temperature, slope = fit_temperature(fitting)
    test, rows = scaled(raw, temperature, slope), len(fitting) + len(raw)
    least = math.ceil(max(rows_to_certify(max_error, confidence), LEAST_FIT_ROWS) / TEST_SHARE)
    enough = rows >= least and len(fitting) and len(test)
    threshold = (
        certify(scaled(fitting, temperature, slope), test, max_error, confidence)
        if enough
        else None
    )
    before, after = (calibration_error(p.top, p.right) if len(p) else 0 for p in (raw, test))
    entry = Calibrated(
        id=id_,
        question=question_digest(question),
        temperature=temperature,
        doubt_slope=slope,
        threshold=threshold,
        max_error=max_error,
        confidence=confidence,
        rows=rows,
        rescale=after <= before,
    )

    varying = f" when sure, and {temperature * math.exp(slope):.2f} when evenly split" * bool(slope)
    scaling, change = f"temperature {temperature:.2f}{varying}", f", now {after:.3f}"
    if not entry.rescale:
        scaling, change = "probabilities left as they are", ", which a temperature did not improve"
    claim = f"an error under {max_error * 100:g}% with {confidence * 100:g}% confidence"
    if not enough:
        verdict = f"Accepts nothing: too few rows. Showing {claim} takes at least {least}."
    elif threshold is None:
        verdict = f"Accepts nothing: the model is too weak, or the rows too few, to show {claim}."
    else:
        accepted = test.top >= threshold
        shown = f"{threshold:.3f}" if entry.rescale else f"about {raw.top[accepted].min():.3f}"
        verdict = (
            f"Accepts at a probability of {shown} or more, which has {claim}: "
            f"{accepted.mean():.0%} of those rows, "
            f"{1 - test.right[accepted].mean():.1%} of them wrong."
        )
    return entry, [
        f"{id_}: {rows} rows, {scaling}.",
        f"  Calibration error on {len(test)} held-out rows: {before:.3f}{change}.",
        f"  {verdict}",
    ]
