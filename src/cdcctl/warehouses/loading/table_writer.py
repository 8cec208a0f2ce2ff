"""Applies one topic to the warehouse: a table's changes and markers."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Protocol

import polars as pl
from confluent_kafka import Message

from cdcctl.tables.schema import TableSchema
from cdcctl.topics import partial_rows
from cdcctl.topics.commits import Limit, State
from cdcctl.topics.delivery import Delivery
from cdcctl.topics.markers import Marker
from cdcctl.topics.reader import TableReader, TableWriter
from cdcctl.warehouses.loading.history import History
from cdcctl.warehouses.loading.layouts import FORMAT, HistoryColumn, HistoryLayout, Layout
from cdcctl.warehouses.loading.standings import Standings
from cdcctl.warehouses.loading.store import Store
from cdcctl.warehouses.loading.table import Table, Target
from cdcctl.warehouses.sources import TableSource

log = logging.getLogger(__name__)


class Batch(Protocol):
    store: Store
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

    @property
    @abstractmethod
    def needs_tending(self) -> bool:
        """Whether its table must be changed, even if no record comes."""

    @abstractmethod
    def tend(self) -> None: ...

    @abstractmethod
    def fail(self, why: str, attempted: Delivery) -> None:
        """Is called after a rollback. `attempted` is how far it had got before that."""

    def passed(self, offset: int) -> None:
        self.delivery = self.delivery.but(position=offset + 1, past_last_record=offset + 1)


def _may_delete(changes: pl.DataFrame) -> bool:
    """Neither a delete nor a truncate has a new row, and counting those costs nothing."""
    return changes["after"].has_nulls()


def _truncates(changes: pl.DataFrame) -> list[int]:
    if _may_delete(changes) and (found := changes["op"] == "t").any():
        return found.arg_true().to_list()
    return []


def _rows(changes: pl.DataFrame, *, keyed: bool) -> pl.DataFrame:
    """The rows that changes put in or take out. With a key, they are in order."""
    deleted = changes["op"] == "d"
    if keyed:
        # By series: an expression is handed to another thread, which costs more than a small batch does.
        rows = changes["before"].zip_with(deleted, changes["after"]) if _may_delete(changes) else changes["after"]
        return rows.struct.unnest().hstack([deleted.alias("gone")])
    gone = changes.filter(pl.col("op").is_in(["u", "d"])).select(row="before", gone=True)
    return pl.concat([gone, changes.filter(~deleted).select(row="after", gone=False)]).unnest("row")


class SourceTableWriter(TopicWriter, TableWriter):
    _source: TableSource

    @cached_property
    def reader(self) -> TableReader:
        return TableReader(self)

    @cached_property
    def _filler(self) -> partial_rows.Filler:
        return partial_rows.Filler()

    def read(self, messages: Sequence[Message], limit: Limit | None) -> int:
        return self.reader.read(messages, limit)

    @property
    def table_schema(self) -> TableSchema | None:
        return self.layout.table_schema

    @property
    def is_copying(self) -> bool:
        return self.layout.copying

    @contextmanager
    def _history(self) -> Iterator[History[Any]]:
        history = self.batch.store.history(self.layout.history or HistoryLayout(route=self._source.route))
        yield history
        if history.layout is not self.layout.history:
            self.layout = self.layout.but(history=history.layout)

    @property
    def _keeps_history(self) -> bool:
        return self.layout.history is not None and self.layout.history.following

    def lose_track(self, *, following: bool = False) -> None:
        if self._keeps_history:
            with self._history() as history:
                history.lose_track(self.batch.standings.stands_at(self.topic), following=following)

    def follow_source(self, source: TableSource) -> None:
        self._source = source
        if self.delivery.topic_id != source.topic_id:
            self.delivery = self.delivery.but(topic_id=source.topic_id, position=0, past_last_record=0)
        if self.delivery.staged != self.layout.copying:
            self.delivery = self.delivery.but(staged=self.layout.copying)
        if not source.history:
            self.lose_track()

    @property
    def _hidden_in_history(self) -> list[HistoryColumn]:
        columns = self.layout.history.columns if self.layout.history and self._source.hidden else []
        return [column for column in columns if column.dropped_at is not None and column.name in self._source.hidden]

    @property
    def needs_tending(self) -> bool:
        return bool(self._hidden_in_history)

    def tend(self) -> None:
        with self._history() as history:
            history.drop_columns(self._hidden_in_history)

    def fail(self, why: str, attempted: Delivery) -> None:
        """The table stays as it is until its next copy begins."""
        self.delivery = self.delivery.but(fault=why)
        if attempted.generation != self.delivery.generation:
            self.delivery = self.delivery.but(generation=attempted.generation, serial=attempted.serial)

    def needs_catching_up(self, state: State) -> bool:
        """Whether its history has yet to begin, or to be mended."""
        table_schema, layout = self.layout.table_schema, self.layout.history
        is_due = self._source.history and (layout is None or layout.unobserved_after is not None)
        return is_due and state == "live" and bool(table_schema and table_schema.key)

    def catch_up(self, micros: int) -> None:
        """Is called before a commit, which leaves the live tables at this time."""
        with self._history() as history:
            history.catch_up(self._table(), (self.delivery.generation, self.delivery.serial + 1), micros)

    def expire_history(self, before_micros: int) -> None:
        with self._history() as history:
            history.expire(before_micros)

    def begin(self, marker: Marker, offset: int) -> None:
        table_schema = marker.table_schema
        self.lose_track()
        self.layout = Layout(format=FORMAT, table_schema=table_schema, copying=True, history=self.layout.history)
        self.delivery = self.delivery.but(generation=table_schema.generation, serial=marker.serial, fault=None)
        table = self._table()
        table.create()
        self._lay_out(table_schema, table, copying=True)

    def follow(self, marker: Marker, offset: int) -> None:
        table_schema, table = marker.table_schema, self._table()
        self.delivery = self.delivery.but(serial=marker.serial)
        table.alter(table_schema) if marker.type == "alter" else table.show()
        if table_schema.key != table.target.key:
            self.lose_track()
        elif self.table_schema and table_schema.gaps != self.table_schema.gaps:
            self.lose_track(following=True)
        self._lay_out(table_schema, table, copying=self.layout.copying and marker.type == "alter")

    def break_off(self, offset: int) -> None:
        log.warning("%s: records are missing before offset %s", self.topic, offset)
        self.delivery = self.delivery.but(fault="records are missing from its topic")

    def set_aside(self, message: Message, why: str) -> None:
        self.batch.set_aside(message, why)

    def migrate(self) -> None:
        if table_schema := self.layout.table_schema:
            table = self._table()
            table.migrate()
            self._lay_out(table_schema, table, copying=self.layout.copying)

    def _table(self) -> Table:
        layout, described = self.layout, self.layout.table_schema
        assert described is not None
        return self.batch.store.table(
            Target(
                described, described.copied, described.key, described.oid, layout.copying, layout.widened, layout.scales
            )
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
                history.align(self._table(), self._newest_time)

    def apply(self, changes: pl.DataFrame) -> None:
        start = 0
        for truncate in _truncates(changes):
            # Only a history has a use for what comes before.
            if self._keeps_history:
                self._change_rows(changes[start:truncate])
                order = self.delivery.generation, changes["serial"][truncate]
                with self._history() as history:
                    history.truncate(order, self._times(changes[truncate])[0])
            self._table().truncate()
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
        if len(changes) == 0:
            return
        table_schema, table = self.layout.table_schema, self._table()
        assert table_schema is not None
        changes = self._filler.filled(changes, table_schema, table.fetch)
        rows = _rows(changes, keyed=bool(table_schema.key))
        if table.widen_for(rows):
            self._lay_out(table_schema, table, copying=self.layout.copying)
        table.apply(rows)
        if self._keeps_history:
            # A row that was read from the source is no version that the stream has shown.
            is_read = changes["op"] == "r"
            if is_read.any():
                self.lose_track(following=True)
            timed = rows.with_columns(changes["serial"], micros=self._times(changes)).filter(~is_read)
            with self._history() as history:
                history.append(table, table_schema.generation, timed)
