"""Tells of stopped tables. One fault can stop many, so those with the same cause are told of together."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from cdcctl.folder.report import Problem, TableReport
from cdcctl.tables.patterns import resync_command, some_of

_LEAST_IN_A_GROUP = 3
# Stand for a table's name and for its command. No text from Postgres has them.
_NAME, _RESYNC = "\0name", "\0resync"


def problem(table: TableReport) -> Problem:
    cause, _, fix = (table.reason or "").partition(" Fix: ")
    return Problem(subject=table.label, message=f"{table.label} is stopped. {cause}", fix=fix)


def _without_name(table: TableReport) -> tuple[str, str]:
    cause, _, fix = (table.reason or "").partition(" Fix: ")
    return cause.replace(table.label, _NAME), fix.replace(resync_command(table.label), _RESYNC).replace(
        table.label, _NAME
    )


def problems(tables: Sequence[TableReport]) -> Iterator[Problem]:
    groups = defaultdict(list)
    for table in (table for table in tables if table.state == "stopped"):
        groups[_without_name(table)].append(table)
    for (cause, fix), group in groups.items():
        if len(group) < _LEAST_IN_A_GROUP:
            yield from map(problem, group)
            continue
        labels = [table.label for table in group]
        if _NAME in fix:
            fix = "\n".join(problem(table).fix for table in group)
        yield Problem(
            subject=some_of(labels, 1),
            message=f"{len(labels)} tables are stopped: {some_of(labels)}. {cause.replace(_NAME, 'Each')}",
            fix=fix.replace(_RESYNC, resync_command(*(["*"] if len(group) == len(tables) else labels))),
        )
