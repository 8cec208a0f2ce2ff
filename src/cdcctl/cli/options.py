"""What commands share."""

import signal
import sys
import threading
from typing import TYPE_CHECKING, Annotated

import typer

from cdcctl.errors import CdcctlError, UsageError

if TYPE_CHECKING:
    from cdcctl.lifecycle.pipeline import Pipeline

Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would happen, and change nothing.")]
Source = Annotated[str | None, typer.Option(metavar="URL", help="Your own Postgres, as a URL or libpq keywords.")]
Tables = Annotated[list[str] | None, typer.Option("--table", metavar="PATTERN", help="Only these tables. Repeatable.")]
Exclude = Annotated[list[str] | None, typer.Option(metavar="PATTERN", help="Not these tables. Repeatable.")]
Publication = Annotated[str | None, typer.Option(metavar="NAME", help="A publication to use, or to make.")]
Timeout = Annotated[float | None, typer.Option(metavar="SECONDS", min=0, help="Give up after this long.")]
Warehouse = Annotated[
    str | None, typer.Option("--warehouse", metavar="KIND", help="Which warehouse; without it, the first.")
]
OnlyWarehouse = Annotated[
    str | None, typer.Option("--warehouse", metavar="KIND", help="Only this warehouse; without it, all.")
]
Seed = Annotated[int | None, typer.Option(metavar="N", help="Makes the run repeatable.")]

UNHEALTHY = 4


def group(help_text: str) -> typer.Typer:
    return typer.Typer(help=help_text, no_args_is_help=True)


def examples(*commands: str) -> str:
    # \b keeps the lines from being filled as a paragraph.
    return "\b\nExamples:\n" + "\n".join(f"  cdcctl {command}" for command in commands)


def pipeline(*, even_if_failed: bool = False) -> "Pipeline":
    """This folder's. With `even_if_failed`, also one whose first `up` failed."""
    from cdcctl import settings
    from cdcctl.folder.home import Home
    from cdcctl.lifecycle.pipeline import Pipeline

    home = Home(settings.home())
    return Pipeline(home) if even_if_failed and home.exists() else Pipeline.at(home.path)


def running() -> "Pipeline":
    found = pipeline()
    found.home.require_running()
    return found


def confirm(question: str, *, yes: bool, only_on_terminal: bool = False) -> None:
    if yes or (only_on_terminal and not sys.stdin.isatty()):
        return
    if not sys.stdin.isatty():
        raise UsageError(
            f"{question} There is no terminal to ask on, so nothing was changed.", "Add --yes to go ahead."
        )
    if not typer.confirm(question, err=True):
        raise CdcctlError("Nothing was changed.")


def stop_event() -> threading.Event:
    """Is set by Ctrl-C or SIGTERM, for commands that end cleanly on either."""
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    return stop


def finish(*, passed: bool) -> None:
    if not passed:
        raise typer.Exit(UNHEALTHY)
