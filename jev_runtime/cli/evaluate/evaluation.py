"""`jev-serve evaluate`: how good the answers are on labelled rows."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from jev_runtime.cli.evaluate.figures import escalation, rereading, summary
from jev_runtime.cli.evaluate.samples import LabelledRun, report_errors
from jev_runtime.client.connection import Document

RAW = {"samples": "auto", "calibrated": False, "escalate": False}


async def evaluate(
    run: LabelledRun, targets: Mapping[str, Any], report: Path | None, quick: bool
) -> dict[str, Any]:
    served = await run.ask("as served")
    report_errors(served)
    samples = {id_: run.sample(id_, served) for id_ in run.labelled.truths}
    results = {
        id_: summary(sample, run.questions[id_], targets.get(id_, {}).get("tolerance", 0))
        | {"unmatched_labels": dict(run.labelled.unmatched[id_])}
        for id_, sample in samples.items()
    }
    has_set = any(sample.is_set for sample in samples.values())
    if not (quick or run.classifier.created or has_set):
        for id_, more in (await _alternatives(run, served)).items():
            results[id_] |= more

    errors = sum("error" in reply for reply in served)
    outcome = {"model": run.classifier.model, "rows_without_answer": errors, "questions": results}
    if report:
        from jev_runtime.cli.evaluate.report import write_report

        write_report(report, run, samples, outcome)
    return outcome


async def _alternatives(run: LabelledRun, served: list[Document]) -> dict[str, dict[str, Any]]:
    """What other entropy gates, or escalating another share, would have given."""

    async def variant(title: str, same: Callable[[int], bool], **fields: Any) -> list[Document]:
        """Asks again only where the served reply is not already this variant's."""

        def reusable(reply: Document) -> bool:
            certainties = [answer["x_certainty"] for answer in reply.get("answers", {}).values()]
            return all(same(c["reads"]) and not c.keys() & {"accept", "model"} for c in certainties)

        due = [place for place, reply in enumerate(served) if not reusable(reply)]
        fresh = await run.ask(title, [run.labelled.rows[place] for place in due], **RAW | fields)
        replaced = dict(zip(due, fresh, strict=True))
        return [replaced.get(place, reply) for place, reply in enumerate(served)]

    once = await variant("one read", lambda reads: reads == 1, samples=1)
    again = await variant("re-reads", lambda reads: reads > 1, auto_threshold=0)
    results = {
        id_: {"rereading": rereading(run.sample(id_, once, again), run.sample(id_, again, once))}
        for id_ in run.labelled.truths
    }
    if model := _stronger_model(served):
        strong = await variant(model, lambda _: False, model=model, joint=False, steps=1, think=0)
        for id_, result in results.items():
            pair = run.sample(id_, once, strong), run.sample(id_, strong, once)
            result["escalation"] = escalation(*pair, model)
    return results


def _stronger_model(replies: Sequence[Document]) -> str | None:
    answers = (answer for reply in replies for answer in reply.get("answers", {}).values())
    return next(filter(None, (answer["x_certainty"].get("model") for answer in answers)), None)
