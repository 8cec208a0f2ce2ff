"""The DuckDB file, while the loader holds it."""

import logging
import math
import re
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import duckdb
from confluent_kafka import Message
from starlette.routing import Route
from tenacity import Retrying, retry_if_exception_message, stop_after_delay, wait_fixed

from cdcctl.errors import CdcctlError
from cdcctl.tables.state import TableState
from cdcctl.topics.commits import CommitPosition, Limit, State
from cdcctl.topics.delivery import Delivery
from cdcctl.warehouses.duckdb import database, rewrite
from cdcctl.warehouses.duckdb.batch_writer import PASSING, BatchWriter
from cdcctl.warehouses.duckdb.memory import Memory
from cdcctl.warehouses.duckdb.query_routes import QueryRoutes
from cdcctl.warehouses.loaded import Observe, RolledBack, SetAside, Sources, Writer

log = logging.getLogger(__name__)
_TRIM_SECONDS = 1
_SHORTAGE_SECONDS = 30
_EXPIRY_SECONDS = 3600
# A commit reports it as an error of the transaction.
_NO_MEMORY = "(?is).*(out of memory|failed to (allocate|pin)|could not allocate)"


class FileWriter(Writer):
    def __init__(
        self, folder: Path, memory_mb: int, history_days: float, set_aside: SetAside, observe: Observe
    ) -> None:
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
        self._history_days = history_days
        self._expired_at = -math.inf
        self._short_since: float | None = None
        self._trimmed_at = time.monotonic()

    @property
    def deliveries(self) -> dict[str, Delivery]:
        return self._batches.deliveries

    @property
    def commit_position(self) -> CommitPosition:
        return self._batches.standings.position

    @property
    def is_amid(self) -> bool:
        return self._batches.is_amid

    @contextmanager
    def _despite_queries(self) -> Iterator[None]:
        """Loading comes first: queries that hold the memory which it needs are ended, and it tries again."""
        try:
            yield
        except PASSING as error:
            self._short_since = self._short_since or time.monotonic()
            is_lasting = time.monotonic() - self._short_since > _SHORTAGE_SECONDS
            if is_lasting or isinstance(error, duckdb.FatalException) or not re.match(_NO_MEMORY, str(error)):
                raise
            self._memory.end_queries()
            time.sleep(0.5)
            raise RolledBack from error

    def follow(self, sources: Sources) -> None:
        with self._despite_queries():
            self._batches.follow(sources)

    def apply(self, topic: str, messages: Sequence[Message], limit: Limit, times: Mapping[int, int]) -> int:
        with self._despite_queries():
            return self._batches.apply(topic, messages, limit, times)

    def reached(self, topic: str) -> Delivery:
        return self._batches.writers[topic].delivery

    def commit(self, position: CommitPosition, states: Mapping[str, State]) -> None:
        with self._despite_queries():
            self._batches.commit(position, states)
        self._short_since = None

    def passed(self, ends: Mapping[str, int]) -> None:
        self._batches.passed(ends)

    def restart_commits(self) -> None:
        self._batches.roll_back()
        self._batches.restart_commits()

    def rewind(self, topic: str, why: str) -> None:
        self._batches.roll_back()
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
        if self._history_days and time.monotonic() - self._expired_at > min(
            _EXPIRY_SECONDS, self._history_days * 86400
        ):
            self._expired_at = time.monotonic()
            with self._despite_queries():
                self._batches.expire_history(self.commit_position.micros - int(self._history_days * 86400e6))

    def routes(self) -> list[Route]:
        return QueryRoutes(self._connection, self._memory, self._file.parent).routes()

    def close(self) -> None:
        self._batches.roll_back()
        with suppress(duckdb.TransactionException):  # A query is running; the log is replayed at the next start.
            self._connection.execute("CHECKPOINT")
