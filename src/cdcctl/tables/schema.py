"""A schema is all that the connector and the readers know of a table. It travels in markers."""

import hashlib
import hmac
from collections.abc import Collection, Mapping
from typing import Any, Literal, Self

from pydantic import model_validator

from cdcctl.tables import names
from cdcctl.tables.bounds import Bounds
from cdcctl.tables.patterns import exactly, quote
from cdcctl.tables.selection import Treatment
from cdcctl.tables.source_table import SourceColumn, SourceTable
from cdcctl.tables.types import TEXT, TEXT_OIDS, BaseType, ColumnType, Wire
from cdcctl.value import Value

_COMPARED_AS = {1042: "bpchar", 1700: "numeric"}
_PLAIN_KINDS = {"bool", "int2", "int4", "int8", "decimal", "bytea", "uuid", "date", "time", "timestamp", "timestamptz"}


class Column(Value):
    number: int
    name: str
    field: str
    target: str
    type: ColumnType
    wire: Wire
    treatment: Treatment
    type_oid: int
    type_modifier: int
    sql_type: str
    base_type: BaseType | None = None
    collation: str | None
    expression: str | None
    reproducible: bool = False
    labels: dict[str, int | None] | None = None
    # Whether the user's own publication leaves it out of the stream.
    unpublished: bool = False
    # What rows older than the column hold.
    missing: str | None

    @model_validator(mode="before")
    @classmethod
    def _as_first_released(cls, fields: Any) -> Any:
        """The first markers did not say how such text compares."""
        stored = fields.get("type") if isinstance(fields, dict) else None
        if isinstance(stored, dict) and "compared_as" not in stored and fields.get("treatment") == "keep":
            compared_as = _COMPARED_AS.get(fields.get("type_oid", 0)) if stored.get("kind") == "text" else None
            return fields | {"type": stored | {"compared_as": compared_as}}
        return fields


class Part(Value):
    oid: int
    sql_name: str
    # The table's columns by number, as this relation orders them.
    order: list[int] | None = None
    bounds: Bounds = []


class RowFilter(Value):
    sql: str
    # The numbers of those that it reads.
    columns: list[int]


class TableRoute(Value):
    """Where a source name's rows go. It is chosen once and kept for good."""

    id: int
    schema_name: str
    name: str
    topic: str
    target_schema: str
    target_name: str

    @property
    def label(self) -> str:
        return exactly(self.schema_name, self.name)


class TableSchema(TableRoute):
    # Of the topic: its markers, and the records that follow them.
    format: Literal[1, 2] = 2
    version: int
    generation: int
    oid: int
    columns: list[Column]
    key: list[int]
    # Its index gives no order, so the table cannot be read by ranges.
    unordered_key: bool = False
    identity_is_key: bool = False
    parts: list[Part]
    search_path: str
    row_filter: RowFilter | None = None
    # Whether the role may read only some columns, and so may neither use LOCK nor read xmin.
    column_grants: bool = False
    # Of the dropped partitions whose rows readers keep.
    kept: list[Bounds] = []
    # Counts the times that this generation has missed changes, and was mended.
    gaps: int = 0
    # Counts the value schemas. A registry would file a return to an earlier one under its old version.
    schema_version: int = 1
    key_schema_id: int = 0
    marker_key_schema_id: int = 0
    value_schema_id: int = 0

    @property
    def copied(self) -> list[Column]:
        return [column for column in self.columns if column.treatment != "exclude"]

    @property
    def key_columns(self) -> list[Column]:
        by_number = {column.number: column for column in self.columns}
        return [by_number[number] for number in self.key]

    def without(self, gone: Collection[Column]) -> Self:
        """As the warehouse has the table once these are purged."""
        columns = [
            c.but(treatment="exclude", missing=None, labels=None, base_type=None) if c in gone else c
            for c in self.columns
        ]
        numbers = {column.number for column in gone}
        parts = [part.but(bounds=[each for each in part.bounds if each.column not in numbers]) for part in self.parts]
        kept = [[each for each in bounds if each.column not in numbers] for bounds in self.kept]
        return self.but(
            columns=columns,
            parts=parts,
            kept=kept,
            key=[] if any(column in gone for column in self.key_columns) else self.key,
        )

    def relation(self, *system_columns: str) -> str:
        """SQL for the table's rows in the source: its partitions', but not those of tables that inherit from it."""
        only = "ONLY " if [part.oid for part in self.parts] == [self.oid] else ""
        table = only + quote(self.schema_name, self.name)
        if self.row_filter is None and not self.column_grants:
            return table
        picks = ", ".join([*(quote(column.name) for column in self.copied), *system_columns])
        condition = self.row_filter.sql if self.row_filter else "true"
        return f"(SELECT {picks} FROM {table} WHERE {condition}) AS {quote(self.name)}"

    @property
    def repairable(self) -> bool:
        """Whether a row can be fetched again by the key that readers know it by."""
        return bool(self.key) and all(column.treatment == "keep" for column in self.key_columns)

    @property
    def has_plain_key(self) -> bool:
        """Whether every warehouse gives a row's key back as the very text that the topic has."""
        return self.repairable and not self.unordered_key and all(map(_is_plain, self.key_columns))

    def has_rows_like(self, other: "TableSchema") -> bool:
        """Whether rows that were written under it can be compared with the source's under the other."""
        ours, theirs = ([c.but(labels=None, missing=None) for c in each.columns] for each in (self, other))
        return ours == theirs and (self.oid, self.key, self.row_filter) == (other.oid, other.key, other.row_filter)


def _is_plain(column: Column) -> bool:
    is_text = column.type_oid in TEXT_OIDS or column.labels is not None
    return not column.type.array and (column.type.kind in _PLAIN_KINDS or is_text)


class ColumnNames(Value):
    field: str
    target: str


def name_columns(table: SourceTable, known: Mapping[str, ColumnNames]) -> dict[str, ColumnNames]:
    """Adds names for new columns. Old ones stay, even when dropped, so that no name changes its meaning."""
    named = dict(known)
    for column in table.columns:
        if column.name not in named:
            named[column.name] = ColumnNames(
                field=names.avro_name(column.name, (other.field for other in named.values())),
                target=names.warehouse_column(column.name, (other.target for other in named.values())),
            )
    return named


def keyed_hash(key: str, text: str) -> str:
    return hmac.new(key.encode(), text.encode(), hashlib.sha256).hexdigest()


def describe(
    route: TableRoute,
    table: SourceTable,
    column_names: Mapping[str, ColumnNames],
    treatments: Mapping[int, Treatment],
    *,
    version: int,
    generation: int,
    row_filter: RowFilter | None = None,
    unpublished: Collection[int] = (),
) -> TableSchema:
    def column(source: SourceColumn) -> Column:
        treatment = treatments[source.number]
        type_ = source.type if treatment == "keep" else TEXT
        missing = table.parts[0].missing.get(source.name) if table.parts and treatment == "keep" else None
        return Column(
            **source.model_dump(include=set(Column.model_fields) - {"type", "labels", "base_type"}),
            **column_names[source.name].model_dump(),
            type=type_,
            wire=type_.wire,
            treatment=treatment,
            labels=None if treatment == "exclude" else source.labels,
            base_type=source.base_type if treatment == "keep" else None,
            missing=missing,
            unpublished=source.number in unpublished,
        )

    # An extension's key type is compared by operators in the extension's schema.
    schemas = sorted({schema for source in table.key for schema in source.operator_schemas})
    numbers = {source.name: source.number for source in table.columns}
    return TableSchema(
        **route.model_dump(include=set(TableRoute.model_fields)),
        version=version,
        generation=generation,
        oid=table.oid,
        columns=[column(source) for source in table.columns],
        key=[source.number for source in table.key],
        unordered_key=any(part.unordered_key for part in table.parts),
        identity_is_key=table.identity_is_key,
        parts=[
            Part(
                oid=part.oid,
                sql_name=part.sql_name,
                order=[numbers[name] for name in part.altered_in],
                bounds=part.bounds,
            )
            for part in table.parts
        ],
        search_path=", ".join(["pg_catalog", *schemas]),
        row_filter=row_filter,
        column_grants=any(part.unreadable is not None for part in table.parts),
    )
