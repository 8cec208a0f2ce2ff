"""Iceberg's type for each column. It is one that Spark, Trino, Snowflake, DuckDB and PyIceberg can all read."""

from collections.abc import Sequence

from pyiceberg import types as iceberg
from pyiceberg.schema import Schema

from cdcctl.tables.types import ColumnType, Kind
from cdcctl.warehouses.duckdb_sql import types
from cdcctl.warehouses.iceberg.records import Field

# Iceberg has none of these, or Spark cannot read it.
_AS_TEXT = ("json", "time", "timetz", "interval")
_DATED = ("date", "timestamp", "timestamptz")
_PRIMITIVES: dict[Kind, iceberg.PrimitiveType] = {
    "bool": iceberg.BooleanType(),
    "int2": iceberg.IntegerType(),
    "int4": iceberg.IntegerType(),
    "int8": iceberg.LongType(),
    "float4": iceberg.FloatType(),
    "float8": iceberg.DoubleType(),
    "text": iceberg.StringType(),
    "bytea": iceberg.BinaryType(),
    "uuid": iceberg.UUIDType(),
    "date": iceberg.DateType(),
    "timestamp": iceberg.TimestampType(),
    "timestamptz": iceberg.TimestamptzType(),
}


def held_as(type_: ColumnType) -> ColumnType:
    is_text = type_.kind in _AS_TEXT or (type_.kind == "uuid" and type_.array)
    return ColumnType(kind="text", array=type_.array) if is_text else type_


def is_within_calendar(text: str, type_: ColumnType) -> str:
    """Many readers fail on a year outside 1 to 9999."""
    return f"NOT coalesce(regexp_matches({text}, 'inf|BC|[0-9]{{5}}-'), false)" if type_.kind in _DATED else "true"


def fits(text: str, type_: ColumnType) -> str | None:
    check = types.fits(text, type_)
    return check and f"({check}) AND {is_within_calendar(text, type_)}"


def iceberg_type(type_: ColumnType, element_id: int = 0) -> iceberg.IcebergType:
    if type_.array:
        return iceberg.ListType(element_id, iceberg_type(type_.element), element_required=False)
    return iceberg.DecimalType(type_.precision, type_.scale) if type_.kind == "decimal" else _PRIMITIVES[type_.kind]


def can_promote(old: ColumnType, new: ColumnType) -> bool:
    """Whether the field can take the new type while its files stay."""
    if old.kind == new.kind == "decimal":
        return (old.array, old.scale) == (new.array, new.scale) and old.precision <= new.precision
    return iceberg_type(old) == iceberg_type(new)


def schema_of(fields: Sequence[Field], schema_id: int = 0) -> Schema:
    nested = (iceberg.NestedField(f.id, f.name, iceberg_type(f.type, f.element_id), required=False) for f in fields)
    return Schema(*nested, schema_id=schema_id)
