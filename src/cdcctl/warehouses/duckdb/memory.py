"""Shares the loader's memory between loading, queries and DuckDB's cache. Loading comes first."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import duckdb
import psutil

from cdcctl.warehouses.duckdb_sql.queries import Connection

_CACHE_SHARE = 0.4
_QUERY_SHARE = 0.5
# Beside what DuckDB keeps count of, the process holds a batch of records, and its libraries.
_OWN_MB = 768


class Memory:
    def __init__(self, connection: Connection, memory_mb: int) -> None:
        self._connection = connection
        self._memory_mb = memory_mb
        self._lock = threading.Lock()
        self._queries: set[Connection] = set()
        self._ended: set[Connection] = set()

    @contextmanager
    def query(self, cursor: Connection) -> Iterator[None]:
        """Its sorts and joins spill to disk past their share. If it takes more all the same, it is ended."""
        cursor.execute(f"SET operator_memory_limit = '{int(_QUERY_SHARE * self._memory_mb)}MB'")
        with self._lock:
            self._queries.add(cursor)
        try:
            yield
        finally:
            with self._lock:
                self._queries.discard(cursor)
                self._ended.discard(cursor)

    def was_ended(self, cursor: Connection) -> bool:
        return cursor in self._ended

    def end_queries(self) -> None:
        with self._lock:
            self._ended |= self._queries
            for cursor in self._queries:
                cursor.interrupt()

    def watch(self) -> None:
        """Call it while a query runs: DuckDB does not count all that one takes."""
        if psutil.Process().memory_info().rss >> 20 > 2 * self._memory_mb + _OWN_MB:
            self.end_queries()

    def trim_cache(self) -> None:
        """Left alone, the cache grows with the tables. Lowering the limit would fail a query that ran then."""
        with self._lock:
            if not self._queries:
                with suppress(duckdb.OutOfMemoryException):  # More than that cannot be let go of now.
                    self._connection.execute(f"SET memory_limit = '{int(_CACHE_SHARE * self._memory_mb)}MB'")
                self._connection.execute(f"SET memory_limit = '{self._memory_mb}MB'")
