"""Long reads of the source that give way: behind a waiting ALTER TABLE, the application's queries queue up."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_fixed

from cdcctl.clients.postgres import Connection, value
from cdcctl.errors import Unhealthy

_LOOK_SECONDS = 0.2
_CANCEL_IF_AWAITED = """
    SELECT pg_cancel_backend(%(pid)s) WHERE EXISTS (
        SELECT FROM pg_locks WHERE CASE WHEN NOT granted THEN %(pid)s = ANY (pg_blocking_pids(pid)) END)"""


class GaveWay(Unhealthy):
    def __init__(self) -> None:
        super().__init__(
            "A read of the source was cancelled again and again, to give way to sessions that waited for its locks.",
            "Run it again when the migrations are done.",
        )


class PoliteReader:
    """`observer` is a second connection, of the same role."""

    def __init__(self, connection: Connection, observer: Connection) -> None:
        self._connection = connection
        self._observer = observer
        self._pid = value(connection, "SELECT pg_backend_pid()")

    @retry(retry=retry_if_exception_type(GaveWay), wait=wait_fixed(0.5), stop=stop_after_attempt(10), reraise=True)
    def rows(self, sql: str) -> Iterator[tuple[Any, ...]]:
        try:
            with self._watched():
                return iter(self._connection.execute(sql))
        except psycopg.errors.QueryCanceled as error:
            raise GaveWay from error

    @contextmanager
    def _watched(self) -> Iterator[None]:
        done = threading.Event()

        def watch() -> None:
            with suppress(psycopg.OperationalError):  # The read meets the same outage, and tells of it.
                while not done.wait(_LOOK_SECONDS):
                    self._observer.execute(_CANCEL_IF_AWAITED, {"pid": self._pid})

        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            done.set()
