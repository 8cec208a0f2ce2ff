"""Which of the source's tables the pipeline wants, and keeping its publication to those that are safe."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psycopg

from cdcctl.clients.postgres import Connection
from cdcctl.source import catalog, replication, row_filters
from cdcctl.source.catalog import Catalog, Name
from cdcctl.source.restrictions import Restriction
from cdcctl.tables.hidden_columns import HiddenColumns
from cdcctl.tables.patterns import exactly, quote
from cdcctl.tables.schema import RowFilter
from cdcctl.tables.selection import Selection
from cdcctl.tables.source_table import SourceTable, obstacle
from cdcctl.tables.state import PipelineState

_PASSING = (
    psycopg.errors.LockNotAvailable,
    psycopg.errors.DeadlockDetected,
    psycopg.errors.UndefinedTable,
    psycopg.errors.InvalidSchemaName,
    psycopg.errors.DuplicateObject,
    psycopg.errors.UndefinedObject,
    psycopg.errors.InsufficientPrivilege,
    psycopg.errors.InternalError_,
    # More locks than max_locks_per_transaction allows.
    psycopg.errors.OutOfMemory,
)
# Longer than deadlock_timeout, after which autovacuum gives way. This lock blocks no reads or writes.
_LOCK_TIMEOUT = "1500ms"
_UNCONVERTIBLE = (
    "The name or default of one of its columns, or a label of one of its enums, holds bytes that have no "
    "equivalent in UTF-8. Fix: rename or drop that."
)


@dataclass(frozen=True)
class Discovery:
    """The source's tables at one moment."""

    existing: dict[Name, int]
    wanted: dict[Name, int]
    # A wanted table that is missing here, and has no obstacle, is being altered, and is looked at next time.
    tables: dict[Name, SourceTable]
    obstacles: dict[Name, str]
    # By oid.
    row_filters: dict[int, RowFilter | None]


def discover(
    connection: Connection,
    reader: Catalog,
    selection: Selection,
    hidden_columns: HiddenColumns,
    publication: str,
    *,
    owned: bool,
    followed: Collection[Name] = (),
) -> Discovery:
    existing, providers = catalog.list_tables(connection), catalog.providers_schemas(connection)
    wanted = {
        name: oid
        for name, oid in existing.items()
        if selection.follows(*name) and (name[0] not in providers or name in followed or selection.names_schema(*name))
    }
    # A table may have been renamed between the two reads.
    tables = {(table.schema_name, table.name): table for table in reader.read(connection, wanted.values()).values()}
    restrictions = {} if owned else reader.restrictions.read(connection, publication, tables.values())
    for oid, restriction in restrictions.items():
        hidden_columns.leave_out(oid, restriction.unpublished)
    looked_at = hidden_columns.look(
        [table for name, table in tables.items() if name in wanted and (owned or table.oid in restrictions)]
    )
    tables = {(table.schema_name, table.name): table for table in looked_at}
    role, version = exactly(connection.info.user), connection.info.server_version
    theirs = None if owned else replication.publication(connection, publication)
    via_root = bool(theirs and theirs.via_root)
    streams_generated = theirs.streams_generated if theirs else replication.can_stream_generated(connection)
    obstacles = {name: _UNCONVERTIBLE for name, oid in wanted.items() if oid in reader.unconvertible}
    filters: dict[int, RowFilter | None] = {}
    for name, table in tables.items():
        treatments = hidden_columns.treatments(table.oid)
        excluded = [column.name for column in table.columns if treatments[column.number] == "exclude"]
        texts = [*hidden_columns.row_filters(table.oid), restrictions.get(table.oid, Restriction()).row_filter]
        try:
            row_filter = filters[table.oid] = row_filters.of_table(table, list(filter(None, texts)), excluded)
        except row_filters.Unfit as unfit:
            obstacles[name] = str(unfit)
            continue
        filtered_by = [column for column in table.columns if row_filter and column.number in row_filter.columns]
        if any(column.number in hidden_columns.unpublished(table.oid) for column in filtered_by):
            obstacles[name] = "Its row filter reads a column that the publication leaves out. Fix: publish that column."
        elif why := obstacle(
            table,
            role,
            excluded,
            filtered_by=[column.name for column in filtered_by],
            publishes=owned,
            via_root=via_root,
            streams_generated=streams_generated,
            server_version=version,
        ):
            obstacles[name] = why
    if not owned:
        published = replication.memberships(connection, publication, part_oids(tables.values()), whole=False)
        for name, table in list(tables.items()):
            absent = [part for part in table.parts if part.oid not in published]
            if absent and len(absent) == len(table.parts) and not selection.names(*name):
                # Without patterns, someone else's publication is the list of tables.
                del wanted[name], tables[name]
                obstacles.pop(name, None)
            elif absent:
                obstacles.setdefault(
                    name,
                    f"The publication {publication} leaves out {absent[0].sql_name}, or filters that partition. "
                    f"Fix: ALTER PUBLICATION {quote(publication)} ADD TABLE {table.sql_name};",
                )
    return Discovery(existing, wanted, tables, obstacles, filters)


def part_oids(tables: Iterable[SourceTable]) -> list[int]:
    return [part.oid for table in tables for part in table.parts]


def publish_only(
    connection: Connection, publication: str, tables: Collection[SourceTable], undecided: Collection[int]
) -> None:
    """Partitions are published one by one, so that a new one without a replica identity never is."""
    wanted = {part.oid: part.sql_name for table in tables for part in table.parts}
    listed = replication.listed_relations(connection, publication)
    whole = replication.memberships(connection, publication, listed)
    for oid, name in listed.items():
        if (oid not in wanted and oid not in undecided) or oid not in whole:
            with _unless_locked(connection):
                replication.unpublish(connection, publication, name)
    for oid, name in wanted.items():
        if oid not in whole:
            with _unless_locked(connection):
                replication.publish(connection, publication, name)


def unpublish_without_identity(connection: Connection, publication: str) -> dict[int, str]:
    """Returns those that stay published, since they are locked. The application cannot update them meanwhile."""
    found = replication.unpublishable_relations(connection, publication)
    for name in found.values():
        with _unless_locked(connection, "100ms"):
            replication.unpublish(connection, publication, name)
    return found and replication.unpublishable_relations(connection, publication)


def replace_publication(connection: Connection, publication: str, pipeline_state: PipelineState) -> None:
    """Unpublishes relations without a replica identity that cannot be locked, as during CREATE INDEX CONCURRENTLY.

    The pipeline's state is told of the new publication, so that the other tables need no new copy.
    """
    harmed = unpublish_without_identity(connection, publication)
    if not harmed or not replication.can_replace_publication(connection):
        return
    with suppress(*_PASSING):
        with connection.transaction():
            connection.execute(f"SET LOCAL lock_timeout = '{_LOCK_TIMEOUT}'")
            former = replication.publication(connection, publication)
            listed = replication.listed_relations(connection, publication)
            before = replication.memberships(connection, publication, listed)
            kept = {oid: listed[oid] for oid in before if oid not in harmed}
            replication.replace_publication(connection, publication, kept.values())
            made = replication.publication(connection, publication)
            after = replication.memberships(connection, publication, kept)
        if former and made and former.oid == pipeline_state.publication_oid:
            pipeline_state.publication_oid = made.oid
        for table_state in pipeline_state.tables:
            unbroken = {oid for oid, text in table_state.memberships.items() if before.get(oid) == text}
            table_state.memberships = table_state.memberships | {oid: after[oid] for oid in unbroken & after.keys()}


@contextmanager
def _unless_locked(connection: Connection, timeout: str = _LOCK_TIMEOUT) -> Iterator[None]:
    """A table that is locked, or gone by now, is left for the next round."""
    with suppress(*_PASSING), connection.transaction():
        connection.execute(f"SET LOCAL lock_timeout = '{timeout}'")
        yield
