"""How the command speaks to its user."""

import logging
from collections.abc import Mapping
from typing import Any

import click

from jev_runtime.cli.task_text import option_lines


class Notices(logging.Handler):
    """Shows the library's warnings."""

    def emit(self, record: logging.LogRecord) -> None:
        echo(record.getMessage(), err=True)


def echo(*lines: str, err: bool = False) -> None:
    if lines:
        click.echo("\n".join(map(printable, lines)), err=err)


def printable(text: str) -> str:
    """A cell's line breaks and escape codes must not steer the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def evaluation_lines(results: Mapping[str, Any]) -> list[str]:
    def line(name: str, figure: Mapping[str, Any]) -> str:
        interval = f"({figure['low']:.3f} to {figure['high']:.3f})"
        return f"  {name:<26}{figure['value']:.3f}  {interval}  {figure['rows']} rows"

    lines = []
    for id_, result in results.items():
        lines.append(f"{id_}, with 95% intervals")
        lines += (line(name.replace("_", " "), f) for name, f in result["figures"].items())
        lines += (line(f"accuracy if {v}", f) for v, f in result["accuracy_by_verdict"].items())
        lines += (f"  {text}" for text in (*result["warnings"], *option_lines(result["options"])))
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
