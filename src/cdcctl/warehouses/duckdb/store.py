"""The DuckDB file, while the loader holds it."""

import logging
import re
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import duckdb
from starlette.routing import Route

from cdcctl.errors import CdcctlError
from cdcctl.tables.schema import TableRoute
from cdcctl.warehouses.duckdb import database, rewrite
from cdcctl.warehouses.duckdb.history import DuckDBHistory
from cdcctl.warehouses.duckdb.memory import Memory
from cdcctl.warehouses.duckdb.query_routes import QueryRoutes
from cdcctl.warehouses.duckdb.state_tables import StateTables
from cdcctl.warehouses.duckdb.table import DuckDBTable
from cdcctl.warehouses.duckdb_sql import staging
from cdcctl.warehouses.loading.faults import Diverged, Outage, RolledBack
from cdcctl.warehouses.loading.layouts import HistoryLayout
from cdcctl.warehouses.loading.store import Store, Stored, Update
from cdcctl.warehouses.loading.table import Target

log = logging.getLogger(__name__)
_TRIM_SECONDS = 1
_SHORTAGE_SECONDS = 30
# The machine's faults, not a table's.
_PASSING = (duckdb.IOException, duckdb.OutOfMemoryException, duckdb.FatalException, duckdb.TransactionException)
# A commit reports it as an error of the transaction.
_NO_MEMORY = "(?is).*(out of memory|failed to (allocate|pin)|could not allocate)"


class DuckDBStore(Store):
    def __init__(self, folder: Path, memory_mb: int) -> None:
        shutil.rmtree(folder / "exports", ignore_errors=True)
        self._file = folder / database.FILE_NAME
        if not self._file.exists():
            self._file.with_suffix(".duckdb.wal").unlink(missing_ok=True)
        try:
            self.database = database.open_file(folder, memory_mb, read_only=False)
        except duckdb.IOException as error:
            if found := database.holder(error):
                raise Outage(*database.in_use(*found)) from error
            raise
        log.info("Loading into %s", self._file)
        self._inode = self._file.stat().st_ino
        self._memory = Memory(self.database.cursor(), memory_mb)
        self._connection = self.database.cursor()
        staging.keep_view(self._connection)
        self._state_tables = StateTables(self._connection)
        self._short_since: float | None = None
        self._trimmed_at = time.monotonic()

    def load(self) -> Stored:
        return self._state_tables.load()

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Loading comes first: queries that hold the memory which it needs are ended, and it tries again."""
        try:
            yield
        except _PASSING as error:
            self._short_since = self._short_since or time.monotonic()
            is_lasting = time.monotonic() - self._short_since > _SHORTAGE_SECONDS
            if is_lasting or isinstance(error, duckdb.FatalException) or not re.match(_NO_MEMORY, str(error)):
                raise
            self._memory.end_queries()
            time.sleep(0.5)
            raise RolledBack from error
        except duckdb.Error as error:
            raise Diverged(str(error).splitlines()[0]) from error

    def table(self, target: Target) -> DuckDBTable:
        return DuckDBTable(self._connection, target)

    def history(self, layout: HistoryLayout) -> DuckDBHistory:
        return DuckDBHistory(self._connection, layout)

    def begin(self) -> None:
        self._connection.begin()

    def commit(self, update: Update) -> None:
        self._state_tables.write(update)
        self._connection.commit()
        self._state_tables.committed(update)
        self._short_since = None

    def roll_back(self) -> None:
        with suppress(duckdb.TransactionException):  # A commit that failed has ended it.
            self._connection.rollback()

    def purged(self) -> set[str]:
        return rewrite.purged(self.database)

    def erase(self, routes: Sequence[TableRoute], ids: Sequence[str]) -> None:
        try:
            rewrite.replace_file(self._connection, self._file.parent, ids)
        except (duckdb.Error, OSError) as error:
            raise CdcctlError(str(error)) from error

    def maintain(self) -> None:
        if not self._file.exists() or self._file.stat().st_ino != self._inode:
            raise SystemExit("The warehouse's file was removed or replaced. Starting again, from what is there.")
        if time.monotonic() - self._trimmed_at > _TRIM_SECONDS:
            self._memory.trim_cache()
            self._trimmed_at = time.monotonic()

    def routes(self) -> list[Route]:
        return QueryRoutes(self.database, self._memory, self._file.parent).routes()

    def close(self) -> None:
        self._memory.end_queries()
        self.database.close()
