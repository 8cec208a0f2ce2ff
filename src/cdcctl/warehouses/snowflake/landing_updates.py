"""Reads in Kafka what the sink has put in Snowflake, to learn what the views must do without waking a warehouse."""

import re
from collections.abc import Sequence

import polars as pl
from confluent_kafka import Message

from cdcctl.folder.jobs import Output
from cdcctl.tables.schema import Column, TableSchema
from cdcctl.topics import results
from cdcctl.topics.counting import counted
from cdcctl.topics.markers import Marker
from cdcctl.topics.reader import TableReader, TableWriter, offset_of
from cdcctl.warehouses.snowflake import types
from cdcctl.warehouses.snowflake.landings import Generation, Landing


def read(landing: Landing, messages: Sequence[Message]) -> list[tuple[Message, str]]:
    """Brings the landing past these records. Returns those that are unreadable, and that the sink let through."""
    landed = [message for message in messages if offset_of(message) not in landing.set_aside]
    if landing.output:
        unreadable = _read_output(landing, landing.output, landed)
    else:
        writer = _LandingWriter(landing)
        TableReader(writer).read(landed)
        landing.delivery, unreadable = writer.delivery, writer.unreadable
    if messages:
        following = offset_of(messages[-1]) + 1
        landing.delivery = landing.delivery.but(position=following, past_last_record=following)
        landing.set_aside = [later for later in landing.set_aside if later >= following]
    return unreadable


def _ignore(ranges: list[tuple[int, int]], offsets: Sequence[int]) -> None:
    for place in sorted(offsets):
        first = ranges.pop()[0] if ranges and ranges[-1][1] == place - 1 else place
        ranges.append((first, place))


def _read_output(landing: Landing, output: Output, messages: Sequence[Message]) -> list[tuple[Message, str]]:
    unreadable = []
    forms = {at: form for at, column in enumerate(output.columns) if (form := types.fitting_in_result(column.type))}
    for message in messages:
        try:
            values, _ = results.read(output, message)
        except results.Unreadable as why:
            unreadable.append((message, str(why)))
            continue
        for at in [at for at, form in forms.items() if values[at] is not None and not re.fullmatch(form, values[at])]:
            landing.widened = sorted({*landing.widened, at})
    _ignore(landing.ignored, [offset_of(message) for message, _ in unreadable])
    return unreadable


class _LandingWriter(TableWriter):
    """The rows are in the raw table already. This notes what the view must know of them."""

    def __init__(self, landing: Landing) -> None:
        self._landing = landing
        self.delivery = landing.delivery
        self.unreadable: list[tuple[Message, str]] = []

    @property
    def _generation(self) -> Generation | None:
        """The one that records are going into."""
        landing = self._landing
        return None if self.delivery.fault else landing.copying or (landing.shown if landing.shows_raw else None)

    @property
    def table_schema(self) -> TableSchema | None:
        return self._generation.table_schema if self._generation else None

    def begin(self, marker: Marker, offset: int) -> None:
        # As if the marker had an offset of its own, since each serial is taken to have one.
        self._landing.copying = Generation(
            raw=self._landing.raw, markers=[marker], start=offset - 1, last_marker=offset
        )
        self.delivery = self.delivery.but(
            generation=marker.table_schema.generation, serial=marker.serial, fault=None, halt=None, widened=[]
        )

    def skip_marker(self, offset: int) -> None:
        if generation := self._generation:
            generation.last_marker = offset

    def skip(self, offsets: list[int]) -> None:
        if generation := self._generation:
            _ignore(generation.ignored, offsets)

    def set_aside(self, message: Message, why: str) -> None:
        self.unreadable.append((message, why))

    def break_off(self, offset: int) -> None:
        if generation := self._generation:
            generation.broken_at = offset
        self.delivery = self.delivery.but(fault="records did not reach Snowflake")

    def apply(self, changes: pl.DataFrame) -> None:
        generation = self._generation
        assert generation is not None
        self._landing.traffic = counted(self._landing.traffic, changes)
        rows = changes["after"].drop_nulls().struct.unnest()
        self._widen(generation, list(zip(generation.table_schema.copied, rows.iter_columns(), strict=True)))
        self.delivery = self.delivery.but(serial=changes["serial"][-1])

    def follow(self, marker: Marker, offset: int) -> None:
        generation = self._generation
        assert generation is not None
        landing, former = self._landing, generation.markers[-1]
        old, new = ({column.number: column.field for column in m.table_schema.copied} for m in (former, marker))
        # A new partition changes the schema too, and must not lengthen the list for ever.
        generation.markers[-1:] = [former.but(table_schema=marker.table_schema)] if old == new else [former, marker]
        generation.last_marker = offset
        added = [column for column in marker.table_schema.copied if column.number not in old]
        self._widen(generation, [(column, pl.Series([column.missing], dtype=pl.String)) for column in added])
        self.delivery = self.delivery.but(serial=marker.serial)
        if marker.type == "end":
            landing.shown, landing.copying = generation, None

    def _widen(self, generation: Generation, texts: Sequence[tuple[Column, pl.Series]]) -> None:
        for column, values in texts:
            pattern = types.FITTING.get(types.held_as(column.type).kind)
            if pattern and column.number not in generation.widened and not values.str.contains(f"^{pattern}$").all():
                generation.widened.append(column.number)
        names = [column.name for column in generation.table_schema.copied if column.number in generation.widened]
        self.delivery = self.delivery.but(widened=names)
