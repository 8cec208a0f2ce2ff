"""A query's result as Arrow, in parts of a bounded size."""

from collections.abc import Callable, Iterator

import duckdb
import pyarrow as pa
from duckdb.sqltypes import DuckDBPyType

from cdcctl.tables.patterns import quote
from cdcctl.warehouses.duckdb_sql import queries
from cdcctl.warehouses.duckdb_sql.queries import Connection

_PART_BYTES = 1 << 20
# Arrow or Parquet would bend or refuse any other, such as an interval or a time with a zone.
_KEPT = {
    *queries.INTEGERS,
    *("boolean", "float", "double", "decimal", "varchar", "blob", "date", "time"),
    *("timestamp", "timestamp_ms", "timestamp_ns", "timestamp with time zone"),
}


def _is_kept(type_: DuckDBPyType) -> bool:
    if type_.id in ("list", "struct", "map"):
        return all(_is_kept(child) for _, child in type_.children if isinstance(child, DuckDBPyType))
    return type_.id in _KEPT


def _for_arrow(value: str, type_: DuckDBPyType, depth: int = 0) -> str:
    if _is_kept(type_):
        return value
    if type_.id in ("list", "array"):
        item, (_, child) = f"item{depth}", type_.children[0]
        assert isinstance(child, DuckDBPyType)
        return f"list_transform({value}, lambda {item}: {_for_arrow(item, child, depth + 1)})"
    # Every sum of integers is a HUGEINT.
    return f"{value}::DECIMAL(38, 0)" if type_.id == "hugeint" else f"{value}::VARCHAR"


def query(cursor: Connection, sql: str, rewrite: Callable[[Connection, str], str] | None) -> Iterator[pa.Table]:
    """There is at least one part."""
    try:
        relation = queries.read(cursor, sql, rewrite)
        picks = (
            f"{_for_arrow(f'#{place}', type_)} AS {quote(str(place))}" for place, type_ in enumerate(relation.types, 1)
        )
        reader = relation.project(", ".join(picks)).to_arrow_reader(queries.ROWS_AT_ONCE)
        schema, part, size = reader.schema, list[pa.RecordBatch](), 0
        for batch in queries.bounded(reader):
            if size > _PART_BYTES:
                yield pa.Table.from_batches(part, schema).combine_chunks().rename_columns(relation.columns)
                part, size = [], 0
            part.append(batch)
            size += batch.nbytes
        yield pa.Table.from_batches(part, schema).combine_chunks().rename_columns(relation.columns)
    except (duckdb.Error, OSError) as error:  # Arrow hands DuckDB's errors on as OSError.
        raise queries.failed(error) from error
