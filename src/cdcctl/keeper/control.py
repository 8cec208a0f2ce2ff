"""Changes to a running pipeline: pausing it, and choosing its tables."""

import shlex
from typing import TYPE_CHECKING

from cdcctl.errors import Unhealthy, UsageError
from cdcctl.folder import mailbox, waiting
from cdcctl.folder.home import Home
from cdcctl.folder.report import Report, TableReport
from cdcctl.settings import file, file_edits, validated
from cdcctl.source import catalog
from cdcctl.source.connecting import connect_to_source
from cdcctl.tables.patterns import any_matches, exactly, matches, require_match
from cdcctl.tables.selection import TABLE_LISTS, Override, Selection
from cdcctl.tables.state import TableState

if TYPE_CHECKING:
    from cdcctl.clients.connect import Connect
    from cdcctl.clients.kafka import Kafka

# Schema, table and column.
Column = tuple[str, str, str]


def set_paused(home: Home, connect: "Connect", *, paused: bool) -> None:
    from cdcctl.source import source_connector

    with home.editing() as config:
        config.paused = paused

    def done(_report: Report, _since: int) -> bool:
        status = connect.statuses().get(source_connector.NAME)
        if paused:
            return status is None or (status.state == "STOPPED" and not status.tasks)
        return status is not None and status.running

    waiting.await_keeper(home, done, "paused the connector" if paused else "resumed the connector")


def source_tables(home: Home, patterns: list[str]) -> list[str]:
    """The source's tables that match. A pattern that matches none is an error."""
    with connect_to_source(home) as connection:
        names = list(catalog.list_tables(connection))
    return _matching(patterns, names, "the source")


def known_tables(home: Home, patterns: list[str]) -> list[str]:
    """The tables that match and that the pipeline follows, or once did."""
    names = [
        (table_state.route.schema_name, table_state.route.name) for table_state in home.pipeline_state.read().tables
    ]
    return _matching(patterns, names, "this pipeline")


def _matching(patterns: list[str], names: list[tuple[str, str]], where: str) -> list[str]:
    for pattern in patterns:
        require_match(pattern, list(names), where)
    return [exactly(*name) for name in names if any(matches(pattern, *name) for pattern in patterns)]


def follow(home: Home, patterns: list[str], *, wanted: bool) -> list[TableReport]:
    """Where the pipeline has a file, that is changed too."""
    with home.editing() as config:
        if described := file.read():
            with connect_to_source(home) as connection:
                names = list(catalog.list_tables(connection))
            running = home.selection.without_overrides(names)
            written = running.but(**validated(described.settings).model_dump(include=described.names & {*TABLE_LISTS}))
            in_file, in_force = (_following(each, patterns, names, wanted=wanted) for each in (written, running))
            file_edits.set_lists(in_file)
            config.settings, config.overrides = config.settings | in_force, []
            config.from_file = config.from_file.but(settings=sorted({*config.from_file.settings, *TABLE_LISTS}))
        else:
            config.overrides = [override for override in config.overrides if override.pattern not in patterns]
            config.overrides += [Override(pattern=pattern, follow=wanted) for pattern in patterns]
    return _taken_up(home)


def _following(
    selection: Selection, patterns: list[str], names: list[tuple[str, str]], *, wanted: bool
) -> dict[str, list[str]]:
    for pattern in patterns:
        if (changed := selection.following(pattern, names, follow=wanted)) is None:
            raise UsageError(
                f"A wider pattern in `exclude` leaves {pattern} out.",
                f"Narrow that in {file.PATH}, and run `cdcctl up`.",
            )
        selection = changed
    return {name: getattr(selection, name) for name in TABLE_LISTS}


def resync(home: Home, kafka: "Kafka", table_states: list[TableState]) -> list[TableReport]:
    # Kafka cannot take partitions away, so such a topic is made anew.
    topics = kafka.topics([table_state.route.topic for table_state in table_states])
    kafka.delete_topics([name for name, topic in topics.items() if topic.partitions > 1])
    mailbox.send(home, mailbox.Request(type="resync", tables=[table_state.route.id for table_state in table_states]))
    return _taken_up(home)


def mend(home: Home, table_states: list[TableState]) -> list[TableReport]:
    mailbox.send(home, mailbox.Request(type="mend", tables=[table_state.route.id for table_state in table_states]))
    return _taken_up(home)


def held_back(home: Home, patterns: list[str]) -> list[Column]:
    """The columns that match, and are held back. One that is allowed already is no error."""
    tables = home.report.read().tables
    held = [(table.schema_name, table.name, column) for table in tables for column in table.held_back]
    copied = [(table.schema_name, table.name, column) for table in tables for column in table.columns]
    for pattern in patterns:
        if not any(matches(pattern, *column) for column in held + copied):
            raise UsageError(
                f"No column that is held back matches {pattern}.",
                "`cdcctl table list` names them. A column that a setting hides is shown by changing that setting.",
            )
    return [column for column in held if any_matches(patterns, *column)]


def allow(home: Home, columns: list[Column]) -> list[TableReport]:
    for route in (table_state.route for table_state in home.pipeline_state.read().tables):
        if names := [name for *table, name in columns if table == [route.schema_name, route.name]]:
            mailbox.send(home, mailbox.Request(type="allow", tables=[route.id], columns=names))
    return _taken_up(home)


def purgeable(home: Home, patterns: list[str]) -> list[TableState]:
    """The removed and dropped tables that match. A pattern that matches none is an error."""
    if home.config.read().paused:
        raise Unhealthy("The pipeline is paused, and a purge needs the connector.", "Run `cdcctl resume` first.")
    gone = [
        table_state for table_state in home.pipeline_state.read().tables if table_state.status in ("removed", "dropped")
    ]
    chosen: dict[int, TableState] = {}
    for pattern in patterns:
        labels = known_tables(home, [pattern])
        if not (
            found := {table_state.route.id: table_state for table_state in gone if table_state.route.label in labels}
        ):
            raise UsageError(
                f"{labels[0]} is part of the pipeline, so it would be copied again.",
                f"Run `cdcctl table remove {shlex.quote(labels[0])}` first.",
            )
        chosen |= found
    return list(chosen.values())


def purge(home: Home, table_states: list[TableState]) -> None:
    names = {(table_state.route.schema_name, table_state.route.name) for table_state in table_states}
    mailbox.send(home, mailbox.Request(type="purge", tables=[table_state.route.id for table_state in table_states]))
    waiting.await_keeper(
        home,
        lambda report, since: report.described_round >= since and names.isdisjoint(report.purging),
        "finished the purge",
    )


def _taken_up(home: Home) -> list[TableReport]:
    paused = home.config.read().paused
    return waiting.await_keeper(
        home, lambda report, since: paused or report.described_round >= since, "taken that up"
    ).tables
