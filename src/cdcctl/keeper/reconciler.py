"""One look at the source's catalog, and the commands that bring each table's topic in line with it."""

import logging
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

import psycopg

from cdcctl.clients.kafka import Kafka
from cdcctl.clients.postgres import Connection
from cdcctl.clients.registry import Registry
from cdcctl.folder.home import Home
from cdcctl.folder.report import allowing_command
from cdcctl.source import catalog, publications, replication, stream_gaps
from cdcctl.tables import drift, schema
from cdcctl.tables.hidden_columns import Hiding
from cdcctl.tables.schema import Shape
from cdcctl.tables.source_table import SourceTable
from cdcctl.tables.state import Entry, Ledger
from cdcctl.tables.state_machine import CopyRequested, Failed, Found, Left, Outdated, advance
from cdcctl.topics import envelope
from cdcctl.topics.commands import Command
from cdcctl.topics.schema_registration import SchemaRegistration

log = logging.getLogger(__name__)
# Copies begin in turns, so that a round among hundreds of new tables is as short as any, for those that are live.
_COPIES_A_TURN = 25
_TURN_SECONDS = 0.3
_WAITS_ITS_TURN = "it waits its turn"
_CANNOT_LOCK = (psycopg.errors.LockNotAvailable, psycopg.errors.UndefinedTable, psycopg.errors.InvalidSchemaName)


@dataclass
class Outcome:
    commands: list[Command] = field(default_factory=list)
    # Commands that hold only while their table is as it was seen.
    alters: list[tuple[Entry, SourceTable, Command]] = field(default_factory=list)
    # Tables whose present state the commands do not cover, with what each waits for.
    pending: dict[int, str] = field(default_factory=dict)
    # Wanted tables that could not be read, and have no entry yet.
    incomplete: bool = False


class Following:
    def __init__(self, home: Home, kafka: Kafka, registry: Registry, ledger: Ledger) -> None:
        self._home = home
        self._kafka = kafka
        self._registry = registry
        self._ledger = ledger
        self._catalog = catalog.Catalog()
        self._schemas = SchemaRegistration(registry)
        self._writers: dict[int, tuple[dict[int, str], set[tuple[int, str]]]] = {}
        self._tried_at: dict[int, float] = {}
        self.hiding = Hiding(ledger, home.selection)
        self.sizes: dict[int, catalog.Size] = {}

    def survey(self, connection: Connection) -> tuple[Outcome, list[tuple[Entry, SourceTable]]]:
        """Decides which tables are followed, and publishes exactly those. Returns them."""
        config, outcome = self._home.config.read(), Outcome()
        entries = {(entry.place.schema_name, entry.place.name): entry for entry in self._ledger.entries}
        found = publications.survey(
            connection,
            self._catalog,
            self._home.selection,
            self.hiding,
            config.publication,
            owned=config.owns_publication,
            followed={name for name, entry in entries.items() if entry.life.whole_generation},
        )
        for name, entry in entries.items():
            if name not in found.wanted and entry.status != "removed":
                gone = name not in found.existing and self._home.selection.follows(*name)
                self._leave(
                    entry, "dropped" if gone else "removed", "It is no longer in the source." if gone else None, outcome
                )
        for entry, numbers in self.hiding.newly_hidden():
            entry.begin_purge(numbers)
        followed, undecided, room = [], [], _COPIES_A_TURN - len(self._schemas.unfinished)
        for name in found.wanted:
            table, known = found.tables.get(name), entries.get(name)
            if table is None and name not in found.obstacles:
                outcome.incomplete |= known is None or known.status != "followed"
                if known and known.status == "followed":
                    outcome.pending[known.place.id] = "it is being altered"
                    undecided += publications.part_oids([known.seen] if known.seen else [])
                continue
            entry = known or self._ledger.enter(*name, self._home.settings.topic_prefix, config.jobs)
            entry.oid, why = found.wanted[name], found.obstacles.get(name) or entry.life.stop_reason
            if table is None or (why := why or self._key_is_excluded(entry, table)):
                self._leave(entry, "stopped", why, outcome)
                continue
            entry.tell(Found())
            room -= entry.topic_id is None
            if entry.purging or (entry.topic_id is None and room < 0):
                outcome.pending[entry.place.id] = (
                    "its old values are being purged" if entry.purging else _WAITS_ITS_TURN
                )
                undecided += publications.part_oids([table])
            else:
                followed.append((entry, table))
        if config.owns_publication:
            publications.publish_only(connection, config.publication, [table for _, table in followed], set(undecided))
        return outcome, followed

    def _leave(
        self, entry: Entry, status: Literal["stopped", "dropped", "removed"], why: str | None, outcome: Outcome
    ) -> None:
        if (entry.status, entry.life.reason) != (status, why):
            log.info("%s is %s. %s", entry.place.label, status, why or "")
        if entry.status == "followed" and entry.shape:
            outcome.commands.append(Command(type="stop", table=entry.place.id))
        entry.memberships = {}
        entry.tell(Left(status, why))

    def _key_is_excluded(self, entry: Entry, table: SourceTable) -> str | None:
        treatments = self.hiding.treatments(table.oid)
        excluded = [column.name for column in table.key or table.columns if treatments[column.number] == "exclude"]
        if not excluded or (not table.key and len(excluded) < len(table.columns)):
            return None
        if why := self.hiding.held_back(entry).get(name := excluded[0]):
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
        followed: list[tuple[Entry, SourceTable]],
        outcome: Outcome,
        *,
        via_root: bool,
        described_before: int | None,
    ) -> None:
        """Adds the copies and schema changes that are due. It holds no lock for longer than a statement."""
        topics = self._kafka.ensure_topics({entry.place.topic: {} for entry, _ in followed})
        parts = publications.part_oids(table for _, table in followed)
        published = replication.memberships(connection, self._home.config.read().publication, parts)
        for entry, table in followed:
            if entry.topic_id != topics[entry.place.topic].id:
                entry.tell(Outdated("its topic was lost", fault=True))
                entry.topic_id = topics[entry.place.topic].id
            if any(
                published.get(part.oid) != entry.memberships.get(part.oid, published.get(part.oid))
                for part in table.parts
            ):
                entry.tell(Outdated("its publication was altered", fault=True))
            if not entry.life.copy_reason and (why := self._why_copy_again(entry, table, via_root=via_root)):
                entry.tell(Outdated(why))
        turn = self._take_turn(followed)
        for entry, table in followed:
            if entry.life.copy_reason is None and entry.seen == table:
                continue
            if entry.life.copy_reason and entry.place.id not in turn:
                outcome.pending[entry.place.id] = _WAITS_ITS_TURN
                continue
            memberships = {part.oid: published[part.oid] for part in table.parts if part.oid in published}
            try:
                waits_for = self._unready(connection, entry, table, memberships) or self._command(
                    connection, entry, table, outcome, described_before
                )
            except _CANNOT_LOCK:
                waits_for = "it is locked"
            if waits_for:
                outcome.pending[entry.place.id] = waits_for
                if waits_for != _WAITS_ITS_TURN:
                    self._tried_at[entry.place.id] = time.monotonic()
            else:
                entry.seen, entry.memberships = table, memberships

    def _take_turn(self, followed: list[tuple[Entry, SourceTable]]) -> set[int]:
        """Chooses the copies to begin, and starts on their schemas. One that could not begin goes to the back."""
        due = sorted(
            (pair for pair in followed if pair[0].life.copy_reason),
            key=lambda pair: self._tried_at.get(pair[0].place.id, 0),
        )
        for entry, table in due[:_COPIES_A_TURN]:
            self._schemas.begin(self._next_shape(entry, table, generations=1))
        if due:
            self._schemas.wait(_TURN_SECONDS)
        return {entry.place.id for entry, _ in due[:_COPIES_A_TURN]}

    def _command(
        self, connection: Connection, entry: Entry, table: SourceTable, outcome: Outcome, described_before: int | None
    ) -> str | None:
        if entry.seen and not entry.life.copy_reason:
            publication = self._home.config.read().publication
            gap = stream_gaps.find(connection, publication, entry.seen, table, described_before)
            if not gap.why_copy:
                self._alter(entry, entry.seen, table, gap.truncated_in, outcome)
                return None
            entry.tell(Outdated(gap.why_copy))
        return self._copy(connection, entry, table, outcome)

    def lock_altered(self, connection: Connection, outcome: Outcome) -> None:
        """Call it in the transaction that emits the commands: no further ALTER can then get in before them."""
        locked = []
        for _, table, _ in outcome.alters:
            names = ", ".join(f"ONLY {name}" for name in dict.fromkeys(part.sql_name for part in table.parts))
            with suppress(*_CANNOT_LOCK), connection.transaction():
                if names:
                    connection.execute(f"LOCK TABLE {names} IN ACCESS SHARE MODE NOWAIT")
                locked.append(table.oid)
        now = self._catalog.read(connection, locked) if locked else {}
        for entry, table, command in outcome.alters:
            if table.oid in now and self.hiding.without_defaults(now[table.oid]) == table:
                log.info("The schema of %s changed", table.label)
                outcome.commands.append(command)
            else:
                entry.withdraw_command()
                outcome.pending[entry.place.id] = "it is being altered" if table.oid in locked else "it is locked"

    def _why_copy_again(self, entry: Entry, table: SourceTable, *, via_root: bool) -> str | None:
        if entry.seen is None or entry.shape is None:
            return "it is new"
        treatments = self.hiding.treatments(table.oid)
        former = {column.number: column.treatment for column in entry.shape.columns}
        if table.oid == entry.seen.oid and any(former.get(number, now) != now for number, now in treatments.items()):
            return "the columns to exclude or hash changed"
        if entry.seen == table:
            return None
        for column in table.columns:
            if column.number not in former and treatments[column.number] == "hash":
                return f"the new column {column.name} is hashed"
        if (
            via_root
            and table.partitioned_by
            and [part.file for part in table.parts] != [part.file for part in entry.seen.parts]
        ):
            return "its partitions changed, which a publication through the root does not show"
        return drift.why_copy_again(entry.seen, table)

    def _unready(
        self, connection: Connection, entry: Entry, table: SourceTable, memberships: dict[int, str]
    ) -> str | None:
        """What a transaction wrote before the table was published is in no stream, so the copy must see it."""
        if len(memberships) < len(table.parts):
            return "it could not be published yet"
        new = [oid for oid, membership in memberships.items() if entry.memberships.get(oid) != membership]
        writers = replication.writers(connection, new) if new else set()
        since, earlier = self._writers.pop(entry.place.id, ({}, writers))
        if still_open := writers & earlier if since == memberships else writers:
            self._writers[entry.place.id] = memberships, still_open
            return "a transaction that wrote to it before it was published is still open"
        return None

    def _copy(self, connection: Connection, entry: Entry, table: SourceTable, outcome: Outcome) -> str | None:
        if (shape := self._schemas.take(self._next_shape(entry, table, generations=1))) is None:
            return _WAITS_ITS_TURN
        self.sizes[entry.place.id] = size = catalog.size(connection, table)
        request = CopyRequested(table.label, size.bytes, self._home.settings.heal_max_gb, time.time())
        if (after := advance(entry.life, request)).generation != shape.generation:
            entry.tell(Failed(after.stop_reason or ""))
            self._leave(entry, "stopped", after.stop_reason, outcome)
            return after.stop_reason
        log.info("Copying %s, since %s", table.label, entry.life.copy_reason)
        outcome.commands.append(Command(type="copy", table=shape.id, shape=shape))
        entry.prepare_command()
        entry.shape = shape
        entry.tell(request)
        return None

    def _alter(
        self, entry: Entry, seen: SourceTable, table: SourceTable, truncated_in: int | None, outcome: Outcome
    ) -> None:
        former, shape = entry.shape, self._next_shape(entry, table, generations=0)
        assert former is not None
        unversioned: set[str] = {"version", "key_schema_id", "marker_key_schema_id", "value_schema_id"}
        if truncated_in is None and shape.model_dump(exclude=unversioned) == former.model_dump(exclude=unversioned):
            return
        shape, known = self._schemas.register(shape), {part.oid for part in former.parts}
        command = Command(
            type="alter",
            table=shape.id,
            shape=shape,
            fill=[part.oid for part in shape.parts if part.oid not in known],
            ambiguous=drift.ambiguous_columns(seen, table),
            reread=drift.columns_of_unwatched_types(seen, table),
            truncated_in=truncated_in,
        )
        outcome.alters.append((entry, table, command))
        entry.prepare_command()
        entry.shape = shape

    def _next_shape(self, entry: Entry, table: SourceTable, *, generations: int) -> Shape:
        entry.column_names = schema.name_columns(table, entry.column_names)
        version, generation = entry.shape.version if entry.shape else 0, entry.life.generation
        treatments = self.hiding.treatments(table.oid)
        shape = schema.describe(
            entry.place, table, entry.column_names, treatments, version=version + 1, generation=generation + generations
        )
        if entry.shape is None:
            return shape
        shape = shape.but(schema_version=entry.shape.schema_version)
        same = envelope.value_schema(shape) == envelope.value_schema(entry.shape)
        return shape if same else shape.but(schema_version=shape.schema_version + 1)
