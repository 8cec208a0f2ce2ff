"""The DuckDB file, while the loader holds it."""

import logging
import shutil
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import duckdb
from confluent_kafka import Message
from starlette.routing import Route
from tenacity import Retrying, retry_if_exception_message, retry_if_not_exception_type, stop_after_delay, wait_fixed

from cdcctl.errors import CdcctlError
from cdcctl.folder.jobs import Output
from cdcctl.tables.state import TableState
from cdcctl.topics.delivery import Delivery
from cdcctl.warehouses.duckdb import database, rewrite
from cdcctl.warehouses.duckdb.batch_writer import BatchWriter
from cdcctl.warehouses.duckdb.memory import Memory
from cdcctl.warehouses.duckdb.query_routes import QueryRoutes
from cdcctl.warehouses.loaded import Observe, SetAside, Writer

log = logging.getLogger(__name__)
_TRIM_SECONDS = 1
# A commit reports it as an error of the transaction.
_NO_MEMORY = "(?is).*(out of memory|failed to (allocate|pin)|could not allocate)"


class FileWriter(Writer):
    def __init__(self, folder: Path, memory_mb: int, set_aside: SetAside, observe: Observe) -> None:
        shutil.rmtree(folder / "exports", ignore_errors=True)
        self._file = folder / database.FILE_NAME
        if not self._file.exists():
            self._file.with_suffix(".duckdb.wal").unlink(missing_ok=True)
        # A query that began while the loader was down may still have the file.
        patiently = Retrying(
            retry=retry_if_exception_message(match="(?s).*lock"),
            wait=wait_fixed(0.2),
            stop=stop_after_delay(60),
            reraise=True,
        )
        self._connection = patiently(database.open_file, folder, memory_mb, read_only=False)
        log.info("Loading into %s", self._file)
        self._inode = self._file.stat().st_ino
        self._memory = Memory(self._connection.cursor(), memory_mb)
        self._batches = BatchWriter(self._connection.cursor(), set_aside, observe)
        self._despite_queries = Retrying(
            retry=retry_if_not_exception_type(duckdb.FatalException) & retry_if_exception_message(match=_NO_MEMORY),
            before_sleep=lambda _: self._memory.end_queries(),
            wait=wait_fixed(0.5),
            stop=stop_after_delay(30),
            reraise=True,
        )
        self._trimmed_at = time.monotonic()

    @property
    def deliveries(self) -> dict[str, Delivery]:
        return self._batches.deliveries

    def follow(self, tables: Mapping[str, str], outputs: Sequence[Output], jobs: Collection[str]) -> None:
        self._despite_queries(self._batches.follow, tables, outputs, jobs)

    def apply(self, messages: Sequence[Message], ends: Mapping[str, int]) -> None:
        self._despite_queries(self._batches.load, messages, ends)

    def rewind(self, topic: str, why: str) -> None:
        self._batches.fail(topic, why, rewind=True)

    def purged(self) -> set[str]:
        return rewrite.purged(self._connection)

    def purge(self, table_states: Sequence[TableState]) -> None:
        try:
            rewrite.purge(self._batches, self._file.parent, table_states)
        except (duckdb.Error, OSError) as error:
            raise CdcctlError(str(error)) from error

    def migrate(self) -> None:
        self._batches.migrate()

    def maintain(self) -> None:
        if not self._file.exists() or self._file.stat().st_ino != self._inode:
            raise SystemExit("The warehouse's file was removed or replaced. Starting again, from what is there.")
        if time.monotonic() - self._trimmed_at > _TRIM_SECONDS:
            self._memory.trim_cache()
            self._trimmed_at = time.monotonic()

    def routes(self) -> list[Route]:
        return QueryRoutes(self._connection, self._memory, self._file.parent).routes()

    def close(self) -> None:
        with suppress(duckdb.TransactionException):  # A query is running; the log is replayed at the next start.
            self._connection.execute("CHECKPOINT")
