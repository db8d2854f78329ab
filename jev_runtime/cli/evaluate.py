"""`jev-serve evaluate`: how good the answers are on labelled rows."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from jev_runtime.cli import measures
from jev_runtime.cli.client import Client, Reply, connect
from jev_runtime.cli.job import Job
from jev_runtime.cli.labelled import Labelled, ask_all, read_labels, sample_of, tell_of_faults
from jev_runtime.cli.messages import printable

RAW = {"samples": "auto", "calibrated": False, "escalate": False}


async def evaluate(
    job: Job, label_columns: Mapping[str, str], report: Path | None, as_json: bool, quick: bool
) -> None:
    labelled = read_labels(job, label_columns)
    async with connect(job.target) as (client, trial):
        served = await ask_all(job, client, labelled.rows, "as served")
        tell_of_faults(served)
        samples = {id_: sample_of(id_, labelled, served) for id_ in label_columns}
        results = {
            id_: measures.summary(sample) | {"unmatched_labels": dict(labelled.unmatched[id_])}
            for id_, sample in samples.items()
        }
        if not quick:
            for id_, more in (await _what_ifs(job, client, labelled, served)).items():
                results[id_] |= more

    errors = sum("error" in reply for reply in served)
    outcome = {"model": trial["model"], "rows_without_answer": errors, "questions": results}
    click.echo(
        json.dumps(outcome, indent=2) if as_json else "\n".join(map(printable, _lines(results)))
    )
    if report:
        from jev_runtime.cli.report import write_report

        write_report(report, job, labelled, samples, outcome)


async def _what_ifs(
    job: Job, client: Client, labelled: Labelled, served: list[Reply]
) -> dict[str, dict[str, Any]]:
    async def variant(title: str, same: Callable[[int], bool], **fields: Any) -> list[Reply]:
        """Asks again only where the served reply is not already this variant's."""

        def reusable(reply: Reply) -> bool:
            certainties = [answer["x_certainty"] for answer in reply.get("answers", {}).values()]
            return all(same(c["reads"]) and not c.keys() & {"accept", "model"} for c in certainties)

        due = [place for place, reply in enumerate(served) if not reusable(reply)]
        fresh = await ask_all(
            job, client, [labelled.rows[place] for place in due], title, **RAW | fields
        )
        replaced = dict(zip(due, fresh, strict=True))
        return [replaced.get(place, reply) for place, reply in enumerate(served)]

    once = await variant("one read", lambda reads: reads == 1, samples=1)
    again = await variant("re-reads", lambda reads: reads > 1, auto_threshold=0)
    results = {
        id_: {
            "rereading": measures.rereading(
                sample_of(id_, labelled, once, again), sample_of(id_, labelled, again, once)
            )
        }
        for id_ in labelled.truths
    }
    if model := _stronger_model(served):
        strong = await variant(model, lambda _: False, model=model, joint=False, steps=1, think=0)
        for id_, result in results.items():
            pair = sample_of(id_, labelled, once, strong), sample_of(id_, labelled, strong, once)
            result["escalation"] = measures.escalation(*pair, model)
    return results


def _stronger_model(replies: Sequence[Reply]) -> str | None:
    answers = (answer for reply in replies for answer in reply.get("answers", {}).values())
    return next(filter(None, (answer["x_certainty"].get("model") for answer in answers)), None)


def _lines(results: Mapping[str, Any]) -> list[str]:
    def line(name: str, figure: measures.Figure) -> str:
        interval = f"({figure['low']:.3f} to {figure['high']:.3f})"
        return f"  {name:<26}{figure['value']:.3f}  {interval}  {figure['rows']} rows"

    lines = []
    for id_, result in results.items():
        lines.append(f"{id_}, with 95% intervals")
        lines += (line(name.replace("_", " "), f) for name, f in result["figures"].items())
        lines += (line(f"accuracy if {v}", f) for v, f in result["accuracy_by_verdict"].items())
        if rereading := result.get("rereading"):
            gate = rereading["recommended"]
            lines.append(
                f"  recommended auto_threshold {gate['auto_threshold']}: "
                f"{gate['reads_per_decision']:.2f} reads, accuracy {gate['accuracy']:.3f}, "
                f"{gate['mistakes_disputed']:.0%} of mistakes disputed"
            )
        if escalation := result.get("escalation"):
            lines.append(f"  share sent to {escalation['model']}: accuracy (if chosen at random)")
            lines += (
                f"  {p['share_escalated']:>6.0%}: {p['accuracy']:.3f} "
                f"({p['accuracy_at_random']:.3f})"
                for p in escalation["points"]
            )
    return lines
