"""`jev-serve evaluate`: how good the answers are on labelled rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from jev_runtime.client.connection import Document
from jev_runtime.jobs.job import Job
from jev_runtime.jobs.labelled import Labelled, ask_all, read_labels, report_errors, sample_of
from jev_runtime.learning import measures

RAW = {"samples": "auto", "calibrated": False, "escalate": False}


async def evaluate(job: Job, report: Path | None, quick: bool) -> dict[str, Any]:
    if job.uses_task:  # rows that test a task must not teach it, nor pass for its traffic
        job = replace(job, fields={"record": False} | job.fields)
    labelled = read_labels(job)
    trial = await job.trial()
    served = await ask_all(job, labelled.rows, "as served")
    report_errors(served)
    samples = {id_: sample_of(id_, labelled, served) for id_ in job.label_columns}
    results = {
        id_: measures.summary(sample) | {"unmatched_labels": dict(labelled.unmatched[id_])}
        for id_, sample in samples.items()
    }
    has_set = any(job.questions[id_].kind == "set" for id_ in samples)
    if not (quick or job.uses_task or has_set):
        for id_, more in (await _alternatives(job, labelled, served)).items():
            results[id_] |= more

    errors = sum("error" in reply for reply in served)
    outcome = {"model": trial["model"], "rows_without_answer": errors, "questions": results}
    if report:
        from jev_runtime.jobs.report import write_report

        write_report(report, job, labelled, samples, outcome)
    return outcome


async def _alternatives(
    job: Job, labelled: Labelled, served: list[Document]
) -> dict[str, dict[str, Any]]:
    """What other entropy gates, or escalating another share, would have given."""

    async def variant(title: str, same: Callable[[int], bool], **fields: Any) -> list[Document]:
        """Asks again only where the served reply is not already this variant's."""

        def reusable(reply: Document) -> bool:
            certainties = [answer["x_certainty"] for answer in reply.get("answers", {}).values()]
            return all(same(c["reads"]) and not c.keys() & {"accept", "model"} for c in certainties)

        due = [place for place, reply in enumerate(served) if not reusable(reply)]
        fresh = await ask_all(job, [labelled.rows[place] for place in due], title, **RAW | fields)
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


def _stronger_model(replies: Sequence[Document]) -> str | None:
    answers = (answer for reply in replies for answer in reply.get("answers", {}).values())
    return next(filter(None, (answer["x_certainty"].get("model") for answer in answers)), None)
