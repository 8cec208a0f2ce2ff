"""Serves the metrics in Prometheus's text format. With thousands of tables, most series are as they were."""

import ipaddress
import socket
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Metric, generate_latest
from prometheus_client.registry import Collector

from cdcctl.monitoring.metrics import Family


@dataclass
class _Single(Collector):
    metric: Metric

    def collect(self) -> list[Metric]:
        return [self.metric]


class Exposition:
    def __init__(self) -> None:
        self._written: dict[str, tuple[Family, bytes]] = {}

    def text(self, families: Iterable[Family]) -> bytes:
        return b"".join(map(self._text, families))

    def _text(self, family: Family) -> bytes:
        known = self._written.get(family.name)
        if known is None or known[0] != family:
            known = self._written[family.name] = family, generate_latest(_Single(family.metric()))
        return known[1]


def serve(address: str, port: int, read: Callable[[], bytes]) -> None:
    """Answers in the background."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            text = read()
            with suppress(ConnectionError):  # The scrape has timed out.
                self.send_response_only(HTTPStatus.OK)
                self.send_header("Content-Type", CONTENT_TYPE_PLAIN_0_0_4)
                self.send_header("Content-Length", str(len(text)))
                self.end_headers()
                self.wfile.write(text)

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ipaddress.ip_address(address).version == 6 else socket.AF_INET

    threading.Thread(target=Server((address, port), Handler).serve_forever, daemon=True).start()
