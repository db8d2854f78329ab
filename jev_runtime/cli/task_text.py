"""A task's quality, in plain words."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from jev_runtime.client.connection import Document

SHOWN = 5


def task_heading(task: Mapping[str, Any]) -> str:
    state = task["state"] + (f" ({task['error']})" if task["error"] else "")
    state += ", drifting" if task["drift"]["alarm"] else ""
    return f"{task['name']}: version {task['version']}, {task['examples']} examples, {state}"


def version_line(version: Document) -> str:
    scores = "".join(f", {id_} {q['accuracy']:.1%}" for id_, q in version["quality"].items())
    mark = " (serving)" if version["serving"] else ""
    line = f"  {version['version']}: {version['origin']} {version['created']}{scores}{mark}"
    return f"{line}. {version['note']}" if version["note"] else line


def task_lines(task: Mapping[str, Any]) -> Iterator[str]:
    yield task_heading(task)
    yield from (f"Drift: {reason}." for reason in task["drift"]["reasons"])
    for id_ in task["questions"]:
        yield ""
        if (quality := task["quality"].get(id_)) is None:
            yield f"{id_}: nothing learned yet, so the model answers it without examples."
            continue
        yield f"{id_}, from {quality['examples']} examples"
        lines = (*_accuracy(quality), _automation(quality, task["max_error"]), *_advice(quality))
        yield from (f"  {line}" for line in lines)


def _accuracy(quality: Document) -> Iterator[str]:
    before, rows, after = quality["pool_accuracy"], quality["pool_rows"], quality["accuracy"]
    if not rows:
        yield f"It agrees with {after:.1%} of its labels (each judged without having seen it)."
        return
    doubt = 196 * math.sqrt(max(before * (1 - before), 1 / rows) / rows)
    yield f"Before: {before:.0%} right, ±{doubt:.0f} (the model alone, on {rows} examples)."
    if quality["source"] == "pool":
        yield (
            f"After:  the same. What was learned got {quality['head_accuracy']:.0%}, "
            "so the model keeps answering."
        )
    else:
        yield f"After:  {after:.1%} right (each example judged without having seen it)."
    if quality["micro_f1"] is not None:
        yield (
            f"A set counts as right only if every tag is. Tag by tag, what was learned has a "
            f"micro-F1 of {quality['micro_f1']:.3f}, and a macro-F1 of {quality['macro_f1']:.3f}."
        )
    if quality["source"] == "both":
        yield "Unsure texts go to the model, which measured better on them."


def _automation(quality: Document, max_error: float | None) -> str:
    if max_error is None:
        return "To see how much can be automated, learn again with --max-error 0.05."
    claim = f"under {max_error * 100:g}% error"
    if found := quality["guarantee"]:
        return (
            f"Automate: {found['accepted']:.0%} of texts, at {claim} "
            f"with {found['confidence']:.0%} confidence "
            f"({found['error']:.1%} on {found['rows']} held-out examples)."
        )
    if needed := quality["examples_needed"]:
        return f"Automate: nothing yet. Showing {claim} takes about {needed} examples."
    return (
        f"Automate: nothing. No answers could be shown to be {claim}; add examples, or allow more."
    )


def _advice(quality: Document) -> Iterator[str]:
    if untaught := quality["options_without_examples"]:
        yield f"Known by name alone, for want of examples: {', '.join(untaught)}"
    if confusions := quality["confusions"][:SHOWN]:
        yield "Most confused:"
        yield from (
            f"  {c['count']:>3} {c['label'] or 'nothing'!r} taken for {c['answer'] or 'nothing'!r}"
            for c in confusions
        )
    if suspects := quality["suspect_labels"]:
        yield "Labels that look wrong:"
        yield from (
            f"  {s['state'][:80]!r}: {s['label']!r}, but likely {s['answer']!r}" for s in suspects
        )
