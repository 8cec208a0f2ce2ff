"""The DuckDB file: opening it, reading it, and exporting it."""

import json
import secrets
from collections.abc import Callable, Iterable, Iterator
from itertools import repeat
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
from duckdb.sqltypes import DuckDBPyType

from cdcctl.errors import CdcctlError
from cdcctl.tables.names import JOBS_SCHEMA
from cdcctl.tables.patterns import literal, quote
from cdcctl.warehouses.base import Result

Connection = duckdb.DuckDBPyConnection
# In 1, a `numeric` without digits was text, and char(n) kept its padding. The loader converts each table.
FORMAT = 2
FILE_NAME = "cdcctl.duckdb"
COPY_PREFIX = "_cdc_copy_"
_STAMP = "CREATE SCHEMA {0}_cdc; CREATE TABLE {0}_cdc.format AS SELECT " + f"{FORMAT} AS version"
# The histories, and what says which moment each table shows.
_ABOUT_THE_TABLES = """
    SELECT table_schema, table_name FROM information_schema.tables WHERE table_catalog = current_database()
        AND starts_with(table_schema, '_cdc') AND (table_type = 'VIEW' OR table_name = 'history_gaps')"""
INTEGERS = {f"{sign}{size}" for sign in ("", "u") for size in ("tinyint", "smallint", "integer", "bigint")}
_NUMBERS = {*INTEGERS, "float", "double", "decimal", "hugeint", "uhugeint"}
# Rows are copied several times on their way out, outside the memory that DuckDB keeps count of. So few go at once.
ROWS_AT_ONCE = 32
_BYTES_AT_ONCE = 4 << 20
_MOST_ROW_MB = 160


def open_file(folder: Path, memory_mb: int, *, read_only: bool) -> Connection:
    config: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "memory_limit": f"{memory_mb}MB",
        "python_enable_replacements": False,
        # Many small transactions: a longer log means fewer pauses to fold it into the file.
        "checkpoint_threshold": "64MB",
    }
    connection = duckdb.connect(folder / FILE_NAME, read_only=read_only, config=config)
    # Queries are other people's text: they may read the tables, and no file.
    connection.execute(
        f"SET GLOBAL TimeZone = 'UTC'; SET allowed_directories = [{literal(str(folder / 'exports'))}];"
        "SET enable_external_access = false"
    )
    if connection.execute("FROM duckdb_tables() WHERE schema_name = '_cdc' AND table_name = 'format'").fetchone():
        (found,) = connection.execute("FROM _cdc.format").fetchall()[0]
        if found > FORMAT:
            raise CdcctlError(f"The warehouse is of format {found}, newer than this cdcctl reads.", "Upgrade cdcctl.")
        if found < FORMAT and not read_only:
            connection.execute(f"UPDATE _cdc.format SET version = {FORMAT}")
    elif not read_only:
        connection.execute(
            f"BEGIN; {_STAMP.format('')}; CREATE SCHEMA {JOBS_SCHEMA};"
            "CREATE TABLE _cdc.positions (topic VARCHAR, state VARCHAR);"
            "CREATE TABLE _cdc.layouts (topic VARCHAR, layout VARCHAR); COMMIT"
        )
    return connection


def read(cursor: Connection, sql: str, rewrite: Callable[[Connection, str], str] | None) -> duckdb.DuckDBPyRelation:
    """`rewrite` is called in the query's own transaction."""
    statements = cursor.extract_statements(sql)
    if len(statements) != 1 or statements[0].type not in (duckdb.StatementType.SELECT, duckdb.StatementType.EXPLAIN):
        raise CdcctlError("A query must be one statement that only reads.", "Change the data in the source instead.")
    schemas = cursor.execute("SELECT schema_name FROM duckdb_schemas() WHERE database_name = current_database()")
    present = {name for (name,) in schemas.fetchall()}
    path = ",".join(name for name in ("public", JOBS_SCHEMA, "main") if name in present)
    cursor.execute(f"SET search_path = {literal(path)}; BEGIN TRANSACTION READ ONLY")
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
    fix = "`cdcctl table list` names the tables; one appears when its first copy is whole." if missing else ""
    return CdcctlError(f"The query failed. {error}", fix)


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


def export(cursor: Connection, folder: Path) -> tuple[Path, int]:
    """Writes the tables to a file under the warehouse's folder. Returns it, and how many."""
    alias = f"_cdc_export_{secrets.token_hex(4)}"
    path = folder / "exports" / f"{alias}.duckdb"
    path.parent.mkdir(exist_ok=True)
    try:
        cursor.execute(f"ATTACH {literal(str(path))} AS {alias} (READ_WRITE)")
        try:
            cursor.begin()
            tables = cursor.execute(
                "SELECT schema_name, table_name FROM duckdb_tables() WHERE database_name = current_database() "
                "AND schema_name <> '_cdc' AND NOT starts_with(table_name, ?)",
                [COPY_PREFIX],
            ).fetchall()
            own = cursor.execute(_ABOUT_THE_TABLES).fetchall()
            cursor.execute(_STAMP.format(f"{alias}."))
            for schema, name in tables + own:
                cursor.execute(f"CREATE SCHEMA IF NOT EXISTS {quote(alias, schema)}")
                cursor.execute(f"CREATE TABLE {quote(alias, schema, name)} AS FROM {quote('cdcctl', schema, name)}")
            cursor.commit()
        finally:
            cursor.cursor().execute(f"DETACH {alias}")
    except duckdb.Error as error:
        path.unlink(missing_ok=True)
        raise CdcctlError(f"The export failed. {error}") from error
    return path, len(tables)
