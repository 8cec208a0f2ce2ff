"""Query results, changes and verdicts."""

import csv
import itertools
import json
import re
import shutil
import sys
import tempfile
from datetime import datetime
from typing import IO, TYPE_CHECKING, Any

from cdcctl.cli.screens.console import console, counted, say, show, state_style, table, visible
from cdcctl.json_text import to_json

if TYPE_CHECKING:
    from cdcctl.topics.tail import Event
    from cdcctl.verify.verifier import Verdict
    from cdcctl.warehouses.base import Result

_MOST_ROWS_ON_SCREEN = 1000
_MOST_DIFFERENCES_SHOWN = 20
_FORMULA = re.compile(r"(?![+-]?[\d.]+(e[+-]?\d+)?\Z)\s*[=+@-]|[\t\r]")
_OPERATION_STYLES = {"insert": "green", "update": "yellow", "delete": "red", "unreadable": "bold red"}


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def show_rows(result: "Result") -> None:
    cells = (["NULL" if value is None else _text(value) for value in row] for row in result.rows)
    rows = list(itertools.islice(cells, _MOST_ROWS_ON_SCREEN))
    show(table(result.columns, rows, right=[place for place, numeric in enumerate(result.numeric) if numeric]))
    if not console().is_terminal:
        sys.stdout.writelines("  ".join(map(visible, row)) + "\n" for row in cells)
    elif next(cells, None) is not None:
        say(f"Only the first {len(rows):,} rows are shown; --csv and --json give all.", style="dim", stderr=True)
    else:
        say(counted(len(rows), "row"), style="dim", stderr=True)


def write_csv(result: "Result", file: IO[str]) -> int:
    """Returns how many rows it wrote."""

    def cell(value: Any, *, numeric: bool = False) -> str:
        text = "" if value is None else _text(value)
        # A spreadsheet would run it.
        return f"'{text}" if not numeric and _FORMULA.match(text) else text

    writer, rows = csv.writer(file), 0
    writer.writerow(map(cell, result.columns))
    for row in result.rows:
        writer.writerow(cell(value, numeric=numeric) for value, numeric in zip(row, result.numeric, strict=True))
        rows += 1
    return rows


def write_json(result: "Result", file: IO[str]) -> int:
    """Returns how many rows it wrote."""
    file.write(f'{{"columns": {to_json(result.columns)}, "rows": [')
    rows = 0
    for row in result.rows:
        file.write(f"{',' if rows else ''}\n{to_json(row)}")
        rows += 1
    file.write("]}\n")
    return rows


def print_json(result: "Result") -> None:
    """One document, even if the query fails halfway, and never all of it in memory."""
    with tempfile.SpooledTemporaryFile(1 << 24, "w+") as spool:
        write_json(result, spool)
        spool.seek(0)
        shutil.copyfileobj(spool, sys.stdout)


def _pairs(row: dict[str, Any] | None) -> str:
    return " ".join(f"{name}={'NULL' if value is None else _text(value)}" for name, value in (row or {}).items())


def show_event(event: "Event") -> None:
    row = event.after or event.before or {}
    if event.before and event.after:
        was = event.before
        row = {
            name: now if was.get(name) == now else f"{_text(was.get(name))} → {_text(now)}" for name, now in row.items()
        }
    clock = datetime.fromtimestamp(event.time).strftime("%H:%M:%S.%f")[:-3]
    say(visible(f"{clock} {event.op:8} {event.error or _pairs(row)}"), style=_OPERATION_STYLES.get(event.op))


def show_verdicts(verdicts: "list[Verdict]") -> None:
    def note(verdict: "Verdict") -> str:
        notes = [verdict.reason] if verdict.reason else []
        notes += [counted(len(verdict.differences), "differing row")] if verdict.differences else []
        notes += [f"{counted(verdict.changing, 'row')} kept changing"] if verdict.changing else []
        return "; ".join(notes)

    def named(verdict: "Verdict") -> str:
        return f"{verdict.table} in {verdict.warehouse}" if are_several else verdict.table

    are_several = len({verdict.warehouse for verdict in verdicts}) > 1
    rows = [(named(verdict), verdict.state, f"{verdict.rows:,}", note(verdict)) for verdict in verdicts]
    show(table(["TABLE", "RESULT", "ROWS", ""], rows, right=(2,), state=1))
    meanings = {"missing": "is missing from the warehouse", "extra": "is only in the warehouse"}
    for verdict in verdicts:
        for difference in verdict.differences[:_MOST_DIFFERENCES_SHOWN]:
            what = meanings.get(difference.kind) or f"differs in {', '.join(difference.columns)}"
            say(visible(f"{named(verdict)}: {_pairs(difference.key)[:300]} {what}"), style=state_style(verdict.state))
    if skipped := dict.fromkeys(verdict.table for verdict in verdicts if verdict.is_skipped_job):
        say(f"Not compared, so not known to be equal: {', '.join(skipped)}.", style="yellow", stderr=True)
    if any(verdict.state == "different" for verdict in verdicts):
        say("Mend them with `cdcctl verify --repair`.", stderr=True)
