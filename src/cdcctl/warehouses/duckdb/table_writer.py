"""Applies one topic to the warehouse: a table's changes and markers."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Protocol

import polars as pl
from confluent_kafka import Message
from pydantic import Field

from cdcctl.tables.patterns import quote
from cdcctl.tables.schema import TableSchema
from cdcctl.topics import partial_rows
from cdcctl.topics.commits import Limit, State
from cdcctl.topics.delivery import Delivery
from cdcctl.topics.markers import Marker
from cdcctl.topics.reader import TableReader, TableWriter
from cdcctl.value import Value
from cdcctl.warehouses.duckdb.database import COPY_PREFIX, FORMAT, Connection
from cdcctl.warehouses.duckdb.history import History, HistoryLayout
from cdcctl.warehouses.duckdb.standings import Standings
from cdcctl.warehouses.duckdb.table import Table
from cdcctl.warehouses.loaded import TableSource

log = logging.getLogger(__name__)


class Layout(Value):
    """The table that a topic's records are going into."""

    format: int = 1
    table_schema: TableSchema | None = Field(None, alias="shape")
    copying: bool = False
    widened: list[int] = []
    # By column: the present scale of a `numeric` that has none of its own.
    scales: dict[int, int] = {}
    # The job whose result it is, if it is no source table.
    output: str | None = None
    history: HistoryLayout | None = None


class Batch(Protocol):
    connection: Connection
    standings: Standings
    # Of the transactions, by their LSNs.
    times: Mapping[int, int]

    def set_aside(self, message: Message, why: str) -> None: ...

    def committed_at(self, topic: str, changes: pl.DataFrame) -> None:
        """Tells of changes, with their operations and their times in the source."""


class TopicWriter(ABC):
    def __init__(self, batch: Batch, topic: str, delivery: Delivery, layout: Layout) -> None:
        self.batch = batch
        self.topic = topic
        self.delivery = delivery
        self.layout = layout

    @abstractmethod
    def read(self, messages: Sequence[Message], limit: Limit | None) -> int:
        """Returns how many it took."""

    def roll_back(self, delivery: Delivery, layout: Layout) -> None:
        self.delivery, self.layout = delivery, layout

    def passed(self, offset: int) -> None:
        self.delivery = self.delivery.but(position=offset + 1, past_last_record=offset + 1)


class SourceTableWriter(TopicWriter, TableWriter):
    _source: TableSource

    @cached_property
    def _reader(self) -> TableReader:
        return TableReader(self)

    @cached_property
    def _filler(self) -> partial_rows.Filler:
        return partial_rows.Filler()

    def read(self, messages: Sequence[Message], limit: Limit | None) -> int:
        return self._reader.read(messages, limit)

    @property
    def table_schema(self) -> TableSchema | None:
        return self.layout.table_schema

    @property
    def is_copying(self) -> bool:
        return self.layout.copying

    @contextmanager
    def _history(self) -> Iterator[History]:
        history = History(self.batch.connection, self.layout.history or HistoryLayout(route=self._source.route))
        yield history
        if history.layout is not self.layout.history:
            self.layout = self.layout.but(history=history.layout)

    @property
    def _keeps_history(self) -> bool:
        return self.layout.history is not None and self.layout.history.following

    def _lose_track(self, *, following: bool) -> None:
        if self._keeps_history:
            with self._history() as history:
                history.lose_track(self.batch.standings.stands_at(self.topic), following=following)

    def follow_source(self, source: TableSource) -> None:
        self._source = source
        if self.delivery.staged != self.layout.copying:
            self.delivery = self.delivery.but(staged=self.layout.copying)
        if not source.history:
            self._lose_track(following=False)
        columns = self.layout.history.columns if self.layout.history else []
        if hidden := [column for column in columns if column.dropped_at is not None and column.name in source.hidden]:
            with self._history() as history:
                history.drop_columns(hidden)

    def stands(self, state: State, micros: int) -> None:
        """Is called before a commit, which leaves the live tables at this time."""
        table_schema, layout = self.layout.table_schema, self.layout.history
        is_due = self._source.history and (layout is None or layout.unobserved_after is not None)
        if is_due and state == "live" and micros and table_schema and table_schema.key:
            with self._history() as history:
                history.catch_up(table_schema, self._table(table_schema), self.delivery.serial, micros)

    def expire_history(self, before_micros: int) -> None:
        with self._history() as history:
            history.expire(before_micros)

    def begin(self, marker: Marker, offset: int) -> None:
        table_schema = marker.table_schema
        self._lose_track(following=False)
        self.layout = Layout(format=FORMAT, table_schema=table_schema, copying=True, history=self.layout.history)
        self.delivery = self.delivery.but(
            generation=table_schema.generation, serial=marker.serial, fault=None, widened=[], staged=True
        )
        self._table(table_schema).create()

    def follow(self, marker: Marker, offset: int) -> None:
        table_schema, former = marker.table_schema, self.layout.table_schema
        assert former is not None
        self.delivery = self.delivery.but(serial=marker.serial)
        table = self._table(former)
        if marker.type == "alter":
            table.alter(table_schema)
        else:
            self.batch.connection.execute(
                f"DROP TABLE IF EXISTS {quote(table_schema.target_schema, table_schema.target_name)};"
                f"ALTER TABLE {table.name} RENAME TO {quote(table_schema.target_name)}"
            )
        if table_schema.key != former.key:
            self._lose_track(following=False)
        self._lay_out(table_schema, table, copying=self.layout.copying and marker.type == "alter")

    def break_off(self, offset: int) -> None:
        log.warning("%s: records are missing before offset %s", self.topic, offset)
        self.delivery = self.delivery.but(fault="records are missing from its topic")

    def set_aside(self, message: Message, why: str) -> None:
        self.batch.set_aside(message, why)

    def migrate(self) -> None:
        if table_schema := self.layout.table_schema:
            table = self._table(table_schema)
            table.convert_text()
            self._lay_out(table_schema, table, copying=self.layout.copying)

    def _table(self, table_schema: TableSchema) -> Table:
        name = (
            table_schema.target_schema,
            f"{COPY_PREFIX}{table_schema.id}" if self.layout.copying else table_schema.target_name,
        )
        return Table(
            self.batch.connection, name, table_schema.copied, table_schema.key, self.layout.widened, self.layout.scales
        )

    def _lay_out(self, table_schema: TableSchema, table: Table, *, copying: bool) -> None:
        self.layout = self.layout.but(
            format=FORMAT,
            table_schema=table_schema,
            copying=copying,
            widened=sorted(table.widened),
            scales=table.scales,
        )
        names = [column.name for column in table_schema.columns if column.number in table.widened]
        self.delivery = self.delivery.but(widened=names, staged=copying)
        if self._keeps_history:
            with self._history() as history:
                history.align(table_schema, self._table(table_schema), self._newest_time)

    def apply(self, changes: pl.DataFrame) -> None:
        start = 0
        for truncate in (changes["op"] == "t").arg_true():
            # Only a history has a use for what comes before.
            if self._keeps_history:
                self._change_rows(changes[start:truncate])
                with self._history() as history:
                    history.truncate(
                        self.delivery.generation, changes["serial"][truncate], self._times(changes[truncate])[0]
                    )
            assert self.layout.table_schema is not None
            self._table(self.layout.table_schema).truncate()
            start = truncate + 1
        self._change_rows(changes[start:])
        self.delivery = self.delivery.but(serial=changes["serial"][-1])
        self.batch.committed_at(self.topic, changes)

    @property
    def _newest_time(self) -> int:
        return max(self.batch.standings.position.micros, *self.batch.times.values(), 0)

    def _times(self, changes: pl.DataFrame) -> pl.Series:
        """A transaction whose commit record is lost counts as the newest."""
        times, newest = self.batch.times, self._newest_time
        known = {lsn: times.get(lsn, newest) for lsn in changes["lsn"].unique()}
        return changes["lsn"].replace_strict(known, default=newest, return_dtype=pl.Int64)

    def _change_rows(self, changes: pl.DataFrame) -> None:
        table_schema = self.layout.table_schema
        assert table_schema is not None
        table = self._table(table_schema)
        if len(changes) == 0:
            return
        changes = self._filler.filled(changes, table_schema, table.fetch)
        rows = table.rows(changes)
        if misfits := table.misfits(rows):
            for column in misfits:
                table.widen(column, rows)
            self._lay_out(table_schema, table, copying=self.layout.copying)
        table.apply(rows)
        if self._keeps_history:
            # A row that was read from the source is no version that the stream has shown.
            is_read = changes["op"] == "r"
            if is_read.any():
                self._lose_track(following=True)
            with self._history() as history:
                history.append(
                    table_schema, rows.with_columns(changes["serial"], micros=self._times(changes)).filter(~is_read)
                )
