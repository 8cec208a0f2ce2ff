"""The one reader of a table's topic. It knows markers, generations and serials, so that no warehouse has to.

Flink's reader, in stack/plugins/flink, is held to the same cases: tests/topics/sequences.json.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import polars as pl
from confluent_kafka import Message

from cdcctl.clients.kafka import header
from cdcctl.tables.schema import TableSchema
from cdcctl.topics.decoding import Decoder
from cdcctl.topics.delivery import Delivery
from cdcctl.topics.markers import MARKER_HEADER, Marker, marker_of


class TableWriter(ABC):
    """What a warehouse does with a topic. It is called in the topic's order, and keeps its own `delivery`."""

    # The reader goes by its generation, its serial and its fault.
    delivery: Delivery

    @property
    @abstractmethod
    def table_schema(self) -> TableSchema | None:
        """Of the generation that is being written."""

    @abstractmethod
    def begin(self, marker: Marker, offset: int) -> None:
        """Starts a new generation beside the one that is shown, and clears the fault."""

    @abstractmethod
    def follow(self, marker: Marker, offset: int) -> None:
        """Takes the next marker of this generation: alters its table, or at an end, shows it."""

    @abstractmethod
    def apply(self, changes: pl.DataFrame) -> None:
        """Each of them is new, and the last one's serial is reached."""

    @abstractmethod
    def break_off(self, offset: int) -> None:
        """Records are missing before this one. It sets a fault."""

    @abstractmethod
    def set_aside(self, message: Message, why: str) -> None: ...

    def skip(self, offsets: list[int]) -> None:  # noqa: B027
        """These are repeated, outdated or unreadable changes."""

    def skip_marker(self, offset: int) -> None:  # noqa: B027
        """This record's marker is repeated or unreadable. Its value is read like any other."""

    def passed(self, offset: int) -> None:  # noqa: B027
        """All up to this record has been dealt with."""


def offset_of(message: Message) -> int:
    return message.offset() or 0


class TableReader:
    def __init__(self, writer: TableWriter) -> None:
        self._writer = writer
        self._decoder: tuple[TableSchema, Decoder] | None = None

    def read(self, messages: Sequence[Message]) -> None:
        start = 0
        for index in [index for index, message in enumerate(messages) if message.headers()]:
            if header(messages[index], MARKER_HEADER) is not None:
                self._read_changes(messages[start:index])
                self._read_marker(messages[index])
                # The record may be a row too. If it is read again, its marker counts once all the same.
                start = index
        self._read_changes(messages[start:])

    def _read_marker(self, message: Message) -> None:
        writer, marker, offset = self._writer, marker_of(message), offset_of(message)
        reached = writer.delivery.generation, writer.delivery.serial
        if marker is None or (marker.table_schema.generation, marker.serial) <= reached:
            writer.skip_marker(offset)
        elif marker.type == "begin":
            writer.begin(marker, offset)
        elif writer.delivery.fault is None:
            is_next = writer.table_schema is not None and (marker.table_schema.generation, marker.serial - 1) == reached
            writer.follow(marker, offset) if is_next else writer.break_off(offset)

    def _read_changes(self, messages: Sequence[Message]) -> None:
        writer, table_schema = self._writer, self._writer.table_schema
        # Tombstones say nothing that the deletes before them did not.
        values = [value for message in messages if (value := message.value()) is not None]
        if values and table_schema and writer.delivery.fault is None:
            if self._decoder is None or self._decoder[0] is not table_schema:
                self._decoder = table_schema, Decoder(table_schema)
            changes, unreadable = self._decoder[1].decode(values)
            if changes is not None and not unreadable and self._is_in_sequence(changes):
                writer.apply(changes)
            else:
                self._sort_out([message for message in messages if message.value() is not None], changes, unreadable)
        if messages:
            writer.passed(offset_of(messages[-1]))

    def _is_in_sequence(self, changes: pl.DataFrame) -> bool:
        delivery = self._writer.delivery
        expected = pl.int_range(delivery.serial + 1, delivery.serial + 1 + len(changes), eager=True)
        return (changes["generation"] == delivery.generation).all() and (changes["serial"] == expected).all()

    def _sort_out(self, records: list[Message], changes: pl.DataFrame | None, unreadable: dict[int, str]) -> None:
        writer = self._writer
        for index, why in unreadable.items():
            writer.set_aside(records[index], why)
        skipped, new, hole = [offset_of(records[index]) for index in unreadable], [], None
        generation, serial = writer.delivery.generation, writer.delivery.serial
        offsets = (offset_of(record) for index, record in enumerate(records) if index not in unreadable)
        numbers = () if changes is None else changes.select("generation", "serial").iter_rows()
        for row, (offset, number) in enumerate(zip(offsets, numbers, strict=True)):
            if number <= (generation, serial):
                skipped.append(offset)
            elif number == (generation, serial + 1):
                new.append(row)
                serial += 1
            else:
                hole = offset
                break
        writer.skip(sorted(skipped))
        if changes is not None and new:
            writer.apply(changes[new])
        if hole is not None:
            writer.break_off(hole)
