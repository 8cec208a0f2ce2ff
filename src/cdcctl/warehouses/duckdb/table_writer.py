"""Applies one topic to the warehouse: a table's changes and markers."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Protocol

import polars as pl
from confluent_kafka import Message
from pydantic import Field

from cdcctl.tables.patterns import quote
from cdcctl.tables.schema import TableSchema
from cdcctl.topics.delivery import Delivery
from cdcctl.topics.markers import Marker
from cdcctl.topics.reader import TableReader, TableWriter
from cdcctl.value import Value
from cdcctl.warehouses.duckdb.database import COPY_PREFIX, FORMAT, Connection
from cdcctl.warehouses.duckdb.table import Table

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
    def table_schema(self) -> TableSchema | None:
        return self.layout.table_schema

    def begin(self, marker: Marker, offset: int) -> None:
        table_schema = marker.table_schema
        self.batch.commit()
        self.layout = Layout(format=FORMAT, table_schema=table_schema, copying=True)
        self.delivery = self.delivery.but(
            generation=table_schema.generation, serial=marker.serial, fault=None, widened=[]
        )
        self._table(table_schema).create()
        self.batch.commit()

    def follow(self, marker: Marker, offset: int) -> None:
        table_schema, former = marker.table_schema, self.layout.table_schema
        assert former is not None
        self.batch.commit()
        self.delivery = self.delivery.but(serial=marker.serial)
        table = self._table(former)
        if marker.type == "alter":
            table.alter(table_schema)
        else:
            self.batch.connection.execute(
                f"DROP TABLE IF EXISTS {quote(table_schema.target_schema, table_schema.target_name)};"
                f"ALTER TABLE {quote(table_schema.target_schema, f'{COPY_PREFIX}{table_schema.id}')} "
                f"RENAME TO {quote(table_schema.target_name)}"
            )
        self._lay_out(table_schema, table, copying=self.layout.copying and marker.type == "alter")
        self.batch.commit()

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
        name = f"{COPY_PREFIX}{table_schema.id}" if self.layout.copying else table_schema.target_name
        return Table(
            self.batch.connection,
            (table_schema.target_schema, name),
            table_schema.copied,
            table_schema.key,
            self.layout.widened,
            self.layout.scales,
        )

    def _lay_out(self, table_schema: TableSchema, table: Table, *, copying: bool) -> None:
        self.layout = Layout(
            format=FORMAT,
            table_schema=table_schema,
            copying=copying,
            widened=sorted(table.widened),
            scales=table.scales,
        )
        names = [column.name for column in table_schema.columns if column.number in table.widened]
        self.delivery = self.delivery.but(widened=names)

    def apply(self, changes: pl.DataFrame) -> None:
        table_schema = self.layout.table_schema
        assert table_schema is not None
        table = self._table(table_schema)
        truncates = (changes["op"] == "t").arg_true()
        rows = table.rows(changes[truncates[-1] + 1 :] if len(truncates) else changes)
        if misfits := table.misfits(rows):
            self.batch.commit()
            for column in misfits:
                table.widen(column, rows)
            self._lay_out(table_schema, table, copying=self.layout.copying)
            self.batch.commit()
        if len(truncates):
            table.truncate()
        if len(rows):
            table.apply(rows)
        self.delivery = self.delivery.but(serial=changes["serial"][-1])
        self.batch.committed_at(self.topic, changes)
