"""Applies batches of records to DuckDB. Rows and offsets commit together, so each record counts once."""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

import duckdb
import polars as pl
from confluent_kafka import Message

from cdcctl.folder.jobs import Output
from cdcctl.tables.patterns import literal
from cdcctl.topics.delivery import Delivery
from cdcctl.topics.reader import offset_of
from cdcctl.warehouses.duckdb.database import FORMAT, Connection
from cdcctl.warehouses.duckdb.output_writer import OutputWriter, drop_statements
from cdcctl.warehouses.duckdb.table import Diverged
from cdcctl.warehouses.duckdb.table_writer import Layout, SourceTableWriter, TopicWriter

log = logging.getLogger(__name__)
_STATE_TABLES = {"_cdc.positions": "state", "_cdc.layouts": "layout"}
# The machine's faults, not a table's: the batch is tried again.
_PASSING = (duckdb.IOException, duckdb.OutOfMemoryException, duckdb.FatalException, duckdb.TransactionException)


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
        self._writers: dict[str, TopicWriter] = {}
        stored = connection.execute("SELECT topic, state, layout FROM _cdc.positions JOIN _cdc.layouts USING (topic)")
        self._saved = {
            topic: (Delivery.model_validate_json(state), Layout.model_validate_json(layout))
            for topic, state, layout in stored.fetchall()
        }
        # Replaced whole after each commit, so other threads may read it.
        self.deliveries: dict[str, Delivery] = {}

    def follow(self, tables: Mapping[str, str], outputs: Sequence[Output], kept_outputs: Collection[str]) -> None:
        """Reads these from now on. `tables` gives the id of each topic: a topic made anew is read from its start."""
        with self._undone_on_failure():
            self._follow(tables, outputs, kept_outputs)

    @contextmanager
    def _undone_on_failure(self) -> Iterator[None]:
        """So that the caller may try again."""
        try:
            yield
        except _PASSING:
            self._roll_back()
            raise

    def _follow(self, tables: Mapping[str, str], outputs: Sequence[Output], kept_outputs: Collection[str]) -> None:
        self._writers = {}
        self.connection.begin()
        for topic, topic_id in tables.items():
            delivery, layout = self._saved.get(topic, (Delivery(), Layout()))
            if delivery.topic_id != topic_id:
                delivery = delivery.but(topic_id=topic_id, position=0, past_last_record=0)
            self._writers[topic] = SourceTableWriter(self, topic, delivery, layout)
        for output in outputs:
            delivery, layout = self._saved.get(output.topic, (Delivery(), Layout()))
            self._writers[output.topic] = writer = OutputWriter(self, output.topic, delivery, layout)
            writer.follow(output)
        for topic, (_, layout) in list(self._saved.items()):
            if layout.output and layout.output not in kept_outputs:
                self._forget(topic, layout.output)
        self._save()

    def migrate(self) -> None:
        """Brings each table that an earlier release made to the present format, in a transaction of its own."""
        for writer in self._writers.values():
            if isinstance(writer, SourceTableWriter) and writer.layout.table_schema and writer.layout.format < FORMAT:
                self.connection.begin()
                try:
                    writer.migrate()
                except duckdb.CatalogException as error:  # It was dropped or altered by hand.
                    self._roll_back()
                    self.fail(writer.topic, str(error).splitlines()[0])
                else:
                    self._save()

    def forget(self, topic: str, jobs: Collection[str]) -> None:
        """Drops the state of a table's topic, which is no longer followed, and these jobs' results."""
        for name, (_, layout) in list(self._saved.items()):
            if name == topic or layout.output in jobs:
                self._forget(name, layout.output)

    def _forget(self, topic: str, output: str | None) -> None:
        if output:
            self.connection.execute(drop_statements(output))
        for table in _STATE_TABLES:
            self.connection.execute(f"DELETE FROM {table} WHERE topic = ?", [topic])
        del self._saved[topic]

    def load(self, messages: Sequence[Message], ends: Mapping[str, int]) -> None:
        """`ends` are offsets at which topics were found to end, past their transactions' own records."""
        by_topic: dict[str | None, list[Message]] = defaultdict(list)
        for message in messages:
            by_topic[message.topic()].append(message)
        with self._undone_on_failure():
            while by_topic and not self._try(by_topic):
                pass
        for topic, end in ends.items():
            writer = self._writers[topic]
            writer.delivery = writer.delivery.but(position=max(end, writer.delivery.position))
        self._publish()

    def _try(self, by_topic: Mapping[str | None, Sequence[Message]]) -> bool:
        """False if a table failed: it is then left as it was, and the others are to be tried again."""
        self.connection.begin()
        for topic, messages in by_topic.items():
            writer = self._writers[topic or ""]
            position = writer.delivery.position
            unread = (
                messages
                if (messages[0].offset() or 0) >= position
                else [m for m in messages if (m.offset() or 0) >= position]
            )
            try:
                if unread:
                    writer.read(unread)
            except _PASSING:
                raise
            except (Diverged, duckdb.Error) as error:
                self._roll_back()
                if writer.delivery.fault or isinstance(writer, OutputWriter):
                    writer.passed(offset_of(unread[-1]))
                self.fail(writer.topic, str(error).splitlines()[0])
                return False
        self._save()
        return True

    def _roll_back(self) -> None:
        with suppress(duckdb.TransactionException):  # A commit that failed has ended it.
            self.connection.rollback()
        self._applied.clear()
        for topic in self._writers.keys() & self._saved.keys():
            self._writers[topic].delivery, self._writers[topic].layout = self._saved[topic]

    def fail(self, topic: str, why: str, *, rewind: bool = False) -> None:
        """Leaves the table as it is until its next copy begins."""
        log.warning("%s: %s", topic, why)
        writer = self._writers[topic]
        writer.delivery = writer.delivery.but(fault=why, **({"position": 0} if rewind else {}))
        self.connection.begin()
        self._save()

    def commit(self) -> None:
        self._save()
        self.connection.begin()

    def set_aside(self, message: Message, why: str) -> None:
        self._unreadable.append((message, why))

    def committed_at(self, topic: str, changes: pl.DataFrame) -> None:
        self._applied.append((topic, changes))

    def _save(self) -> None:
        if self._unreadable:
            self._send_dead_letters(self._unreadable)
            self._unreadable = []
        now = {topic: (writer.delivery, writer.layout) for topic, writer in self._writers.items()}
        for part, (table, column) in enumerate(_STATE_TABLES.items()):
            changed = {
                topic: literal(state[part].model_dump_json())
                for topic, state in now.items()
                if topic not in self._saved or self._saved[topic][part] is not state[part]
            }
            if new := [f"({literal(topic)})" for topic in changed if topic not in self._saved]:
                self.connection.execute(f"INSERT INTO {table} (topic) VALUES {', '.join(new)}")
            if changed:
                cases = " ".join(f"WHEN {literal(topic)} THEN {text}" for topic, text in changed.items())
                self.connection.execute(
                    f"UPDATE {table} SET {column} = CASE topic {cases} END "
                    f"WHERE topic IN ({', '.join(map(literal, changed))})"
                )
        self.connection.commit()
        self._saved |= now
        self._publish()
        while self._applied:
            self._observe(*self._applied.pop())

    def _publish(self) -> None:
        self.deliveries = {topic: writer.delivery for topic, writer in self._writers.items()}
