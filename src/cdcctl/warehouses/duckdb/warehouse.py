"""The DuckDB warehouse as commands see it: through the loader, or straight from the file while that is down."""

import base64
import itertools
import json
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import urlencode

import httpx
from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

from cdcctl.clients.http import Refused
from cdcctl.errors import CdcctlError, Unreachable, UsageError
from cdcctl.folder import files, processes
from cdcctl.folder.jobs import Output
from cdcctl.progress import Progress
from cdcctl.tables.names import JOBS_SCHEMA
from cdcctl.tables.patterns import quote
from cdcctl.tables.schema import TableSchema
from cdcctl.tables.state import TableState
from cdcctl.warehouses.base import Result
from cdcctl.warehouses.digests import Digest
from cdcctl.warehouses.loading.warehouse import LoadedWarehouse

if TYPE_CHECKING:
    import pyarrow as pa

    from cdcctl.warehouses.duckdb_sql.queries import Connection
    from cdcctl.warehouses.loading.store import Store

T = TypeVar("T")
_HELD_SECONDS = 3


def _route(path: str, moment: str | None) -> str:
    return path if moment is None else f"{path}?{urlencode({'as_of': moment})}"


def _begun(parts: Iterator[T]) -> Iterator[T]:
    return itertools.chain([next(parts)], parts)


def _patiently(seconds: float) -> Retrying:
    return Retrying(
        retry=retry_if_exception_type(_Busy), wait=wait_fixed(0.2), stop=stop_after_delay(seconds), reraise=True
    )


class DuckDB(LoadedWarehouse):
    kind = "duckdb"
    title = "DuckDB"

    @property
    def file_writer(self) -> str:
        return self.loader_service

    def prepare(self, progress: Progress) -> None:
        import duckdb

        from cdcctl.warehouses.duckdb import database

        if not (file := self._home.warehouse / database.FILE_NAME).exists():
            return
        loader = processes.find(self._home.path, self.loader_service)
        # A query that began while the loader was down may still have the file.
        for attempt in _patiently(_HELD_SECONDS):
            with attempt:
                try:
                    duckdb.connect(file).close()
                except duckdb.Error as error:
                    if (found := database.holder(error)) and not (loader and loader.pid == found[0]):
                        raise _Busy(*database.in_use(*found)) from error

    def open_store(self) -> "Store":
        from cdcctl.warehouses.duckdb.store import DuckDBStore

        return DuckDBStore(self._home.warehouse, self._home.settings.loader_memory_mb)

    def purge_at_rest(self, table_states: Sequence[TableState]) -> None:
        from cdcctl.warehouses.duckdb.database import FILE_NAME

        if (self._home.warehouse / FILE_NAME).exists():
            self._purge_without_loader(table_states)

    def query(self, sql: str, moment: str | None = None) -> Result:
        def through_loader() -> Result:
            lines = self._post(_route("/query", moment), sql)
            head = next(lines)
            return Result(
                head["columns"], head["numeric"], itertools.chain.from_iterable(line["rows"] for line in lines)
            )

        def from_file() -> Result:
            from cdcctl.warehouses.duckdb_sql import as_of, queries

            return queries.query(self._open(), sql, as_of.rewrite(moment))

        return self._either(through_loader, from_file)

    def query_arrow(self, sql: str, moment: str | None) -> Iterator["pa.Table"]:
        import pyarrow as pa

        def through_loader() -> Iterator[pa.Table]:
            for line in self._post(_route("/arrow", moment), sql):
                yield pa.ipc.open_stream(base64.b64decode(line["arrow"])).read_all()

        def from_file() -> Iterator[pa.Table]:
            from cdcctl.warehouses.duckdb_sql import arrow_results, as_of

            # A notebook lives on, and an open file would lock the loader out.
            with self._open() as connection:
                yield from arrow_results.query(connection, sql, as_of.rewrite(moment))

        return self._either(lambda: _begun(through_loader()), lambda: _begun(from_file()))

    def export(self, path: Path) -> int:
        def through_loader() -> tuple[Path, int]:
            (answer,) = self._post("/export", "")
            return Path(answer["path"]), answer["tables"]

        def from_file() -> tuple[Path, int]:
            from cdcctl.warehouses.duckdb import database

            with self._open() as connection:
                return database.export(connection, self._home.warehouse)

        made, tables = self._either(through_loader, from_file)
        # Across disks a move is a copy, which must not leave half a file under the wanted name.
        try:
            with files.replacing(path) as temporary:
                shutil.move(made, temporary)
        finally:
            made.unlink(missing_ok=True)
        return tables

    def _either(self, through_loader: Callable[[], T], from_file: Callable[[], T]) -> T:
        """Rides out the moments in which the loader has the file and does not answer yet."""
        return _patiently(30)(lambda: through_loader() if self._home.runs(self.loader_service) else from_file())

    def _post(self, path: str, body: str) -> Iterator[dict[str, Any]]:
        answered = False
        try:
            # The answer starts at once, however long the query takes, unless the loader is frozen.
            self._loader.http.get("/alive", timeout=3)
            with self._loader.http.stream("POST", path, content=body, timeout=None) as response:
                if response.status_code == httpx.codes.NOT_FOUND:
                    raise _Busy("The loader has not opened the DuckDB file.", "`cdcctl status` says why.")
                if response.is_error:
                    response.read()
                    raise Refused(self._loader.name, response)
                for line in map(json.loads, response.iter_lines()):
                    if "error" in line:
                        raise (UsageError if line.get("usage") else CdcctlError)(line["error"], line["fix"])
                    answered = True
                    yield line
        except httpx.TransportError as error:
            failure = self._loader.unreachable(error)
            raise (failure if answered else _Busy(failure.message, failure.fix)) from error

    def _open(self) -> "Connection":
        import duckdb

        from cdcctl.warehouses.duckdb import database

        if not (self._home.warehouse / database.FILE_NAME).exists():
            raise Unreachable("There is no warehouse yet.", "Run `cdcctl up`.")
        try:
            return database.open_file(self._home.warehouse, self._home.settings.loader_memory_mb, read_only=True)
        except duckdb.IOException as error:
            found = database.holder(error)
            raise _Busy(*(database.in_use(*found) if found else (f"Cannot open the warehouse. {error}", ""))) from error

    def digest(self, table: TableSchema | Output) -> Digest:
        from cdcctl.warehouses.duckdb_sql.digests import digest_of

        name = (JOBS_SCHEMA, table.name) if isinstance(table, Output) else (table.target_schema, table.target_name)
        return digest_of(table, quote(*name), {row[0]: row[1] for row in self.query(f"DESCRIBE {quote(*name)}").rows})


class _Busy(Unreachable):
    pass
