"""Reads in Kafka what the sink has put in Snowflake, to learn what the views must do without waking a warehouse."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress

import polars as pl
from confluent_kafka import Message
from pydantic import ValidationError

from cdcctl.clients.kafka import header
from cdcctl.folder.jobs import Output
from cdcctl.tables.schema import Column
from cdcctl.tables.types import Kind
from cdcctl.topics.commands import MARKER_HEADER, Marker
from cdcctl.topics.decoding import Decoder
from cdcctl.topics.traffic import counted
from cdcctl.warehouses.snowflake import types
from cdcctl.warehouses.snowflake.landings import Generation, Landing

_INTEGER, _FLOAT = r"-?\d+", r"-?\d+(\.\d+)?([eE][+-]?\d+)?|NaN|-?Infinity"
_IN_JSON: dict[Kind, str] = types.FITTING | {
    "bool": "True|False",
    "int2": _INTEGER,
    "int4": _INTEGER,
    "int8": _INTEGER,
    "float4": _FLOAT,
    "float8": _FLOAT,
    "bytea": "[A-Za-z0-9+/]*={0,2}",
}


def offset(message: Message) -> int:
    return message.offset() or 0


def read(landing: Landing, messages: Sequence[Message]) -> list[tuple[Message, str]]:
    """Brings the landing past these records. Returns those that are unreadable, and that the sink let through."""
    landed = [message for message in messages if offset(message) not in landing.set_aside]
    unreadable = _read_output(landing, landing.output, landed) if landing.output else _TableReading(landing).run(landed)
    if messages:
        following = offset(messages[-1]) + 1
        landing.delivery = landing.delivery.but(position=following, past_last_record=following)
        landing.set_aside = [later for later in landing.set_aside if later >= following]
    return unreadable


def _ignore(ranges: list[tuple[int, int]], offsets: Sequence[int]) -> None:
    for place in sorted(offsets):
        first = ranges.pop()[0] if ranges and ranges[-1][1] == place - 1 else place
        ranges.append((first, place))


def _read_output(landing: Landing, output: Output, messages: Sequence[Message]) -> list[tuple[Message, str]]:
    unreadable = [(message, why) for message in messages if (why := _why_no_row(output, message))]
    _ignore(landing.ignored, [offset(message) for message, _ in unreadable])
    return unreadable


def _why_no_row(output: Output, message: Message) -> str | None:
    try:
        key, value = json.loads(message.key() or b""), message.value()
        fields = {} if value is None else json.loads(value, parse_float=str)
        values = [(column.type, fields[column.name]) for column in output.columns] if value is not None else []
        if set(key) != set(output.key):
            raise KeyError
    except (ValueError, KeyError, TypeError, RecursionError):
        return "it is not a JSON object with this job's columns"
    fitting = (v is None or re.fullmatch(_IN_JSON.get(types.held_as(t).kind, "(?s).*"), str(v)) for t, v in values)
    return None if all(fitting) else "a value is not of its column's type"


class _TableReading:
    def __init__(self, landing: Landing) -> None:
        self._landing = landing
        self._unreadable: list[tuple[Message, str]] = []

    @property
    def _generation(self) -> Generation | None:
        """The one that records are going into."""
        landing = self._landing
        return None if landing.delivery.fault else landing.copying or (landing.shown if landing.shows_raw else None)

    def run(self, messages: Sequence[Message]) -> list[tuple[Message, str]]:
        changes: list[Message] = []
        for message in messages:
            marked = header(message, MARKER_HEADER) if message.headers() else None
            if marked is not None:
                self._take_changes(changes)
                changes = []
                if self._take_marker(marked, message) and message.value() is not None:
                    changes.append(message)
            elif message.value() is not None:
                changes.append(message)
        self._take_changes(changes)
        return self._unreadable

    def _take_marker(self, text: bytes, message: Message) -> bool:
        """Returns whether it begins a copy. Its record may then be the copy's first row."""
        landing, generation, marker, at = self._landing, self._generation, None, offset(message)
        with suppress(ValidationError):
            marker = Marker.of_header(text)
        reached = landing.delivery.generation, landing.delivery.serial
        if marker is None or marker.shape.topic != landing.topic or (marker.shape.generation, marker.serial) <= reached:
            if generation:
                generation.last_marker = at
                _ignore(generation.ignored, [at])
        elif marker.type == "begin":
            # As if the marker had an offset of its own, since each serial is taken to have one.
            landing.copying = Generation(raw=landing.raw, markers=[marker], start=at - 1, last_marker=at)
            landing.delivery = landing.delivery.but(
                generation=marker.shape.generation, serial=marker.serial, fault=None, halt=None, widened=[]
            )
            return True
        elif generation and (marker.shape.generation, marker.serial - 1) == reached:
            self._follow(generation, marker, at)
        else:
            self._break(at)
        return False

    def _follow(self, generation: Generation, marker: Marker, at: int) -> None:
        landing, former = self._landing, generation.markers[-1]
        old, new = ({column.number: column.field for column in m.shape.copied} for m in (former, marker))
        # A new partition changes the shape too, and must not lengthen the list for ever.
        generation.markers[-1:] = [former.but(shape=marker.shape)] if old == new else [former, marker]
        generation.last_marker = at
        added = [column for column in marker.shape.copied if column.number not in old]
        self._widen(generation, [(column, pl.Series([column.missing], dtype=pl.String)) for column in added])
        landing.delivery = landing.delivery.but(serial=marker.serial)
        if marker.type == "end":
            landing.shown, landing.copying = generation, None

    def _take_changes(self, messages: Sequence[Message]) -> None:
        generation, delivery = self._generation, self._landing.delivery
        if not messages or generation is None:
            return
        frame, unreadable = Decoder(generation.shape).decode([message.value() or b"" for message in messages])
        self._unreadable += [(messages[place], why) for place, why in unreadable.items()]
        ignored = [offset(messages[place]) for place in unreadable]
        offsets = [offset(message) for place, message in enumerate(messages) if place not in unreadable]
        serial, hole = delivery.serial, offsets[0] if frame is None and offsets else None
        if frame is not None:
            for at, its_generation, its_serial in zip(offsets, frame["generation"], frame["serial"], strict=True):
                if (its_generation, its_serial) <= (delivery.generation, serial):
                    ignored.append(at)
                elif (its_generation, its_serial) == (delivery.generation, serial + 1):
                    serial += 1
                else:
                    hole = at
                    break
            # The serials that were taken follow each other, so each counts once.
            taken = pl.col("serial").is_between(delivery.serial + 1, serial) & pl.col("serial").is_first_distinct()
            new = frame.filter(pl.col("generation") == delivery.generation).filter(taken)
            self._landing.traffic = counted(self._landing.traffic, new)
            rows = frame["after"].drop_nulls().struct.unnest()
            self._widen(generation, list(zip(generation.shape.copied, rows.iter_columns(), strict=True)))
        _ignore(generation.ignored, ignored)
        self._landing.delivery = self._landing.delivery.but(serial=serial)
        if hole is not None:
            self._break(hole)

    def _widen(self, generation: Generation, texts: Sequence[tuple[Column, pl.Series]]) -> None:
        for column, values in texts:
            pattern = types.FITTING.get(types.held_as(column.type).kind)
            if pattern and column.number not in generation.widened and not values.str.contains(f"^{pattern}$").all():
                generation.widened.append(column.number)
        names = [column.name for column in generation.shape.copied if column.number in generation.widened]
        self._landing.delivery = self._landing.delivery.but(widened=names)

    def _break(self, at: int) -> None:
        if generation := self._generation:
            generation.broken_at = at
        self._landing.delivery = self._landing.delivery.but(fault="records did not reach Snowflake")
