"""A task's quality, in plain words."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from jev_runtime.client.connection import Document

SHOWN, MOST_OPTIONS = 5, 15
STAGES = {"ngrams": "n-grams alone", "encoder": "the encoder", "pool": "the model"}
OPTION_SHARES = ("precision", "recall", "accepted", "missed")


def task_heading(task: Mapping[str, Any]) -> str:
    state = task["state"] + (f" ({task['error']})" if task["error"] else "")
    state += ", drifting" if task["drift"]["alarm"] else ""
    state += f"; candidate {task['candidate']} waits" if task["candidate"] else ""
    return f"{task['name']}: version {task['version']}, {task['examples']} examples, {state}"


def version_line(version: Document) -> str:
    scores = "".join(f", {id_} {q['accuracy']:.1%}" for id_, q in version["quality"].items())
    mark = ", tuned" * version["tuned"] + " (serving)" * version["serving"]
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
        own = task["targets"].get(id_, {})
        has_targets = bool(own.get("max_miss") or any(own.get("options", {}).values()))
        lines = [*_accuracy(quality), *quality["warnings"]]
        if (earlier := quality["earlier_version"]) is not None:
            lines.append(f"To roll back: jev-serve tasks rollback {task['name']} {earlier}")
        if (error := quality["mean_error"]) is not None:
            near = quality["within_one"]
            lines.append(f"Mean error: {error:.2f} levels. Within one level: {near:.1%}.")
        lines += automation_lines(quality, own.get("max_error", task["max_error"]), has_targets)
        lines += (*option_lines(quality["options"]), *_next_steps(quality), *_advice(quality))
        yield from (f"  {line}" for line in lines)
    if (seconds := task["tuning_seconds"]) and not any(
        q["tuning"] for q in task["quality"].values()
    ):
        yield from (
            "",
            f"With --tune, learning would take about {math.ceil(seconds / 60)} min more.",
        )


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


def automation_lines(
    quality: Document, max_error: float | None, has_targets: bool
) -> Iterator[str]:
    if max_error is None and not has_targets:
        yield "To see how much can be automated, learn again with --max-error 0.05."
        return
    found = quality["guarantee"]
    error = f"disagreement with {found['teacher']}" if found and found["teacher"] else "error"
    claims = [f"under {max_error * 100:g}% {error}"] if max_error else []
    claim = " and ".join([*claims, *["the targets"] * has_targets])
    if found:
        yield (
            f"Automate: {found['accepted']:.0%} of texts, at {claim} "
            f"with {found['confidence']:.0%} confidence "
            f"({found['error']:.1%} on {found['rows']} held-out examples)."
        )
        if max_miss := found["max_miss"]:
            yield (
                f"On average, at most {max_miss * 100:g}% of any option's texts "
                "are accepted as another."
            )
    elif needed := quality["examples_needed"]:
        yield f"Automate: nothing yet. Showing {claim} takes about {needed} examples."
    else:
        yield f"Automate: nothing. It cannot show {claim}; add examples, or allow more."


def option_lines(options: Mapping[str, Document]) -> Iterator[str]:
    """A table. Of many options, it has those with the lowest recall."""
    shown = sorted(options, key=lambda name: options[name]["recall"] or 0)[:MOST_OPTIONS]
    width = min(40, max(map(len, ["option", *shown])))
    if shown:
        yield f"{'option':<{width}}{'examples':>10}" + "".join(
            f"{key:>11}" for key in OPTION_SHARES
        )
    for name, figures in ((name, options[name]) for name in options if name in shown):
        shares = ("-" if figures[key] is None else f"{figures[key]:.1%}" for key in OPTION_SHARES)
        yield f"{name[:width]:<{width}}{figures['examples']:>10}" + "".join(
            f"{share:>11}" for share in shares
        )
    if len(shown) < len(options):
        yield f"({len(options) - len(shown)} more have a higher recall; `--json` shows them all.)"


def _next_steps(quality: Document) -> Iterator[str]:
    if (plain := quality["tfidf_accuracy"]) is not None:
        yield f"TF-IDF alone: {plain:.1%} right."
    if len(stages := {name: share for name, share in quality["stages"].items() if share}) > 1:
        shares = (f"{share:.0%} by {STAGES[name]}" for name, share in stages.items())
        yield f"Texts answered: {', '.join(shares)}."
    if curve := quality["learning_curve"]:
        points = (f"{point['accuracy']:.1%} from {point['examples']}" for point in curve)
        yield f"Learning curve, untuned: {', '.join(points)} examples."
    if length := quality["max_characters"]:
        yield (
            f"The encoder reads {length} characters of each column, from its start and its end: "
            "more did not measure better. The n-grams read all."
        )
    if tuning := quality["tuning"]:
        outcome = "it serves" if tuning["serves"] else "the quick model serves"
        yield (
            f"Tuned: {tuning['accuracy']:.1%} right, against {tuning['quick_accuracy']:.1%} "
            f"untuned, on {tuning['rows']} examples set aside; {outcome}."
        )
    if quality["advice"]:
        yield quality["advice"]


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
