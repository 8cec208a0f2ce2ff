"""Removes values from the bytes of the file. DuckDB leaves dropped data in free blocks, so the file is written anew."""

import shutil
from collections.abc import Collection, Sequence
from pathlib import Path

from cdcctl.tables.patterns import literal, quote
from cdcctl.tables.purge import Purge
from cdcctl.tables.state import TableState
from cdcctl.warehouses.duckdb import standings
from cdcctl.warehouses.duckdb.batch_writer import BatchWriter
from cdcctl.warehouses.duckdb.database import COPY_PREFIX, FILE_NAME, Connection, open_file
from cdcctl.warehouses.duckdb.history import History, HistoryLayout

_COLUMNS = """
    SELECT column_name FROM duckdb_columns()
    WHERE database_name = current_database() AND schema_name = ? AND table_name = ?"""
_RECORD = "FROM duckdb_tables() WHERE schema_name = '_cdc' AND table_name = 'purges'"


def purged(connection: Connection) -> set[str]:
    """The ids of the purges that made this file."""
    if not connection.execute(_RECORD).fetchone():
        return set()
    return {purge for (purge,) in connection.execute("FROM _cdc.purges").fetchall()}


def purge(batches: BatchWriter, folder: Path, table_states: Sequence[TableState]) -> None:
    """Replaces the file. The connection must not be used again, nor closed: it would write the old file's log."""
    ids = []
    for table_state in table_states:
        assert table_state.purge is not None
        _drop_columns(batches.connection, table_state, table_state.purge.kept)
        topic, purge = table_state.route.topic, table_state.purge
        history = _purge_history(batches, topic, purge)
        batches.forget(topic, purge.jobs)
        if history:
            batches.keep_history(topic, history)
        standings.leave(batches.connection, topic, batches.standings.position.micros, for_good=purge.whole)
        ids.append(table_state.purge.id)
    rewritten = _rewrite(batches.connection, folder, ids)
    # First, since the new file must not meet it. Without it the old file is whole too, as of an earlier moment.
    (folder / f"{FILE_NAME}.wal").unlink(missing_ok=True)
    rewritten.replace(folder / FILE_NAME)
    shutil.rmtree(folder / f"{FILE_NAME}.tmp", ignore_errors=True)


def purge_at_rest(folder: Path, memory_mb: int, table_states: Sequence[TableState]) -> None:
    """For the file that a pipeline left behind when it moved to another warehouse."""
    if (folder / FILE_NAME).exists():
        with open_file(folder, memory_mb, read_only=False) as connection:
            purge(BatchWriter(connection, lambda _: None), folder, table_states)


def _purge_history(batches: BatchWriter, topic: str, purge: Purge) -> HistoryLayout | None:
    """Returns what is left of it."""
    if (layout := batches.history_of(topic)) is None:
        return None
    history = History(batches.connection, layout)
    if purge.whole or purge.history:
        history.drop()
        return None
    for key in purge.keys:
        history.forget(key)
    history.drop_columns([column for column in layout.present if column.name not in purge.kept])
    if purge.has_key_column:
        history.hide_keys()
    history.lose_track(batches.standings.stands_at(topic), following=False)
    return history.layout


def _drop_columns(connection: Connection, table_state: TableState, kept: Collection[str]) -> None:
    schema, name = table_state.route.target_schema, table_state.route.target_name
    present = [column for (column,) in connection.execute(_COLUMNS, [schema, name]).fetchall()]
    connection.execute(f"DROP TABLE IF EXISTS {quote(schema, f'{COPY_PREFIX}{table_state.route.id}')}")
    if set(present).isdisjoint(kept):
        connection.execute(f"DROP TABLE IF EXISTS {quote(schema, name)}")
        return
    for column in (column for column in present if column not in kept):
        connection.execute(f"ALTER TABLE {quote(schema, name)} DROP COLUMN {quote(column)}")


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
