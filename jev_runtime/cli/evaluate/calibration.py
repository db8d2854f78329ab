"""`jev-serve calibrate`: a profile that the service can load."""

import json
import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from jev_runtime.cli.evaluate.samples import LabelledRun, report_errors
from jev_runtime.cli.task_text import automation_lines, option_lines
from jev_runtime.core.digests import question_digest
from jev_runtime.core.errors import BadInput
from jev_runtime.core.query import Setup
from jev_runtime.core.questions import Content, Question
from jev_runtime.core.validation import validate
from jev_runtime.files.cells import json_text
from jev_runtime.files.outputs import replacing
from jev_runtime.learning.calibration import fit_temperature, scaled
from jev_runtime.learning.certification import certify
from jev_runtime.learning.dataset import distinct
from jev_runtime.learning.examples import text_hash
from jev_runtime.learning.manifest import Quality
from jev_runtime.learning.metrics import Predictions, calibration_error
from jev_runtime.learning.report import accuracy_fields, option_figures, overlooked, with_outcome
from jev_runtime.learning.targets import Requirements, Targets, check_targets
from jev_runtime.reading.profiles import Calibrated, Profile, is_covered

# More than a task holds out, since no head is trained on the rest.
TEST_SHARE = 0.5


async def calibrate(
    run: LabelledRun,
    setup: Setup,
    max_error: float,
    max_miss: float | None,
    given: Mapping[str, Any],
    confidence: float,
    output: Path,
) -> list[str]:
    """Returns an account of what the profile does, in lines."""
    if sets := [id_ for id_ in run.labelled.truths if run.questions[id_].kind == "set"]:
        raise BadInput(f"{sets[0]!r} is a set; certify it with `jev-serve learn --max-error`")
    targets = {id_: validate(Targets, own, ("--target", id_)) for id_, own in given.items()}
    check_targets(targets, run.questions)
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
        once, question = distinct(hashes), run.questions[id_]
        required = Requirements.of(question, max_error, max_miss, targets.get(id_))
        assert required
        sides = (
            sample[once[(hashes[once] < TEST_SHARE) == held_out]] for held_out in (False, True)
        )
        entry, account = _calibrated(id_, question, required, confidence, *sides)
        entries.append(entry)
        lines += account
    profile = Profile(format="jev-serve-profile", version=3, setup=setup, questions=entries)
    with replacing(output) as draft:
        draft.write_text(profile.model_dump_json(indent=2) + "\n", encoding="utf-8")
    return [*lines, f"Wrote {output}. To use it, list it under `profiles` in the settings."]


def _calibrated(
    id_: str,
    question: Question,
    required: Requirements,
    confidence: float,
    fitting: Predictions,
    raw: Predictions,
) -> tuple[Calibrated, list[str]]:
    """`raw` are the held-out rows."""
    temperature, slope = fit_temperature(fitting)
    validation, test = (
        replace(scaled(rows, temperature, slope), tolerance=required.tolerance)
        for rows in (fitting, raw)
    )
    certificate = certify(validation, test, required, confidence=confidence)
    rows, every = len(fitting) + len(raw), validation + test
    before, after = (
        calibration_error(p.top, p.right) if len(p) else 0
        for p in (raw, scaled(raw, temperature, slope))
    )
    entry = Calibrated(
        **dict(certificate.rule),
        id=id_,
        question=question_digest(question),
        temperature=temperature,
        doubt_slope=slope,
        max_error=required.max_error or 1,
        max_miss=required.max_miss,
        confidence=confidence,
        rows=rows,
        rescale=after <= before,
    )

    options = option_figures(required.options, every, every.accepted(entry))
    quality = Quality(
        examples=rows,
        source="pool",
        head_accuracy=0,
        options=options,
        warnings=overlooked(options),
        **accuracy_fields(every),
    )
    quality = with_outcome(quality, required, certificate, validation, test, TEST_SHARE)
    if quality.guarantee:
        quality = quality.but(guarantee=quality.guarantee.but(confidence=confidence))
    varying = f" when sure, and {temperature * math.exp(slope):.2f} when evenly split" * bool(slope)
    scaling, change = f"temperature {temperature:.2f}{varying}", f", now {after:.3f}"
    if not entry.rescale:
        scaling, change = "probabilities left as they are", ", which a temperature did not improve"
    figures = quality.model_dump()
    lines = [
        f"Calibration error on {len(test)} held-out rows: {before:.3f}{change}.",
        *quality.warnings,
        *automation_lines(
            figures, required.max_error, bool(required.option_errors or required.option_misses)
        ),
        *option_lines(figures["options"]),
    ]
    return entry, [f"{id_}: {rows} distinct rows, {scaling}.", *(f"  {line}" for line in lines)]
