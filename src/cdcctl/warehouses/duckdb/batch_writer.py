"""Applies batches of records to DuckDB. Rows and offsets commit together, so each record counts once."""

import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

import duckdb
import polars as pl
from confluent_kafka import Message

from cdcctl.tables.patterns import literal
from cdcctl.topics.commits import CommitPosition, Limit, State
from cdcctl.topics.counting import tally
from cdcctl.topics.delivery import Delivery
from cdcctl.topics.reader import offset_of
from cdcctl.warehouses.duckdb.database import FORMAT, Connection
from cdcctl.warehouses.duckdb.history import HistoryLayout
from cdcctl.warehouses.duckdb.output_writer import OutputWriter, drop_statements
from cdcctl.warehouses.duckdb.standings import Standings
from cdcctl.warehouses.duckdb.table import Diverged
from cdcctl.warehouses.duckdb.table_writer import Layout, SourceTableWriter, TopicWriter
from cdcctl.warehouses.loaded import RolledBack, Sources

log = logging.getLogger(__name__)
_STATE_TABLES = {"_cdc.positions": "state", "_cdc.layouts": "layout"}
# The machine's faults, not a table's: the batch is tried again.
PASSING = (duckdb.IOException, duckdb.OutOfMemoryException, duckdb.FatalException, duckdb.TransactionException)


class BatchWriter:
    def __init__(
        self,
        connection: Connection,
        set_aside: Callable[[Sequence[tuple[Message, str]]], None],
        observe: Callable[[str, pl.DataFrame], None] = lambda _topic, _changes: None,
    ) -> None:
        self.connection = connection
        self._send_dead_letters = set_aside
        self._observe = observe
        self._unreadable: list[tuple[Message, str]] = []
        self._applied: list[tuple[str, pl.DataFrame]] = []
        self.writers: dict[str, TopicWriter] = {}
        self.times: Mapping[int, int] = {}
        self.is_amid = False
        # The topics whose writers may have changed since the last commit.
        self._touched: set[str] = set()
        stored = connection.execute("SELECT topic, state, layout FROM _cdc.positions JOIN _cdc.layouts USING (topic)")
        self._saved = {
            topic: (Delivery.model_validate_json(state), Layout.model_validate_json(layout))
            for topic, state, layout in stored.fetchall()
        }
        self.standings = Standings(connection)
        # Replaced whole after each commit, so other threads may read it.
        self.deliveries: dict[str, Delivery] = {}

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """On a fault of the machine, all since the last commit is undone, so that the caller may try again."""
        try:
            if not self.is_amid:
                self.connection.begin()
                self.is_amid = True
            yield
        except PASSING:
            self.roll_back()
            raise

    def follow(self, sources: Sources) -> None:
        with self._writing():
            self.writers = {}
            for topic, source in sources.tables.items():
                delivery, layout = self._saved.get(topic, (Delivery(), Layout()))
                if delivery.topic_id != source.topic_id:
                    delivery = delivery.but(topic_id=source.topic_id, position=0, past_last_record=0)
                self.writers[topic] = table = SourceTableWriter(self, topic, delivery, layout)
                table.follow_source(source)
            for output in sources.outputs:
                delivery, layout = self._saved.get(output.topic, (Delivery(), Layout()))
                self.writers[output.topic] = writer = OutputWriter(self, output.topic, delivery, layout)
                writer.follow(output)
            for topic, (_, layout) in list(self._saved.items()):
                if layout.output and layout.output not in sources.jobs:
                    self._forget(topic, layout.output)
            self.standings.follow(sources)
            self._touched = set(self.writers)
            self.save()
        self.deliveries = {topic: writer.delivery for topic, writer in self.writers.items()}

    def migrate(self) -> None:
        """Brings each table that an earlier release made to the present format, in a transaction of its own."""
        for topic, writer in self.writers.items():
            if isinstance(writer, SourceTableWriter) and writer.layout.table_schema and writer.layout.format < FORMAT:
                with suppress(RolledBack), self._for_table(topic):
                    writer.migrate()
                    self.save()

    def forget(self, topic: str, jobs: Collection[str]) -> None:
        """Drops the place in a table's topic, which is no longer followed, and these jobs' results."""
        for name, (_, layout) in list(self._saved.items()):
            if name == topic or layout.output in jobs:
                self._forget(name, layout.output)

    def history_of(self, topic: str) -> HistoryLayout | None:
        return self._saved[topic][1].history if topic in self._saved else None

    def keep_history(self, topic: str, history: HistoryLayout) -> None:
        """Of a table whose place was dropped."""
        self._store({topic: (Delivery(), Layout(history=history))})

    def _forget(self, topic: str, output: str | None) -> None:
        if output:
            self.connection.execute(drop_statements(output))
        for table in _STATE_TABLES:
            self.connection.execute(f"DELETE FROM {table} WHERE topic = ?", [topic])
        del self._saved[topic]

    @contextmanager
    def _for_table(self, topic: str, last_offset: int | None = None) -> Iterator[None]:
        """A table that fails is left as it was at the last commit."""
        self._touched.add(topic)
        try:
            with self._writing():
                yield
        except PASSING:
            raise
        except (Diverged, duckdb.Error) as error:
            self.roll_back()
            writer = self.writers[topic]
            if last_offset is not None and (writer.delivery.fault or isinstance(writer, OutputWriter)):
                writer.passed(last_offset)
            self.fail(topic, str(error).splitlines()[0])
            raise RolledBack from error

    def apply(self, topic: str, messages: Sequence[Message], limit: Limit | None, times: Mapping[int, int]) -> int:
        was_amid, self.times = self.is_amid, times
        with self._for_table(topic, offset_of(messages[-1])):
            before = self.writers[topic].delivery
            taken = self.writers[topic].read(messages, limit)
        if not was_amid and self.writers[topic].delivery is before:
            self.roll_back()
        return taken

    def commit(self, position: CommitPosition, states: Mapping[str, State]) -> None:
        for topic, state in states.items():
            if isinstance(writer := self.writers[topic], SourceTableWriter):
                with self._for_table(topic):
                    writer.stands(state, position.micros)
        with self._writing():
            self.standings.move(position, states)
            self.save()

    def passed(self, ends: Mapping[str, int]) -> None:
        """Not worth a commit of its own."""
        for topic, end in ends.items():
            writer = self.writers[topic]
            writer.delivery = writer.delivery.but(position=max(end, writer.delivery.position))
            self._saved[topic] = writer.delivery, writer.layout
        self.deliveries = self.deliveries | {topic: self.writers[topic].delivery for topic in ends}

    def expire_history(self, before_micros: int) -> None:
        for topic, writer in self.writers.items():
            if isinstance(writer, SourceTableWriter) and writer.layout.history:
                with self._for_table(topic):
                    writer.expire_history(before_micros)
                    self.save()

    def roll_back(self) -> None:
        with suppress(duckdb.TransactionException):  # A commit that failed has ended it.
            self.connection.rollback()
        self.is_amid, self._applied, self._unreadable = False, [], []
        for topic in self._touched & self.writers.keys() & self._saved.keys():
            self.writers[topic].roll_back(*self._saved[topic])
        self._touched = set()
        self.standings.roll_back()

    def fail(self, topic: str, why: str, *, rewind: bool = False) -> None:
        """Leaves the table as it is until its next copy begins."""
        log.warning("%s: %s", topic, why)
        with self._writing():
            writer = self.writers[topic]
            writer.delivery = writer.delivery.but(fault=why, **({"position": 0} if rewind else {}))
            self._touched.add(topic)
            self.save()

    def restart_commits(self) -> None:
        with self._writing():
            self.standings.restart()
            self.save()

    def set_aside(self, message: Message, why: str) -> None:
        self._unreadable.append((message, why))

    def committed_at(self, topic: str, changes: pl.DataFrame) -> None:
        self._applied.append((topic, tally(changes)))

    def _store(self, now: Mapping[str, tuple[Delivery, Layout]]) -> None:
        for part, (table, column) in enumerate(_STATE_TABLES.items()):
            changed = {
                topic: literal(state[part].model_dump_json())
                for topic, state in now.items()
                if topic not in self._saved or self._saved[topic][part] is not state[part]
            }
            if new := [f"({literal(topic)})" for topic in changed if topic not in self._saved]:
                self.connection.execute(f"INSERT INTO {table} (topic) VALUES {', '.join(new)}")
            # In the same statement, since each one adds to every batch's cost.
            changed |= {} if part else self.standings.unsaved()
            if changed:
                cases = " ".join(f"WHEN {literal(topic)} THEN {text}" for topic, text in changed.items())
                self.connection.execute(
                    f"UPDATE {table} SET {column} = CASE topic {cases} END "
                    f"WHERE topic IN ({', '.join(map(literal, changed))})"
                )

    def save(self) -> None:
        if self._unreadable:
            self._send_dead_letters(self._unreadable)
            self._unreadable = []
        now = {topic: (self.writers[topic].delivery, self.writers[topic].layout) for topic in self._touched}
        self._store(now)
        self.connection.commit()
        self.standings.saved()
        self.is_amid, self._touched = False, set()
        self._saved |= now
        if moved := {topic: new for topic, (new, _) in now.items() if new is not self.deliveries.get(topic)}:
            self.deliveries = self.deliveries | moved
        while self._applied:
            self._observe(*self._applied.pop())
