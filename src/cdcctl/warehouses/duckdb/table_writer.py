"""Applies one topic to the warehouse: a table's changes and markers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Protocol

import polars as pl
from confluent_kafka import Message

from cdcctl.tables.patterns import quote
from cdcctl.tables.schema import Shape
from cdcctl.topics.delivery import Delivery
from cdcctl.topics.markers import Marker
from cdcctl.topics.reader import TableReader, TableWriter
from cdcctl.value import Value
from cdcctl.warehouses.duckdb.database import COPY_PREFIX, FORMAT, Connection
from cdcctl.warehouses.duckdb.table import Diverged, Table


class Layout(Value):
    """The table that a topic's records are going into."""

    format: int = 1
    shape: Shape | None = None
    copying: bool = False
    widened: list[int] = []
    # By column: the present scale of a `numeric` that has none of its own.
    scales: dict[int, int] = {}
    # The job whose result it is, if it is no source table.
    output: str | None = None


class Batch(Protocol):
    connection: Connection

    def commit(self) -> None:
        """Saves every reader's place with the rows so far. DuckDB alters no table that has uncommitted rows."""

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
    def read(self, messages: Sequence[Message]) -> None: ...

    def passed(self, offset: int) -> None:
        self.delivery = self.delivery.but(position=offset + 1, past_last_record=offset + 1)


class SourceTableWriter(TopicWriter, TableWriter):
    @cached_property
    def _reader(self) -> TableReader:
        return TableReader(self)

    def read(self, messages: Sequence[Message]) -> None:
        self._reader.read(messages)

    @property
    def shape(self) -> Shape | None:
        return self.layout.shape

    def begin(self, marker: Marker, offset: int) -> None:
        shape = marker.shape
        self.batch.commit()
        self.layout = Layout(format=FORMAT, shape=shape, copying=True)
        self.delivery = self.delivery.but(generation=shape.generation, serial=marker.serial, fault=None, widened=[])
        self._table(shape).create()
        self.batch.commit()

    def follow(self, marker: Marker, offset: int) -> None:
        shape, former = marker.shape, self.layout.shape
        assert former is not None
        self.batch.commit()
        self.delivery = self.delivery.but(serial=marker.serial)
        table = self._table(former)
        if marker.type == "alter":
            table.alter(shape)
        else:
            self.batch.connection.execute(
                f"DROP TABLE IF EXISTS {quote(shape.target_schema, shape.target_name)};"
                f"ALTER TABLE {quote(shape.target_schema, f'{COPY_PREFIX}{shape.id}')} "
                f"RENAME TO {quote(shape.target_name)}"
            )
        self._lay_out(shape, table, copying=self.layout.copying and marker.type == "alter")
        self.batch.commit()

    def break_off(self, offset: int) -> None:
        raise Diverged("records are missing from its topic")

    def set_aside(self, message: Message, why: str) -> None:
        self.batch.set_aside(message, why)

    def migrate(self) -> None:
        if shape := self.layout.shape:
            table = self._table(shape)
            table.convert_text()
            self._lay_out(shape, table, copying=self.layout.copying)

    def _table(self, shape: Shape) -> Table:
        name = f"{COPY_PREFIX}{shape.id}" if self.layout.copying else shape.target_name
        return Table(self.batch.connection, name, shape, self.layout.widened, self.layout.scales)

    def _lay_out(self, shape: Shape, table: Table, *, copying: bool) -> None:
        self.layout = Layout(
            format=FORMAT, shape=shape, copying=copying, widened=sorted(table.widened), scales=table.scales
        )
        names = [column.name for column in shape.columns if column.number in table.widened]
        self.delivery = self.delivery.but(widened=names)

    def apply(self, changes: pl.DataFrame) -> None:
        shape = self.layout.shape
        assert shape is not None
        table = self._table(shape)
        truncates = (changes["op"] == "t").arg_true()
        rows = table.rows(changes[truncates[-1] + 1 :] if len(truncates) else changes)
        if misfits := table.misfits(rows):
            self.batch.commit()
            for column in misfits:
                table.widen(column, rows)
            self._lay_out(shape, table, copying=self.layout.copying)
            self.batch.commit()
        if len(truncates):
            table.truncate()
        if len(rows):
            table.apply(rows)
        self.delivery = self.delivery.but(serial=changes["serial"][-1])
        self.batch.committed_at(self.topic, changes)
