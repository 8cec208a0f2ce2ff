"""The one reader of a table's topic. It knows markers, generations, serials and commits, so no warehouse has to.

Flink's reader, in stack/plugins/flink, is held to the same cases: tests/topics/sequences.json.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import compress, count

import polars as pl
from confluent_kafka import Message

from cdcctl.clients.kafka import header
from cdcctl.tables.schema import TableSchema
from cdcctl.topics import partial_rows
from cdcctl.topics.commits import Limit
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

    @property
    def is_copying(self) -> bool:
        """Whether that generation is still out of sight, so that its records need wait for no commit record."""
        return False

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

    def passed(self, offset: int) -> None:  # noqa: B027
        """All up to this record has been dealt with."""


def offset_of(message: Message) -> int:
    return message.offset() or 0


class TableReader:
    def __init__(self, writer: TableWriter) -> None:
        self._writer = writer
        self._decoder: tuple[TableSchema, Decoder] | None = None
        # The offset of a change that is known to lie beyond the last goal.
        self._beyond: int | None = None
        self._has_partial_rows = False

    def read(self, messages: Sequence[Message], limit: Limit | None = None) -> int:
        """Returns how many of them it took. The rest lie beyond the limit, and are to be given again."""
        if messages and offset_of(messages[0]) == self._beyond and self._must_wait(limit):
            return 0
        if not self._writer.is_copying and (room := self._room(limit)):
            messages = messages[: 2 * room + 1]  # A change has at most one tombstone.
        headers = [message.headers() for message in messages]
        headed = list(compress(count(), headers)) if any(headers) else []
        markers = [index for index in headed if header(messages[index], MARKER_HEADER) is not None]
        self._has_partial_rows = len(headed) > len(markers) or any(partial_rows.unchanged(messages[i]) for i in markers)
        start = 0
        for index in markers:
            start += self._read_within(messages[start:index], limit)
            if start < index or not self._read_marker(messages[index], limit):
                return start
            # The record may be a row too. If it is read again, its marker counts once all the same.
        return start + self._read_within(messages[start:], limit)

    def read_copied(self, changes: pl.DataFrame, last_offset: int, limit: Limit) -> bool:
        """Takes records without headers that are decoded already, if they simply go on with a copy."""
        writer = self._writer
        is_open = writer.is_copying and writer.delivery.fault is None and not self._is_over(limit)
        if is_next := is_open and self._is_in_sequence(changes):
            writer.apply(changes)
            writer.passed(last_offset)
        return is_next

    def _room(self, limit: Limit | None) -> int | None:
        """How many more serials of this generation may be shown. None is any number."""
        delivery = self._writer.delivery
        if limit is None or delivery.fault or self._writer.table_schema is None:
            return None
        return max(0, limit.goal[1] - delivery.serial) if limit.goal[0] == delivery.generation else 0

    def _must_wait(self, limit: Limit | None) -> bool:
        return self._room(limit) == 0 and not self._writer.is_copying and not self._is_over(limit)

    def _is_over(self, limit: Limit | None) -> bool:
        """Whether the rest of this generation is part of no whole transaction, since a later one has begun."""
        return limit is not None and limit.generation > self._writer.delivery.generation and self._room(limit) == 0

    def _read_marker(self, message: Message, limit: Limit | None) -> bool:
        """False if it lies beyond the limit."""
        writer, marker, offset = self._writer, marker_of(message), offset_of(message)
        reached = writer.delivery.generation, writer.delivery.serial
        if marker is None or (marker.table_schema.generation, marker.serial) <= reached:
            return True  # Its record's value is read like any other.
        if marker.type == "begin":
            if limit and marker.table_schema.generation > limit.generation:
                return False
            writer.begin(marker, offset)
        elif writer.delivery.fault is None and not self._is_over(limit):
            if self._room(limit) == 0 and (marker.type == "end" or not writer.is_copying):
                return False
            is_next = writer.table_schema is not None and (marker.table_schema.generation, marker.serial - 1) == reached
            writer.follow(marker, offset) if is_next else writer.break_off(offset)
        return True

    def _contents(self, messages: Sequence[Message]) -> list[bytes | None]:
        return list(map(partial_rows.content, messages)) if self._has_partial_rows else [m.value() for m in messages]

    def _read_within(self, messages: Sequence[Message], limit: Limit | None) -> int:
        contents, taken = self._contents(messages), 0
        # Tombstones say nothing that the deletes before them did not.
        changes = [index for index, content in enumerate(contents) if content is not None]
        while taken < len(changes) and not self._is_over(limit):
            room = None if self._writer.is_copying else self._room(limit)
            if room == 0 and self._is_new(messages[changes[taken]]):
                self._pass(messages[: changes[taken]])
                return changes[taken]
            part = changes[taken : None if room is None else taken + max(room, 1)]
            self._read_changes([messages[index] for index in part], [contents[index] for index in part])  # type: ignore[misc]
            taken += len(part)
        self._pass(messages)
        return len(messages)

    def _pass(self, messages: Sequence[Message]) -> None:
        if messages:
            self._writer.passed(offset_of(messages[-1]))

    def _is_new(self, message: Message) -> bool:
        """What is repeated or unreadable need not wait for a commit record."""
        if offset_of(message) != self._beyond:
            changes, _ = self._decode([partial_rows.content(message) or b""])
            reached = self._writer.delivery.generation, self._writer.delivery.serial
            is_new = changes is not None and (changes["generation"][0], changes["serial"][0]) > reached
            self._beyond = offset_of(message) if is_new else None
        return self._beyond is not None

    def _decode(self, values: Sequence[bytes]) -> tuple[pl.DataFrame | None, dict[int, str]]:
        table_schema = self._writer.table_schema
        assert table_schema is not None
        if self._decoder is None or self._decoder[0] is not table_schema:
            self._decoder = table_schema, Decoder(table_schema)
        return self._decoder[1].decode(values)

    def _read_changes(self, records: Sequence[Message], values: Sequence[bytes]) -> None:
        writer = self._writer
        if writer.table_schema and writer.delivery.fault is None:
            changes, unreadable = self._decode(values)
            if changes is not None and self._has_partial_rows:
                listed = [partial_rows.unchanged(record) for at, record in enumerate(records) if at not in unreadable]
                changes = changes.with_columns(unchanged=pl.Series(listed, dtype=pl.String))
            if changes is not None and not unreadable and self._is_in_sequence(changes):
                writer.apply(changes)
            else:
                self._sort_out(records, changes, unreadable)

    def _is_in_sequence(self, changes: pl.DataFrame) -> bool:
        delivery, generations, serials = self._writer.delivery, changes["generation"], changes["serial"]
        is_current = generations.min() == generations.max() == delivery.generation
        is_next = serials[0] == delivery.serial + 1 and serials[-1] == delivery.serial + len(serials)
        return is_current and is_next and (serials[1:] > serials[:-1]).all()

    def _sort_out(self, records: Sequence[Message], changes: pl.DataFrame | None, unreadable: dict[int, str]) -> None:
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
