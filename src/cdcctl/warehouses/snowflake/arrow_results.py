"""A query's result as Arrow. The driver's own batches change their types as the values grow, so they are not used."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from snowflake.connector.constants import FIELD_ID_TO_NAME
from snowflake.connector.cursor import ResultMetadata, SnowflakeCursor

_PART_ROWS = 2048
_MOST_INT64_DIGITS = 18
_TYPES: dict[str, pa.DataType] = {
    "REAL": pa.float64(),
    "BOOLEAN": pa.bool_(),
    "BINARY": pa.binary(),
    "DATE": pa.date32(),
    "TIME": pa.time64("us"),
    "TIMESTAMP_NTZ": pa.timestamp("us"),
    "TIMESTAMP_LTZ": pa.timestamp("us", "UTC"),
    "TIMESTAMP_TZ": pa.timestamp("us", "UTC"),
}


def _array(column: ResultMetadata, values: list[Any]) -> pa.Array:
    name, digits = FIELD_ID_TO_NAME[column.type_code], column.precision or 38
    if name == "FIXED":
        is_small = not column.scale and digits <= _MOST_INT64_DIGITS
        return pa.array(values, pa.int64() if is_small else pa.decimal128(digits, column.scale or 0))
    if name in _TYPES:
        return pa.array(values, _TYPES[name])
    return pa.array([None if value is None else str(value) for value in values], pa.string())


def parts(cursor: SnowflakeCursor) -> Iterator[pa.Table]:
    """There is at least one."""
    described, is_last = cursor.description, False
    while not is_last:
        rows = cursor.fetchmany(_PART_ROWS)
        arrays = [_array(column, [row[place] for row in rows]) for place, column in enumerate(described)]
        yield pa.table(arrays, [column.name for column in described])
        is_last = not rows
