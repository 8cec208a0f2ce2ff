"""One copy of a table and the changes since, or one build of a job's result: what its statements must know."""

from typing import TYPE_CHECKING, Self

from pydantic import BaseModel

from cdcctl.folder.jobs import Output
from cdcctl.tables.names import free
from cdcctl.tables.types import ColumnType
from cdcctl.topics.markers import Marker
from cdcctl.value import Value
from cdcctl.warehouses.snowflake import types
from cdcctl.warehouses.snowflake.account import column_name
from cdcctl.warehouses.snowflake.types import Digits

if TYPE_CHECKING:
    import polars as pl

# In a job's result, the number of the column that holds its records' keys.
RECORD_KEY = 0


class TypedTable(Value):
    """A table's columns are named by their numbers, so that a rename changes nothing in it."""

    name: str
    types: dict[int, ColumnType]


class RawColumn(BaseModel):
    number: int
    source_name: str
    name: str
    source_type: ColumnType
    # After which serial the raw rows have it in which field. Rows before the first hold `missing`.
    fields: list[tuple[int, str]]
    missing: str | None = None
    # A history still needs it from the rows before this serial, so it stays until they are merged.
    dropped_at: int | None = None
    # Whether it has held a value that its type cannot.
    has_misfit: bool = False
    # Of a `numeric` that has none of its own.
    digits: Digits = Digits()
    # Whether an update has come without its value.
    is_partial: bool = False

    @property
    def type(self) -> ColumnType:
        return types.held_as(self.source_type, None if self.has_misfit else self.digits)

    @property
    def is_widened(self) -> bool:
        return self.type.kind != types.held_as(self.source_type, Digits()).kind

    def observe(self, texts: "pl.Series") -> None:
        if not self.has_misfit and (pattern := types.fitting(self.source_type)):
            self.has_misfit = not texts.str.contains(f"^{pattern}$").all()
            if self.source_type.compared_as == "numeric" and not self.has_misfit:
                self.digits |= Digits.of_texts(texts)


class Generation(BaseModel):
    # Empty once a purge has left only a typed table.
    raw: str
    # Both are 0 for a job's result, whose serials are its offsets plus one.
    number: int = 0
    oid: int = 0
    columns: list[RawColumn] = []
    key: list[int] = []
    # False while the digits of an earlier release's rows are unknown.
    is_measured: bool = True
    # Ranges of offsets that hold repeated or unreadable records.
    ignored: list[tuple[int, int]] = []
    # Whether a row has changed its key, and left a large value alone.
    has_moves: bool = False

    # The serials of its end marker, its last truncate, and the last row that was read from the source.
    ended_at: int | None = None
    truncated_at: int = 0
    copied_at: int = 0
    # Up to which serial it has landed; was shown at first; is shown by the last watermark; is merged; is audited.
    landed: int = 0
    floor: int = 0
    visible: int = 0
    merged: int = 0
    audited: int = 0
    # They hold its merged rows. There are several only from a change of its columns until the next merge.
    tables: list[TypedTable] = []

    @classmethod
    def of_table(cls, raw: str, marker: Marker) -> Self:
        schema = marker.table_schema
        generation = cls(raw=raw, number=schema.generation, oid=schema.oid, key=schema.key)
        generation.follow(marker.but(serial=0))
        return generation

    @classmethod
    def of_output(cls, raw: str, output: Output) -> Self:
        columns: list[RawColumn] = []
        for number, column in enumerate(output.columns, 1):
            name = free(column_name(column.name), (other.name for other in columns), str)
            columns.append(
                RawColumn(
                    number=number,
                    source_name=column.name,
                    name=name,
                    source_type=column.type,
                    fields=[(0, column.name)],
                )
            )
        return cls(raw=raw, columns=columns, key=[RECORD_KEY], ended_at=0)

    @property
    def id(self) -> str:
        return f"{self.raw}_{self.number}"

    @property
    def is_result(self) -> bool:
        return self.key == [RECORD_KEY]

    @property
    def present(self) -> list[RawColumn]:
        return [column for column in self.columns if column.dropped_at is None]

    @property
    def types(self) -> dict[int, ColumnType]:
        """Of the columns of its typed table."""
        hidden = {RECORD_KEY: ColumnType(kind="text")} if self.is_result else {}
        return hidden | {column.number: column.type for column in self.columns}

    def follow(self, marker: Marker) -> list[RawColumn]:
        """Takes the marker's columns, and returns those that are new."""
        known, self.columns, added = {column.number: column for column in self.columns}, [], []
        for given in marker.table_schema.copied:
            name, since = column_name(given.target), (marker.serial, given.field)
            if (column := known.pop(given.number, None)) is None:
                missing = given.missing if marker.serial else None
                column = RawColumn(
                    number=given.number, source_name="", name="", source_type=given.type, fields=[], missing=missing
                )
                added.append(column)
            column.dropped_at = None
            if not column.fields or column.fields[-1][1] != given.field:
                column.fields.append(since)
            if column.source_type != given.type:
                column.digits |= Digits.of_type(column.source_type) or Digits()
            column.source_name, column.name, column.source_type = given.name, name, given.type
            self.columns.append(column)
        for column in known.values() if self.key else ():
            column.dropped_at = column.dropped_at or marker.serial
            self.columns.append(column)
        self.landed = marker.serial
        if marker.type == "end":
            self.ended_at = marker.serial
        return added
