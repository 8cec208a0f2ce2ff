"""Hands rows on as Arrow, or in a DuckDB file. DuckDB gives them their types, and spills to disk what is large."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from cdcctl.tables import names
from cdcctl.tables.patterns import quote
from cdcctl.warehouses.duckdb_sql import arrow_results, exports
from cdcctl.warehouses.duckdb_sql.queries import Connection as DuckDB
from cdcctl.warehouses.loading.table import COPY_PREFIX
from cdcctl.warehouses.postgres import queries
from cdcctl.warehouses.postgres.logins import Logins
from cdcctl.warehouses.postgres.queries import Rewrite, Texts

_PART_CHARACTERS = 8 << 20
_TABLES = """
    SELECT nspname::text, relname::text FROM {relations} JOIN pg_catalog.pg_class c ON c.oid = relation
    JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace WHERE NOT starts_with(relname, %s) ORDER BY c.oid"""


def _parts(found: Texts) -> Iterator[pa.Table]:
    rows, size = list[tuple[str | None, ...]](), 0

    def part() -> pa.Table:
        columns = [pa.array(column, pa.large_string()) for column in zip(*rows, strict=True)]
        return pa.table(columns, names=[f"c{place}" for place in range(len(columns))])

    for row in found.rows:
        rows.append(row)
        if (size := size + 64 * len(row) + sum(map(len, filter(None, row)))) > _PART_CHARACTERS:
            yield part()
            rows, size = [], 0
    if rows:
        yield part()


def _typed(duckdb: DuckDB, found: Texts) -> str:
    """A query for the rows in DuckDB, which tells no two names apart by their case."""
    columns: list[str] = []
    for name in found.columns:
        columns.append(names.free(name, columns, str.lower))
    return exports.select(exports.typed(duckdb, found.types, _parts(found)), columns)


def as_arrow(logins: Logins, sql: str, rewrite: Rewrite, scratch: Path, memory_mb: int) -> Iterator[pa.Table]:
    with (
        tempfile.TemporaryDirectory(dir=scratch) as folder,
        exports.connect(Path(folder) / "result", memory_mb) as duckdb,
    ):
        with queries.reading(logins) as connection:
            found = queries.texts(connection, rewrite(connection, sql) if rewrite else sql)
            typed = _typed(duckdb, found)
        yield from (part.rename_columns(found.columns) for part in arrow_results.query(duckdb, typed, None))


def export(logins: Logins, path: Path, memory_mb: int) -> int:
    own = logins.names.own_schema
    with queries.reading(logins) as connection, exports.new_file(path, memory_mb) as duckdb:
        tables = connection.execute(_TABLES.format(relations=logins.names.own("relations")), [COPY_PREFIX]).fetchall()
        written: list[str] = []
        for schema, name in [*tables, (own, "tables"), (own, "history_gaps")]:
            typed = _typed(duckdb, queries.texts(connection, f"TABLE {quote(schema, name)}"))
            written.append(names.free(f"{schema}\0{name}", written, str.lower))
            duckdb.execute(f"CREATE SCHEMA IF NOT EXISTS {quote(schema)}")
            duckdb.execute(f"CREATE TABLE {quote(*written[-1].split(chr(0)))} AS {typed}")
    return sum(not schema.startswith(own) for schema, _ in tables)
