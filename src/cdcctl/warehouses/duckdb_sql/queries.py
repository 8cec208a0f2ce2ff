"""Runs a user's query in DuckDB, and gives its rows as JSON's types."""

import json
from collections.abc import Callable, Iterable, Iterator
from itertools import repeat
from typing import Any

import duckdb
import pyarrow as pa
from duckdb.sqltypes import DuckDBPyType

from cdcctl.errors import CdcctlError
from cdcctl.tables.names import JOBS_SCHEMA
from cdcctl.tables.patterns import literal
from cdcctl.warehouses.base import MISSING_TABLE_FIX, Result, no_reading_query

Connection = duckdb.DuckDBPyConnection
INTEGERS = {f"{sign}{size}" for sign in ("", "u") for size in ("tinyint", "smallint", "integer", "bigint")}
_NUMBERS = {*INTEGERS, "float", "double", "decimal", "hugeint", "uhugeint"}
# Rows are copied several times on their way out, outside the memory that DuckDB keeps count of. So few go at once.
ROWS_AT_ONCE = 32
_BYTES_AT_ONCE = 4 << 20
_MOST_ROW_MB = 160


def set_search_path(cursor: Connection, prefix: str = "") -> None:
    schemas = cursor.execute("SELECT schema_name FROM duckdb_schemas() WHERE database_name = current_database()")
    present = {name for (name,) in schemas.fetchall()}
    path = ",".join(name for name in (f"{prefix}public", prefix + JOBS_SCHEMA, "main") if name in present)
    cursor.execute(f"SET search_path = {literal(path)}")


def read(cursor: Connection, sql: str, rewrite: Callable[[Connection, str], str] | None) -> duckdb.DuckDBPyRelation:
    """`rewrite` is called in the query's own transaction."""
    statements = cursor.extract_statements(sql)
    if len(statements) != 1 or statements[0].type not in (duckdb.StatementType.SELECT, duckdb.StatementType.EXPLAIN):
        raise no_reading_query()
    if cursor.execute("SELECT current_setting('search_path') = ''").fetchall()[0][0]:
        set_search_path(cursor)
    cursor.execute("BEGIN TRANSACTION READ ONLY")
    return cursor.sql(rewrite(cursor, sql) if rewrite else sql)


def query(cursor: Connection, sql: str, rewrite: Callable[[Connection, str], str] | None = None) -> Result:
    try:
        relation = read(cursor, sql, rewrite)
        picks = [_for_json(f"#{place}", type_) for place, type_ in enumerate(relation.types, 1)]
        rows = relation.project(", ".join(f"{pick} AS c{index}" for index, pick in enumerate(picks)))
        kinds = [type_.id for type_ in relation.types]
        huge = [place for place, kind in enumerate(kinds) if kind.endswith("hugeint")]
        return Result(relation.columns, [kind in _NUMBERS for kind in kinds], _fetched(rows, huge))
    except duckdb.Error as error:
        raise failed(error) from error


def out_of_memory() -> CdcctlError:
    return CdcctlError(
        "The query needs more memory than the warehouse can spare.",
        "Ask for less, raise CDCCTL_LOADER_MEMORY_MB, or run it on a file from `cdcctl export`.",
    )


def failed(error: Exception) -> CdcctlError:
    if str(error).startswith("Out of Memory"):
        return out_of_memory()
    missing = isinstance(error, duckdb.CatalogException)
    return CdcctlError(f"The query failed. {error}", MISSING_TABLE_FIX if missing else "")


def _for_json(value: str, type_: DuckDBPyType, depth: int = 0) -> str:
    """Python's own types would bend infinities and far dates, so DuckDB writes the text."""
    if type_.id == "list":
        item = f"item{depth}"
        return f"list_transform({value}, lambda {item}: {_for_json(item, type_.child, depth + 1)})"
    if type_.id == "float":
        return f"{value}::VARCHAR::DOUBLE"
    if type_.id == "blob":
        return rf"'\x' || lower(hex({value}))"
    return value if type_.id in {*INTEGERS, "boolean", "double"} else f"{value}::VARCHAR"


def bounded(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Large rows go one at a time."""
    for batch in batches:
        for part in [batch] if batch.nbytes < _BYTES_AT_ONCE else map(batch.slice, range(len(batch)), repeat(1)):
            if part.nbytes > _MOST_ROW_MB << 20:
                raise CdcctlError(f"A row of the result is larger than {_MOST_ROW_MB} MB.", "Ask for less.")
            yield part


def _fetched(rows: duckdb.DuckDBPyRelation, huge: list[int]) -> Iterator[list[Any]]:
    try:
        for part in bounded(rows.to_arrow_reader(ROWS_AT_ONCE)):
            columns = [column.to_pylist() for column in part.columns]
            for place in huge:
                columns[place] = [text and int(text) for text in columns[place]]
            # JSON has no NaN or infinity: they become text.
            yield from json.loads(json.dumps(list(zip(*columns, strict=True))), parse_constant=str)
    except (duckdb.Error, OSError) as error:  # Arrow hands DuckDB's errors on as OSError.
        raise failed(error) from error
