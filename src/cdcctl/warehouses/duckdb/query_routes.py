"""`query` and `export` in the loader. A DuckDB writer locks other processes out, so the loader reads for them."""

import base64
import io
import json
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import anyio
import pyarrow as pa
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from cdcctl.errors import CdcctlError, UsageError
from cdcctl.warehouses.duckdb import database
from cdcctl.warehouses.duckdb.memory import Memory
from cdcctl.warehouses.duckdb_sql import arrow_results, as_of, queries

_LINE_CHARACTERS = 1 << 18
_WATCH_SECONDS = 0.1
_Answer = Callable[[queries.Connection], Iterator[str]]


class QueryRoutes:
    def __init__(self, connection: queries.Connection, memory: Memory, folder: Path) -> None:
        self._connection = connection
        self._memory = memory
        self._folder = folder

    def routes(self) -> list[Route]:
        answers: dict[str, Callable[..., Iterator[str]]] = {
            "/query": _rows,
            "/arrow": _arrow_parts,
            "/export": partial(_exported, self._folder),
        }
        return [Route(path, partial(self._respond, answer), methods=["POST"]) for path, answer in answers.items()]

    async def _respond(self, answer: Callable[..., Iterator[str]], request: Request) -> Response:
        sql, moment, unwanted = (await request.body()).decode(), request.query_params.get("as_of"), threading.Event()
        return _WhileWanted(self._lines(partial(answer, sql, moment), unwanted), unwanted)

    def _lines(self, answer: _Answer, unwanted: threading.Event) -> Iterator[str]:
        with closing(self._connection.cursor()) as cursor, self._memory.query(cursor), self._watched(cursor, unwanted):
            try:
                for line in answer(cursor):
                    if unwanted.is_set():
                        return
                    yield f"{line}\n"
            except CdcctlError as error:
                told = queries.out_of_memory() if self._memory.was_ended(cursor) else error
                yield json.dumps({"error": told.message, "fix": told.fix, "usage": isinstance(told, UsageError)}) + "\n"

    @contextmanager
    def _watched(self, cursor: queries.Connection, unwanted: threading.Event) -> Iterator[None]:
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


def _exported(folder: Path, _sql: str, _moment: str | None, cursor: queries.Connection) -> Iterator[str]:
    path, tables = database.export(cursor, folder)
    yield json.dumps({"path": str(path), "tables": tables})


def _rows(sql: str, moment: str | None, cursor: queries.Connection) -> Iterator[str]:
    result = queries.query(cursor, sql, as_of.rewrite(moment))
    yield json.dumps({"columns": result.columns, "numeric": result.numeric})
    yield from (f'{{"rows": [{",".join(rows)}]}}' for rows in _in_lines(map(json.dumps, result.rows)))


def _arrow_parts(sql: str, moment: str | None, cursor: queries.Connection) -> Iterator[str]:
    """In lines like any other answer, since Arrow's own stream has no way to tell of an error."""
    for part in arrow_results.query(cursor, sql, as_of.rewrite(moment)):
        stream = io.BytesIO()
        with pa.ipc.new_stream(stream, part.schema) as writer:
            writer.write_table(part)
        yield f'{{"arrow": "{base64.b64encode(stream.getbuffer()).decode()}"}}'


def _in_lines(rows: Iterable[str]) -> Iterator[list[str]]:
    line, size = [], 0
    for row in rows:
        line.append(row)
        if (size := size + len(row)) > _LINE_CHARACTERS:
            yield line
            line, size = [], 0
    yield line
