"""The loader's HTTP API. A DuckDB writer locks other processes out, so the loader reads for them."""

import base64
import hmac
import json
import select
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from cdcctl.errors import CdcctlError
from cdcctl.warehouses.duckdb import database
from cdcctl.warehouses.duckdb.memory import Memory

_LINE_CHARACTERS = 1 << 18


def serve(
    port: int,
    password: str,
    connection: database.Connection,
    memory: Memory,
    folder: Path,
    pages: dict[str, Callable[[], Any]],
) -> None:
    """Answers in the background. `pages` are for GET; one that raises makes a 503."""
    expected = b"Basic " + base64.b64encode(f"cdcctl:{password}".encode())

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def log_message(self, format: str, *args: Any) -> None:
            pass

        def _allowed(self) -> bool:
            allowed = hmac.compare_digest(self.headers.get("Authorization", "").encode(), expected)
            if not allowed:
                self.send_error(HTTPStatus.UNAUTHORIZED)
            return allowed

        def do_GET(self) -> None:
            if not self._allowed():
                return None
            if self.path not in pages:
                return self.send_error(HTTPStatus.NOT_FOUND)
            try:
                self._send([json.dumps(pages[self.path]())])
            except CdcctlError as error:
                self.send_error(HTTPStatus.SERVICE_UNAVAILABLE, error.message)

        def do_POST(self) -> None:
            if self._allowed():
                sql = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
                with (
                    closing(connection.cursor()) as cursor,
                    memory.query(cursor),
                    self._while_wanted(cursor),
                    suppress(ConnectionError),
                ):
                    self._send(_answer(cursor, memory, folder, sql if self.path == "/query" else None))

        @contextmanager
        def _while_wanted(self, cursor: database.Connection) -> Iterator[None]:
            """Ctrl-C in the client ends its query here too."""
            done = threading.Event()

            def watch() -> None:
                while not done.wait(0.1):
                    memory.watch()
                    if select.select([self.connection], [], [], 0)[0] and not done.is_set():
                        cursor.interrupt()

            threading.Thread(target=watch, daemon=True).start()
            try:
                yield
            finally:
                done.set()

        def _send(self, lines: Iterable[str]) -> None:
            self.send_response(HTTPStatus.OK)
            self.send_header("Content-Type", "application/x-ndjson")
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            for line in lines:
                chunk = line.encode() + b"\n"
                self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
            self.wfile.write(b"0\r\n\r\n")

    server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()


def _answer(cursor: database.Connection, memory: Memory, folder: Path, sql: str | None) -> Iterator[str]:
    try:
        if sql is None:
            path, tables = database.export(cursor, folder)
            yield json.dumps({"path": str(path), "tables": tables})
            return
        result = database.query(cursor, sql)
        yield json.dumps({"columns": result.columns, "numeric": result.numeric})
        yield from (f'{{"rows": [{",".join(rows)}]}}' for rows in _in_lines(map(json.dumps, result.rows)))
    except CdcctlError as error:
        told = database.out_of_memory() if memory.was_ended(cursor) else error
        yield json.dumps({"error": told.message, "fix": told.fix})


def _in_lines(rows: Iterable[str]) -> Iterator[list[str]]:
    line, size = [], 0
    for row in rows:
        line.append(row)
        if (size := size + len(row)) > _LINE_CHARACTERS:
            yield line
            line, size = [], 0
    yield line
