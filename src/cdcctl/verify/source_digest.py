"""How to hash a table, or a job's query, in the source."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from cdcctl.folder.jobs import Output, OutputColumn
from cdcctl.source.hashing import hashed_text
from cdcctl.tables.patterns import quote
from cdcctl.tables.schema import Column, TableSchema
from cdcctl.tables.types import TEXT, ColumnType
from cdcctl.warehouses.digests import Cell, Digest, without_negative_zero
from cdcctl.warehouses.postgres_cells import cell, cell_by_value, digest, locator


def of_table(table_schema: TableSchema, *, hex_floats: bool = True, by_value: Collection[str] = ()) -> Digest:
    def spelt(column: Column) -> Cell:
        value = quote(column.name)
        if column.treatment == "hash":
            return Cell(hashed_text(value), hashed_text(value))
        if column.name in by_value:
            return cell_by_value(value, column.type)
        return cell(value, column.type, hex_floats=hex_floats)

    cells = {column.name: spelt(column) for column in table_schema.copied}
    key = [column.name for column in table_schema.key_columns]
    locate = locator(table_schema.relation(), list(map(quote, key))) if table_schema.has_plain_key else None
    if table_schema.column_grants:
        return replace(digest(table_schema.relation(), cells, key), locate=locate)
    return replace(digest(table_schema.relation("xmin"), cells, key), version="xmin::text", locate=locate)


def _in_utc(value: str, type_: ColumnType) -> str:
    """The text of a timestamptz, or of an array of them, whatever the session's time zone."""
    if type_.array:
        items = f"ARRAY(SELECT {_in_utc('item', type_.element)} FROM unnest({value}) AS item)"
        return f"CASE WHEN {value} IS NOT NULL THEN {items} END"
    return rf"regexp_replace(({value} AT TIME ZONE 'UTC')::text, '(\d)( BC)?$', '\1+00\2')"


def of_query(
    sql: str, output: Output, *, by_value: Collection[str], hex_floats: bool = True, casts: Sequence[str] = ()
) -> Digest:
    """Postgres's answer is taken as it is. Only for a query in Flink's SQL is each column cast, to Flink's type."""

    def spelt(at: int, column: OutputColumn) -> Cell:
        value, type_ = f"(c{at}::{casts[at]})" if casts else f"c{at}", column.compared_type
        if type_.kind == "timestamptz":
            value, type_ = _in_utc(value, type_), TEXT.but(array=type_.array)
        if column.name in by_value:
            return cell_by_value(value, type_)
        return cell(without_negative_zero(value, type_), type_, hex_floats=hex_floats)

    aliases = ", ".join(f"c{at}" for at in range(len(output.columns)))
    cells = {column.name: spelt(at, column) for at, column in enumerate(output.columns)}
    return digest(f"({sql}\n) AS result ({aliases})", cells, output.key)
