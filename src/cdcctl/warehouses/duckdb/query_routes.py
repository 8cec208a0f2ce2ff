"""`query` and `export` in the loader. A DuckDB writer locks other processes out, so the loader reads for them."""

import json
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import anyio
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from cdcctl.errors import CdcctlError, UsageError
from cdcctl.warehouses.duckdb import as_of, database
from cdcctl.warehouses.duckdb.memory import Memory

_LINE_CHARACTERS = 1 << 18
_WATCH_SECONDS = 0.1


class QueryRoutes:
    def __init__(self, connection: database.Connection, memory: Memory, folder: Path) -> None:
        self._connection = connection
        self._memory = memory
        self._folder = folder

    def routes(self) -> list[Route]:
        return [Route(path, self._respond, methods=["POST"]) for path in ("/query", "/export")]

    async def _respond(self, request: Request) -> Response:
        sql, unwanted = (await request.body()).decode() if request.url.path == "/query" else None, threading.Event()
        return _WhileWanted(self._lines(sql, request.query_params.get("as_of"), unwanted), unwanted)

    def _lines(self, sql: str | None, moment: str | None, unwanted: threading.Event) -> Iterator[str]:
        with closing(self._connection.cursor()) as cursor, self._memory.query(cursor), self._watched(cursor, unwanted):
            for line in _answer(cursor, self._memory, self._folder, sql, moment):
                if unwanted.is_set():
                    return
                yield f"{line}\n"

    @contextmanager
    def _watched(self, cursor: database.Connection, unwanted: threading.Event) -> Iterator[None]:
        done = threading.Event()

        def watch() -> None:
            while not done.wait(_WATCH_SECONDS):
                self._memory.watch()
                if unwanted.is_set() and not done.is_set():
                    cursor.interrupt()

        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            done.set()


class _WhileWanted(StreamingResponse):
    """Tells when the client has gone, as by Ctrl-C, even while the next line is still being worked out."""

    def __init__(self, lines: Iterator[str], unwanted: threading.Event) -> None:
        super().__init__(lines, media_type="application/x-ndjson")
        self._unwanted = unwanted

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def listen() -> None:
            await self.listen_for_disconnect(receive)
            self._unwanted.set()

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(listen)
            await self.stream_response(send)
            tasks.cancel_scope.cancel()


def _answer(
    cursor: database.Connection, memory: Memory, folder: Path, sql: str | None, moment: str | None
) -> Iterator[str]:
    try:
        if sql is None:
            path, tables = database.export(cursor, folder)
            yield json.dumps({"path": str(path), "tables": tables})
            return
        result = as_of.query(cursor, sql, moment)
        yield json.dumps({"columns": result.columns, "numeric": result.numeric})
        yield from (f'{{"rows": [{",".join(rows)}]}}' for rows in _in_lines(map(json.dumps, result.rows)))
    except CdcctlError as error:
        told = database.out_of_memory() if memory.was_ended(cursor) else error
        yield json.dumps({"error": told.message, "fix": told.fix, "usage": isinstance(told, UsageError)})


def _in_lines(rows: Iterable[str]) -> Iterator[list[str]]:
    line, size = [], 0
    for row in rows:
        line.append(row)
        if (size := size + len(row)) > _LINE_CHARACTERS:
            yield line
            line, size = [], 0
    yield line
