"""Applies one topic to the warehouse: a table's changes and markers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Protocol

import polars as pl
from confluent_kafka import Message
from pydantic import ValidationError

from cdcctl.clients.kafka import header
from cdcctl.tables.patterns import quote
from cdcctl.tables.schema import Shape
from cdcctl.topics.commands import MARKER_HEADER, Marker
from cdcctl.topics.decoding import Decoder
from cdcctl.value import Value
from cdcctl.warehouses.base import Delivery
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


class Reader(ABC):
    def __init__(self, batch: Batch, topic: str, delivery: Delivery, layout: Layout) -> None:
        self.batch = batch
        self.topic = topic
        self.delivery = delivery
        self.layout = layout

    @abstractmethod
    def read(self, messages: Sequence[Message]) -> None: ...

    def passed(self, message: Message) -> None:
        following = (message.offset() or 0) + 1
        self.delivery = self.delivery.but(position=following, past_last_record=following)


class TableReader(Reader):
    _decoder: tuple[Shape, Decoder] | None = None

    def read(self, messages: Sequence[Message]) -> None:
        start = 0
        for place in [place for place, message in enumerate(messages) if message.headers()]:
            if marker := self._marker(messages[place]):
                self._read_changes(messages[start:place])
                self.batch.commit()
                self._obey(marker)
                # The record may be a row too. If it is read again, its marker counts once all the same.
                self.batch.commit()
                start = place
        self._read_changes(messages[start:])

    def migrate(self) -> None:
        if shape := self.layout.shape:
            table = self._table(shape)
            table.convert_text()
            self._lay_out(shape, table, copying=self.layout.copying)

    def _marker(self, message: Message) -> Marker | None:
        try:
            marker = Marker.of_header(header(message, MARKER_HEADER) or b"")
        except ValidationError:
            return None
        return marker if marker.shape.topic == self.topic else None

    def _table(self, shape: Shape) -> Table:
        name = f"{COPY_PREFIX}{shape.id}" if self.layout.copying else shape.target_name
        return Table(self.batch.connection, name, shape, self.layout.widened, self.layout.scales)

    def _obey(self, marker: Marker) -> None:
        shape, former = marker.shape, self.layout.shape
        if (shape.generation, marker.serial) <= (self.delivery.generation, self.delivery.serial):
            return
        if marker.type == "begin":
            self.layout = Layout(format=FORMAT, shape=shape, copying=True)
            self.delivery = self.delivery.but(generation=shape.generation, serial=marker.serial, fault=None, widened=[])
            self._table(shape).create()
        elif self.delivery.fault is None:
            if former is None or (shape.generation, marker.serial) != (former.generation, self.delivery.serial + 1):
                raise Diverged("records are missing from its topic")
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

    def _lay_out(self, shape: Shape, table: Table, *, copying: bool) -> None:
        self.layout = Layout(
            format=FORMAT, shape=shape, copying=copying, widened=sorted(table.widened), scales=table.scales
        )
        names = [column.name for column in shape.columns if column.number in table.widened]
        self.delivery = self.delivery.but(widened=names)

    def _read_changes(self, messages: Sequence[Message]) -> None:
        shape = self.layout.shape
        # Tombstones say nothing that the deletes before them did not.
        values = [value for message in messages if (value := message.value()) is not None]
        if values and shape and self.delivery.fault is None:
            if self._decoder is None or self._decoder[0] is not shape:
                self._decoder = shape, Decoder(shape)
            changes, unreadable = self._decoder[1].decode(values)
            records = [message for message in messages if message.value() is not None] if unreadable else []
            for place, why in unreadable.items():
                self.batch.set_aside(records[place], why)
            if changes is not None:
                self._apply(shape, self._in_sequence(changes))
        if messages:
            self.passed(messages[-1])

    def _in_sequence(self, changes: pl.DataFrame) -> pl.DataFrame:
        """Drops what was applied before, and refuses to go on past a hole."""
        generation, serial = self.delivery.generation, self.delivery.serial
        changes = changes.filter(pl.col("generation") >= generation)
        fresh = changes.filter(pl.col("serial") > pl.col("serial").cum_max().shift(1, fill_value=0).clip(serial))
        if (changes["generation"] > generation).any() or (len(fresh) and fresh["serial"][-1] != serial + len(fresh)):
            raise Diverged("records are missing from its topic")
        return fresh

    def _apply(self, shape: Shape, changes: pl.DataFrame) -> None:
        if changes.is_empty():
            return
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
