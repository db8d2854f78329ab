"""How the command speaks to its user."""

import click


class Problem(click.ClickException):
    """Ends the command with one line that names the cause."""

    def __init__(self, message: str) -> None:
        super().__init__(printable(message))


def notice(message: str) -> None:
    click.echo(printable(message), err=True)


def printable(text: str) -> str:
    """A cell's line breaks and escape codes must not steer the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
