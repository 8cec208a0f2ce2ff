"""Reads in Kafka what the sink has put in Snowflake, to learn what the views must do without waking a warehouse."""

from collections.abc import Sequence

import polars as pl
from confluent_kafka import Message

from cdcctl.folder.jobs import Output
from cdcctl.tables.schema import TableSchema
from cdcctl.topics import results
from cdcctl.topics.counting import counted, tally
from cdcctl.topics.markers import Marker
from cdcctl.topics.reader import TableReader, TableWriter, offset_of
from cdcctl.warehouses.snowflake.generations import Generation
from cdcctl.warehouses.snowflake.landings import Landing


def read(landing: Landing, messages: Sequence[Message]) -> list[tuple[Message, str]]:
    """Brings the landing past these records. Returns those that are unreadable, and that the sink let through."""
    landed = [message for message in messages if offset_of(message) not in landing.set_aside]
    if landing.output and landing.written:
        unreadable = _read_output(landing.written, landing.output, landed)
    else:
        writer = _LandingWriter(landing)
        TableReader(writer).read(landed)
        unreadable = writer.unreadable
    if messages:
        following = offset_of(messages[-1]) + 1
        landing.delivery = landing.delivery.but(position=following, past_last_record=following)
        landing.set_aside = [later for later in landing.set_aside if later >= following]
    return unreadable


def _ignore(ranges: list[tuple[int, int]], offsets: Sequence[int]) -> None:
    for place in sorted(offsets):
        first = ranges.pop()[0] if ranges and ranges[-1][1] == place - 1 else place
        ranges.append((first, place))


def _read_output(generation: Generation, output: Output, messages: Sequence[Message]) -> list[tuple[Message, str]]:
    unreadable, rows = [], []
    for message in messages:
        try:
            rows.append(results.read(output, message)[0])
        except results.Unreadable as why:
            unreadable.append((message, str(why)))
    for at, column in enumerate(generation.columns):
        if column.source_type.wire == "string":
            column.observe(pl.Series([row[at] for row in rows], dtype=pl.String))
    _ignore(generation.ignored, [offset_of(message) for message, _ in unreadable])
    return unreadable


class _LandingWriter(TableWriter):
    """The rows are in the raw table already. This notes what the statements must know of them."""

    def __init__(self, landing: Landing) -> None:
        self._landing = landing
        self.delivery = landing.delivery
        self.unreadable: list[tuple[Message, str]] = []

    def _reach(self, **changes: object) -> None:
        self.delivery = self._landing.delivery = self.delivery.but(**changes)
        if generation := self._landing.written:
            generation.landed = self.delivery.serial

    @property
    def table_schema(self) -> TableSchema | None:
        return self._landing.table_schema if self._landing.written else None

    def begin(self, marker: Marker, offset: int) -> None:
        landing = self._landing
        landing.copying, landing.table_schema = Generation.of_table(landing.raw, marker), marker.table_schema
        self._reach(generation=marker.table_schema.generation, serial=marker.serial, fault=None, halt=None)

    def skip(self, offsets: list[int]) -> None:
        if generation := self._landing.written:
            _ignore(generation.ignored, offsets)

    def set_aside(self, message: Message, why: str) -> None:
        self.unreadable.append((message, why))

    def break_off(self, offset: int) -> None:
        self._reach(fault="records did not reach Snowflake")

    def apply(self, changes: pl.DataFrame) -> None:
        landing, generation = self._landing, self._landing.written
        assert generation is not None
        landing.traffic = counted(landing.traffic, tally(changes))
        # During a copy, a row may be deleted that was never written.
        for image in ("before", "after"):
            rows = changes[image].drop_nulls().struct.unnest()
            for column, values in zip(generation.present, rows.iter_columns(), strict=True):
                column.observe(values)
        if "unchanged" in changes.columns:
            partial = changes.drop_nulls("unchanged")
            numbers = {number for listed in partial["unchanged"].unique() for number in listed.split()}
            for column in generation.columns:
                column.is_partial |= str(column.number) in numbers and column.number not in generation.key
            generation.has_moves |= (partial["op"] == "c").any()
        last = dict(changes.group_by("op").agg(pl.col("serial").max()).iter_rows())
        generation.truncated_at = last.get("t", generation.truncated_at)
        generation.copied_at = last.get("r", generation.copied_at)
        # A row that was read from the source is no version that the stream has shown.
        if "r" in last and generation is landing.shown and landing.history:
            landing.history.lose_track(landing.stood_at, following=True)
        self._reach(serial=changes["serial"][-1])

    def follow(self, marker: Marker, offset: int) -> None:
        generation = self._landing.written
        assert generation is not None
        for column in generation.follow(marker):
            column.observe(pl.Series([column.missing], dtype=pl.String))
        landing = self._landing
        if landing.history and landing.table_schema and landing.table_schema.gaps != marker.table_schema.gaps:
            landing.history.lose_track(landing.stood_at, following=True)
            generation.copied_at = marker.serial
        landing.table_schema = marker.table_schema
        self._reach(serial=marker.serial)
