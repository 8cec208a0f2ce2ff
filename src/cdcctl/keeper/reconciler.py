"""One look at the source's catalog, and the commands that bring each table's topic in line with it."""

import logging
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

import psycopg

from cdcctl.clients.postgres import Connection
from cdcctl.clients.registry import Registry
from cdcctl.folder.home import Home
from cdcctl.folder.report import allowing_command
from cdcctl.source import catalog, publications, replication, stream_gaps
from cdcctl.tables import bounds, drift, schema
from cdcctl.tables.hidden_columns import HiddenColumns
from cdcctl.tables.schema import RowFilter, TableSchema
from cdcctl.tables.source_table import SourceTable
from cdcctl.tables.state import PipelineState, TableState
from cdcctl.tables.state_machine import CopyRequested, Failed, Found, Left, MendRequested, Outdated, advance
from cdcctl.topics import envelope
from cdcctl.topics.commands import Command
from cdcctl.topics.schema_registration import SchemaRegistration

log = logging.getLogger(__name__)
# Copies begin in turns, so that a round among hundreds of new tables is as short as any, for those that are live.
_COPIES_A_TURN = 25
_MOST_TURNS = 8
_TURN_SECONDS = 0.3
_WAITS_ITS_TURN = "it waits its turn"
_CANNOT_LOCK = (psycopg.errors.LockNotAvailable, psycopg.errors.UndefinedTable, psycopg.errors.InvalidSchemaName)


@dataclass
class Outcome:
    commands: list[Command] = field(default_factory=list)
    # Commands that hold only while their table is as it was seen.
    alters: list[tuple[TableState, SourceTable, Command]] = field(default_factory=list)
    # Tables whose present state the commands do not cover, with what each waits for.
    pending: dict[int, str] = field(default_factory=dict)
    # Wanted tables that could not be read, and have no state yet.
    incomplete: bool = False


def _collations(table: SourceTable, row_filter: RowFilter) -> list[str | None]:
    return [column.collation for column in table.columns if column.number in row_filter.columns]


def _needs_copy(table_state: TableState) -> bool:
    return bool(table_state.life.copy_reason) and not table_state.life.mendable


class TableReconciler:
    def __init__(self, home: Home, registry: Registry, pipeline_state: PipelineState) -> None:
        self._home = home
        self._registry = registry
        self._pipeline_state = pipeline_state
        self._catalog = catalog.Catalog()
        self._schemas = SchemaRegistration(registry)
        self._writers: dict[int, tuple[dict[int, str], set[tuple[int, str]]]] = {}
        self._row_filters: dict[int, RowFilter | None] = {}
        self._turn_size = _COPIES_A_TURN
        self._tried_at: dict[int, float] = {}
        self.hidden_columns = HiddenColumns(pipeline_state, home.selection)
        self.sizes: dict[int, catalog.Size] = {}

    def discover(self, connection: Connection) -> tuple[Outcome, list[tuple[TableState, SourceTable]]]:
        """Decides which tables are followed, and publishes exactly those. Returns them."""
        config, outcome = self._home.config.read(), Outcome()
        table_states = {
            (table_state.route.schema_name, table_state.route.name): table_state
            for table_state in self._pipeline_state.tables
        }
        found = publications.discover(
            connection,
            self._catalog,
            self._home.selection,
            self.hidden_columns,
            config.publication,
            owned=config.owns_publication,
            followed={name for name, table_state in table_states.items() if table_state.life.whole_generation},
        )
        self._row_filters = found.row_filters
        for name, table_state in table_states.items():
            if name not in found.wanted and table_state.status != "removed":
                gone = name not in found.existing and self._home.selection.follows(*name)
                self._leave(
                    table_state,
                    "dropped" if gone else "removed",
                    "It is no longer in the source." if gone else None,
                    outcome,
                )
        for table_state, numbers in self.hidden_columns.newly_hidden():
            table_state.begin_purge(numbers)
        # A round takes longer with every table, so a turn of a fixed size would make many tables join ever more slowly.
        self._turn_size = max(_COPIES_A_TURN, len(found.wanted) // _MOST_TURNS)
        followed, undecided, room = [], [], self._turn_size - len(self._schemas.unfinished)
        for name in found.wanted:
            table, known = found.tables.get(name), table_states.get(name)
            if table is None and name not in found.obstacles:
                outcome.incomplete |= known is None or known.status != "followed"
                if known and known.status == "followed":
                    outcome.pending[known.route.id] = "it is being altered"
                    undecided += publications.part_oids([known.seen] if known.seen else [])
                continue
            table_state = known or self._pipeline_state.enter(*name, self._home.settings.topic_prefix, config.jobs)
            if table_state.oid != found.wanted[name]:
                table_state.oid = found.wanted[name]
            why = found.obstacles.get(name) or table_state.life.stop_reason
            if table is None or (why := why or self._key_is_excluded(table_state, table)):
                self._leave(table_state, "stopped", why, outcome)
                continue
            table_state.tell(Found())
            room -= table_state.topic_id is None
            if table_state.purging or (table_state.topic_id is None and room < 0):
                outcome.pending[table_state.route.id] = (
                    "its old values are being purged" if table_state.purging else _WAITS_ITS_TURN
                )
                undecided += publications.part_oids([table])
            else:
                followed.append((table_state, table))
        if config.owns_publication:
            publications.publish_only(connection, config.publication, [table for _, table in followed], set(undecided))
        return outcome, followed

    def _leave(
        self,
        table_state: TableState,
        status: Literal["stopped", "dropped", "removed"],
        why: str | None,
        outcome: Outcome,
    ) -> None:
        if (table_state.status, table_state.life.reason) != (status, why):
            log.info("%s is %s. %s", table_state.route.label, status, why or "")
        if table_state.status == "followed" and table_state.table_schema:
            outcome.commands.append(Command(type="stop", table=table_state.route.id))
        table_state.memberships = {}
        table_state.tell(Left(status, why))

    def _key_is_excluded(self, table_state: TableState, table: SourceTable) -> str | None:
        treatments = self.hidden_columns.treatments(table.oid)
        excluded = [column.name for column in table.key or table.columns if treatments[column.number] == "exclude"]
        if not excluded or (not table.key and len(excluded) < len(table.columns)):
            return None
        if why := self.hidden_columns.held_back(table_state).get(name := excluded[0]):
            what, command = "key column" if table.key else "column", allowing_command(table.label, name)
            return (
                f"Its {what} {name} is held back, since {why}. Fix: `{command}`, or hash it, with CDCCTL_HASH_COLUMNS."
            )
        if table.key:
            return f"Its key column {name} is excluded. Fix: hash it instead, with CDCCTL_HASH_COLUMNS."
        return "All of its columns are excluded. Fix: leave the table out, with `cdcctl table remove`."

    def describe(
        self,
        connection: Connection,
        followed: list[tuple[TableState, SourceTable]],
        outcome: Outcome,
        *,
        via_root: bool,
        described_before: int | None,
    ) -> None:
        """Adds the copies and schema changes that are due. It holds no lock for longer than a statement."""
        parts = publications.part_oids(table for _, table in followed)
        config = self._home.config.read()
        published = replication.memberships(connection, config.publication, parts, whole=config.owns_publication)
        for table_state, table in followed:
            if table_state.seen is not table and table_state.seen == table:
                table_state.seen = table  # From now on, comparing them costs nothing.
            if any(
                published.get(part.oid) != table_state.memberships.get(part.oid, published.get(part.oid))
                for part in table.parts
            ):
                table_state.tell(Outdated("its publication was altered", fault=True, mendable=True))
            if not table_state.life.copy_reason and (
                why := self._why_copy_again(table_state, table, via_root=via_root)
            ):
                table_state.tell(Outdated(why))
            if table_state.life.mendable and not self._can_mend(table_state, table):
                table_state.tell(Outdated(table_state.life.copy_reason or ""))
        turn = self._take_turn(followed)
        # A partition that was detached is copied only once the connector knows that, or its parent would be too.
        streamed = {
            part.oid
            for table_state, _ in followed
            if table_state.table_schema and not table_state.life.copy_reason
            for part in table_state.table_schema.parts
        }
        turn -= {table_state.route.id for table_state, table in followed if table.oid in streamed}
        for table_state, table in followed:
            if table_state.life.copy_reason is None and table_state.seen is table:
                continue
            if _needs_copy(table_state) and table_state.route.id not in turn:
                outcome.pending[table_state.route.id] = _WAITS_ITS_TURN
                continue
            memberships = {part.oid: published[part.oid] for part in table.parts if part.oid in published}
            try:
                waits_for = self._unready(connection, table_state, table, memberships) or self._command(
                    connection, table_state, table, outcome, described_before
                )
            except _CANNOT_LOCK:
                waits_for = "it is locked"
            if waits_for:
                outcome.pending[table_state.route.id] = waits_for
                if waits_for != _WAITS_ITS_TURN:
                    self._tried_at[table_state.route.id] = time.monotonic()
            else:
                table_state.seen, table_state.memberships = table, memberships

    def _take_turn(self, followed: list[tuple[TableState, SourceTable]]) -> set[int]:
        """Chooses the copies to begin, and starts on their schemas. One that could not begin goes to the back."""
        due = sorted(
            (pair for pair in followed if _needs_copy(pair[0])),
            key=lambda pair: self._tried_at.get(pair[0].route.id, 0),
        )
        for table_state, table in due[: self._turn_size]:
            self._schemas.begin(self._next_schema(table_state, table, generations=1))
        if due:
            self._schemas.wait(_TURN_SECONDS)
        return {table_state.route.id for table_state, _ in due[: self._turn_size]}

    def _command(
        self,
        connection: Connection,
        table_state: TableState,
        table: SourceTable,
        outcome: Outcome,
        described_before: int | None,
    ) -> str | None:
        if table_state.life.mendable:
            self._resume(table_state, table, outcome)
            return None
        if table_state.seen and not table_state.life.copy_reason:
            publication = self._home.config.read().publication
            gap = stream_gaps.find(connection, publication, table_state.seen, table, described_before)
            if not gap.why_copy:
                self._alter(table_state, table_state.seen, table, gap.truncated_in, outcome)
                return None
            table_state.tell(Outdated(gap.why_copy))
        return self._copy(connection, table_state, table, outcome)

    def lock_altered(self, connection: Connection, outcome: Outcome) -> None:
        """Call it in the transaction that emits the commands: no further ALTER can then get in before them."""
        locked = []
        for _, table, _ in outcome.alters:
            with suppress(*_CANNOT_LOCK), connection.transaction():
                catalog.lock(connection, table)
                locked.append(table.oid)
        now = self._catalog.read(connection, locked) if locked else {}
        for table_state, table, command in outcome.alters:
            if table.oid in now and self.hidden_columns.without_defaults(now[table.oid]) == table:
                log.info("The schema of %s changed", table.label)
                outcome.commands.append(command)
            else:
                table_state.withdraw_command()
                outcome.pending[table_state.route.id] = "it is being altered" if table.oid in locked else "it is locked"

    def _why_copy_again(self, table_state: TableState, table: SourceTable, *, via_root: bool) -> str | None:
        if table_state.seen is None or table_state.table_schema is None:
            return "it is new"
        treatments = self.hidden_columns.treatments(table.oid)
        former = {column.number: column.treatment for column in table_state.table_schema.columns}
        if table.oid == table_state.seen.oid and any(
            former.get(number, now) != now for number, now in treatments.items()
        ):
            return "the columns to exclude or hash changed"
        if (row_filter := self._row_filters[table.oid]) != table_state.table_schema.row_filter:
            return "its row filter changed"
        if table_state.seen is table:
            return None
        if row_filter and _collations(table_state.seen, row_filter) != _collations(table, row_filter):
            return "a column of its row filter got another collation"
        for column in table.columns:
            if column.number not in former and treatments[column.number] == "hash":
                return f"the new column {column.name} is hashed"
        if (
            via_root
            and table.partitioned_by
            and [part.file for part in table.parts] != [part.file for part in table_state.seen.parts]
        ):
            return "its partitions changed, which a publication through the root does not show"
        if self._damaged(table_state.seen, table) and not table_state.table_schema.has_plain_key:
            return "a partition was detached or dropped"
        return drift.why_copy_again(table_state.seen, table)

    def _damaged(self, seen: SourceTable, table: SourceTable) -> list[bounds.Bounds]:
        """Of the partitions whose rows readers must lose, or may have wrong."""
        keeps = self._home.selection.keeps_dropped_partitions(table.schema_name, table.name)
        parts = [*([] if keeps else drift.gone_parts(seen, table)), *drift.reattached_parts(seen, table)]
        return bounds.joined(part.bounds for part in parts)

    def _keeps_rows(self, table_state: TableState, table: SourceTable) -> bool:
        """Of dropped partitions, those that were dropped just now included."""
        return table_state.life.whole_generation > 0 and bool(self._next_schema(table_state, table, generations=0).kept)

    def _can_mend(self, table_state: TableState, table: SourceTable) -> bool:
        former = table_state.table_schema
        return (
            former is not None
            and former.has_plain_key
            and former.has_rows_like(self._next_schema(table_state, table, generations=0))
            and advance(table_state.life, MendRequested()).copy_reason is None
        )

    def _resume(self, table_state: TableState, table: SourceTable, outcome: Outcome) -> None:
        table_schema = self._schemas.register(self._next_schema(table_state, table, generations=0))
        table_schema = table_schema.but(gaps=table_schema.gaps + 1)
        log.info("Mending %s, since %s", table.label, table_state.life.copy_reason)
        outcome.commands.append(
            Command(
                type="resume", table=table_schema.id, table_schema=table_schema, former_epoch=table_state.former_epoch
            )
        )
        table_state.prepare_command()
        table_state.table_schema, table_state.former_epoch = table_schema, None
        table_state.tell(MendRequested())

    def _unready(
        self, connection: Connection, table_state: TableState, table: SourceTable, memberships: dict[int, str]
    ) -> str | None:
        """What a transaction wrote before the table was published is in no stream, so the copy must see it."""
        if len(memberships) < len(table.parts):
            return "it could not be published yet"
        new = [oid for oid, membership in memberships.items() if table_state.memberships.get(oid) != membership]
        writers = replication.writers(connection, new) if new else {}
        since, earlier = self._writers.pop(table_state.route.id, ({}, set(writers)))
        if still_open := writers.keys() & (earlier if since == memberships else writers):
            self._writers[table_state.route.id] = memberships, still_open
            whose = "; ".join(sorted({writers[writer] for writer in still_open})[:3])
            return f"a transaction that wrote to it before it was published is still open ({whose})"
        return None

    def _copy(
        self, connection: Connection, table_state: TableState, table: SourceTable, outcome: Outcome
    ) -> str | None:
        if (table_schema := self._schemas.take(self._next_schema(table_state, table, generations=1))) is None:
            return _WAITS_ITS_TURN
        self.sizes[table_state.route.id] = size = catalog.size(connection, table)
        request = CopyRequested(
            table.label,
            size.bytes,
            self._home.settings.heal_max_gb,
            time.time(),
            keeps_rows=self._keeps_rows(table_state, table),
        )
        if (after := advance(table_state.life, request)).generation != table_schema.generation:
            table_state.tell(Failed(after.stop_reason or ""))
            self._leave(table_state, "stopped", after.stop_reason, outcome)
            return after.stop_reason
        log.info("Copying %s, since %s", table.label, table_state.life.copy_reason)
        outcome.commands.append(Command(type="copy", table=table_schema.id, table_schema=table_schema))
        table_state.prepare_command()
        table_state.table_schema, table_state.former_epoch = table_schema, None
        table_state.tell(request)
        return None

    def _alter(
        self, table_state: TableState, seen: SourceTable, table: SourceTable, truncated_in: int | None, outcome: Outcome
    ) -> None:
        former, table_schema = table_state.table_schema, self._next_schema(table_state, table, generations=0)
        assert former is not None
        unversioned: set[str] = {"version", "key_schema_id", "marker_key_schema_id", "value_schema_id"}
        is_same = table_schema.model_dump(exclude=unversioned) == former.model_dump(exclude=unversioned)
        if is_same and truncated_in is None and not self._damaged(seen, table):
            return
        table_schema, known = self._schemas.register(table_schema), {part.oid for part in former.parts}
        command = Command(
            type="alter",
            table=table_schema.id,
            table_schema=table_schema,
            fill=[part.oid for part in table_schema.parts if part.oid not in known],
            ambiguous=drift.ambiguous_columns(seen, table),
            reread=drift.columns_of_unwatched_types(seen, table),
            truncated_in=truncated_in,
            damaged=self._damaged(seen, table),
        )
        outcome.alters.append((table_state, table, command))
        table_state.prepare_command()
        table_state.table_schema = table_schema

    def _next_schema(self, table_state: TableState, table: SourceTable, *, generations: int) -> TableSchema:
        table_state.column_names = schema.name_columns(table, table_state.column_names)
        version, generation = (
            table_state.table_schema.version if table_state.table_schema else 0,
            table_state.life.generation,
        )
        treatments = self.hidden_columns.treatments(table.oid)
        table_schema = schema.describe(
            table_state.route,
            table,
            table_state.column_names,
            treatments,
            version=version + 1,
            generation=generation + generations,
            row_filter=self._row_filters[table.oid],
            unpublished=self.hidden_columns.unpublished(table.oid),
        )
        if table_state.table_schema is None:
            return table_schema
        former = table_state.table_schema
        table_schema = table_schema.but(schema_version=former.schema_version)
        if not generations:
            keeps = self._home.selection.keeps_dropped_partitions(table.schema_name, table.name)
            seen = table_state.seen
            gone = drift.gone_parts(seen, table) if keeps and seen and seen.oid == table.oid else []
            kept = bounds.joined([*former.kept, *(part.bounds for part in gone)])
            table_schema = table_schema.but(kept=kept, gaps=former.gaps)
        same = envelope.value_schema(table_schema) == envelope.value_schema(former)
        return table_schema if same else table_schema.but(schema_version=table_schema.schema_version + 1)
