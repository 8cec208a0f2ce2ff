"""The DuckDB file: opening it, and exporting it."""

import re
import secrets
from pathlib import Path
from typing import Any

import duckdb

from cdcctl.errors import CdcctlError
from cdcctl.tables.names import JOBS_SCHEMA
from cdcctl.tables.patterns import literal, quote
from cdcctl.warehouses.duckdb_sql.exports import stamp
from cdcctl.warehouses.duckdb_sql.queries import Connection
from cdcctl.warehouses.loading.layouts import FORMAT
from cdcctl.warehouses.loading.table import COPY_PREFIX

FILE_NAME = "cdcctl.duckdb"
# The histories, and what says which moment each table shows.
_ABOUT_THE_TABLES = """
    SELECT table_schema, table_name FROM information_schema.tables WHERE table_catalog = current_database()
        AND starts_with(table_schema, '_cdc') AND (table_type = 'VIEW' OR table_name = 'history_gaps')"""


def holder(error: duckdb.Error) -> tuple[int, str] | None:
    """The pid and the program that have the file, if that is why it cannot be opened."""
    found = re.search(r"lock is held in (.*?) ?\(PID (\d+)\)|lock is held in PID (\d+)", str(error))
    return (int(found[2] or found[3]), found[1] or "A program") if found else None


def in_use(pid: int, program: str) -> tuple[str, str]:
    """A message, and its fix."""
    return f"{program} (pid {pid}) has the DuckDB file open.", "Close it. Read with `cdcctl query` or `export` instead."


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
            f"BEGIN; {stamp()}; CREATE SCHEMA {JOBS_SCHEMA};"
            "CREATE TABLE _cdc.positions (topic VARCHAR, state VARCHAR);"
            "CREATE TABLE _cdc.layouts (topic VARCHAR, layout VARCHAR); COMMIT"
        )
    return connection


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
            cursor.execute(stamp(f"{alias}."))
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
