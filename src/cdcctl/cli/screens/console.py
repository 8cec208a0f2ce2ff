"""The one printer. Results go to stdout and progress to stderr; users' text is never taken for markup."""

import re
import sys
from collections.abc import Collection, Iterable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from cdcctl.errors import CdcctlError
from cdcctl.json_text import to_json

if TYPE_CHECKING:
    from rich.console import Console, RenderableType

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_GOOD = ("running", "RUNNING", "live", "ok", "equal", "repaired", "healthy", "passed")
_UNDER_WAY = ("starting", "copying", "warning", "unknown", "paused", "restarting", "skipped", "dropped", "STOPPED")
# Off a terminal nothing is wrapped or cut.
_UNBOUNDED = 1_000_000


@cache
def console(*, stderr: bool = False) -> "Console":
    from rich.console import Console

    terminal = (sys.stderr if stderr else sys.stdout).isatty()
    return Console(
        stderr=stderr,
        markup=False,
        highlight=False,
        emoji=False,
        force_terminal=terminal,
        width=None if terminal else _UNBOUNDED,
    )


def visible(value: object) -> str:
    """One line that cannot steer a terminal."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], str(value))


def say(text: str = "", *, style: str | None = None, stderr: bool = False) -> None:
    console(stderr=stderr).print("\n".join(map(visible, text.split("\n"))), style=style, soft_wrap=True)


def show(renderable: "RenderableType", *, stderr: bool = False) -> None:
    console(stderr=stderr).print(renderable)


def emit(document: object) -> None:
    print(to_json(document, indent=2), flush=True)


def fail(error: CdcctlError, *, as_json: bool) -> None:
    if as_json:
        emit({"error": {"message": error.message, "fix": error.fix, "exit_code": error.exit_code}})
    say(f"Error: {error.message}", style="red", stderr=True)
    if error.fix:
        say(error.fix, stderr=True)


def state_style(state: str) -> str:
    return "green" if state in _GOOD else "yellow" if state in _UNDER_WAY else "red"


def table(
    headers: Sequence[str], rows: Iterable[Sequence[Any]], *, right: Collection[int] = (), state: int | None = None
) -> "RenderableType":
    """`right` are the columns of numbers, and `state` is the one to colour."""
    from rich.table import Table
    from rich.text import Text

    built = Table(box=None, pad_edge=False, header_style="bold")
    for place, header in enumerate(headers):
        built.add_column(Text(visible(header)), justify="right" if place in right else "left", overflow="fold")
    for row in rows:
        cells = ("" if cell is None else visible(cell) for cell in row)
        built.add_row(*(Text(cell, state_style(cell) if place == state else "") for place, cell in enumerate(cells)))
    return built


def size(count: float | None) -> str:
    from rich.filesize import decimal

    return "unknown" if count is None else decimal(int(count))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
