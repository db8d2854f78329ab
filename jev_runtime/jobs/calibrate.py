"""`jev-serve calibrate`: a profile that the service can load."""

import math
from pathlib import Path

from jev_runtime.core.errors import BadInput
from jev_runtime.core.profiles import Calibrated, Profile, may_accept, question_digest
from jev_runtime.core.vectors import Array
from jev_runtime.data.outputs import replacing
from jev_runtime.jobs.job import Job
from jev_runtime.jobs.labelled import ask_all, read_labels, report_errors, sample_of
from jev_runtime.learning import fitting
from jev_runtime.learning.certification import rows_to_certify
from jev_runtime.learning.measures import Sample, calibration_error


async def calibrate(job: Job, max_error: float, confidence: float, output: Path) -> list[str]:
    """Returns an account of what the profile does, in lines."""
    if sets := [id_ for id_ in job.label_columns if job.questions[id_].kind == "set"]:
        raise BadInput(f"{sets[0]!r} is a set; certify it with `jev-serve learn --max-error`")
    labelled = read_labels(job)
    trial = await job.trial()
    replies = await ask_all(job, labelled.rows, "reading", calibrated=False)
    report_errors(replies)
    for reply in replies:
        answers = reply.get("answers", {}).items()
        reply["answers"] = {
            i: a for i, a in answers if may_accept(a["x_certainty"], trial["x_setup"])
        }

    entries, lines = [], []
    for id_ in job.label_columns:
        sample = sample_of(id_, labelled, replies)
        fit = fitting.fit(sample.probabilities, sample.truth, max_error, confidence)
        entry = Calibrated(
            id=id_,
            question=question_digest(job.questions[id_]),
            temperature=fit.temperature,
            doubt_slope=fit.doubt_slope,
            threshold=fit.threshold,
            max_error=max_error,
            confidence=confidence,
            rows=len(sample.truth),
            rescale=_helps(fit, sample),
        )
        entries.append(entry)
        lines += _account(entry, fit, sample)

    profile = Profile(
        format="jev-serve-profile", version=2, setup=trial["x_setup"], questions=entries
    )
    with replacing(output) as draft:
        draft.write_text(profile.model_dump_json(indent=2) + "\n", encoding="utf-8")
    return [*lines, f"Wrote {output}. To use it, list it under `profiles` in the settings."]


def _held_out(fit: fitting.Fit, sample: Sample) -> tuple[Array, Array, Array]:
    """Whether each is right, and its top probability before and after the temperature."""
    rows = fit.held_out
    scaled = fitting.tempered_tops(sample.probabilities[rows], fit.temperature, fit.doubt_slope)
    return sample.right[rows], sample.top[rows], scaled


def _helps(fit: fitting.Fit, sample: Sample) -> bool:
    right, raw, scaled = _held_out(fit, sample)
    return calibration_error(scaled, right) <= calibration_error(raw, right)


def _account(entry: Calibrated, fit: fitting.Fit, sample: Sample) -> list[str]:
    right, raw, top = _held_out(fit, sample)
    before, after = calibration_error(raw, right), calibration_error(top, right)
    unsure = fit.temperature * math.exp(fit.doubt_slope)
    varying = f" when sure, and {unsure:.2f} when evenly split" if fit.doubt_slope else ""
    scaling, change = f"temperature {fit.temperature:.2f}{varying}", f", now {after:.3f}"
    if not entry.rescale:
        scaling, change = "probabilities left as they are", ", which a temperature did not improve"
    lines = [
        f"{entry.id}: {entry.rows} rows, {scaling}.",
        f"  Calibration error on {len(right)} held-out rows: {before:.3f}{change}.",
    ]
    claim = f"an error under {entry.max_error * 100:g}% with {entry.confidence * 100:g}% confidence"
    if fit.too_few_rows:
        tested = rows_to_certify(entry.max_error, entry.confidence)
        share = fitting.FIT_SHARE
        least = math.ceil(max(tested / (1 - share), fitting.LEAST_FIT_ROWS / share))
        verdict = f"Accepts nothing: too few rows. Showing {claim} takes at least {least}."
    elif fit.threshold is None:
        verdict = f"Accepts nothing: the model is too weak, or the rows too few, to show {claim}."
    else:
        accepted = top >= fit.threshold
        least_shown = (
            f"{fit.threshold:.3f}" if entry.rescale else f"about {raw[accepted].min():.3f}"
        )
        verdict = (
            f"Accepts at a probability of {least_shown} or more, which has {claim}: "
            f"{accepted.mean():.0%} of those rows, {1 - right[accepted].mean():.1%} of them wrong."
        )
    return [*lines, f"  {verdict}"]
