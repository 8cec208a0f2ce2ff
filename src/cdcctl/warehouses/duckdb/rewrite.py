"""Removes values from the bytes of the file. DuckDB leaves dropped data in free blocks, so the file is written anew."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from cdcctl.tables.patterns import literal
from cdcctl.warehouses.duckdb.database import FILE_NAME
from cdcctl.warehouses.duckdb_sql.queries import Connection

_RECORD = "FROM duckdb_tables() WHERE schema_name = '_cdc' AND table_name = 'purges'"


def purged(connection: Connection) -> set[str]:
    """The ids of the purges that made this file."""
    if not connection.execute(_RECORD).fetchone():
        return set()
    return {purge for (purge,) in connection.execute("FROM _cdc.purges").fetchall()}


def replace_file(connection: Connection, folder: Path, ids: Sequence[str]) -> None:
    """The connection must write nothing more: it would write the old file's log."""
    rewritten = _rewrite(connection, folder, ids)
    # First, since the new file must not meet it. Without it the old file is whole too, as of an earlier moment.
    (folder / f"{FILE_NAME}.wal").unlink(missing_ok=True)
    rewritten.replace(folder / FILE_NAME)
    shutil.rmtree(folder / f"{FILE_NAME}.tmp", ignore_errors=True)


def _rewrite(connection: Connection, folder: Path, ids: Sequence[str]) -> Path:
    path = folder / "exports" / "_cdc_rewritten.duckdb"
    path.parent.mkdir(exist_ok=True)
    connection.execute(f"ATTACH {literal(str(path))} AS _cdc_rewritten (READ_WRITE)")
    try:
        connection.execute("COPY FROM DATABASE cdcctl TO _cdc_rewritten")
        connection.execute("CREATE OR REPLACE TABLE _cdc_rewritten._cdc.purges AS SELECT unnest(?) AS id", [ids])
        connection.execute("CHECKPOINT _cdc_rewritten")
    except BaseException:
        for file in path.parent.glob(f"{path.name}*"):
            file.unlink()
        raise
    finally:
        connection.execute("DETACH DATABASE IF EXISTS _cdc_rewritten")
    return path
