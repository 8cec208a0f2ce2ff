"""Serves the page, its chart library, its data and Flink's page, on loopback. Nothing here changes the pipeline.

The token is in the path. A cookie would be sent to every port of this machine, other users' included.
"""

import math
import socket
import threading
import time
import zipfile
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from cdcctl.clients.http import HttpService
from cdcctl.dashboard.document import document
from cdcctl.dashboard.flink_proxy import FlinkProxy
from cdcctl.errors import CdcctlError
from cdcctl.json_text import to_json
from cdcctl.monitoring.snapshot import Snapshot

_CHART_FILES = {"uPlot.iife.min.js": "text/javascript", "uPlot.min.css": "text/css"}
_HEADERS = [
    # Our page's own policy is in its HTML, since Flink's could not work under it.
    ("Content-Security-Policy", "frame-ancestors 'none'; form-action 'none'"),
    ("Referrer-Policy", "no-referrer"),
    ("X-Content-Type-Options", "nosniff"),
    ("Cache-Control", "no-store"),
]
_SHARED_SECONDS, _PATIENCE_SECONDS, _OLDEST_SECONDS = 1, 2, 10


def listen(port: int | None) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port or 0))
    except OSError as error:
        raise CdcctlError(
            f"Cannot listen on port {port}: {(error.strerror or '').partition(' (')[0]}.",
            "Give another --port, or none.",
        ) from error


class _Data:
    """However many tabs are open, the pipeline is measured once a second at most.

    A frozen service makes that slow, and the page must not take this server for lost. So no answer waits long for it.
    """

    def __init__(self, snapshot: Callable[[], Snapshot]) -> None:
        self._snapshot = snapshot
        self._lock = threading.Lock()
        self._measuring: threading.Thread | None = None
        self._text, self._measured_at = "", -math.inf

    def _measure(self) -> None:
        try:
            text = to_json(document(self._snapshot()))
        except (CdcctlError, OSError) as error:
            text = _error(str(error), error.fix if isinstance(error, CdcctlError) else "Run `cdcctl status`.")
        self._text, self._measured_at = text, time.monotonic()

    def respond(self, _request: Request) -> Response:
        with self._lock:
            is_due = time.monotonic() - self._measured_at > _SHARED_SECONDS
            if self._measuring is None or (is_due and not self._measuring.is_alive()):
                self._measuring = threading.Thread(target=self._measure, daemon=True)
                self._measuring.start()
        self._measuring.join(_PATIENCE_SECONDS)
        is_recent = time.monotonic() - self._measured_at < _OLDEST_SECONDS
        text = self._text if is_recent else _error("The pipeline is slow to answer.", "This page goes on asking.")
        return Response(text, media_type="application/json")


def _error(message: str, fix: str) -> str:
    return to_json({"error": {"message": message, "fix": fix}})


def _chart_routes(charts: Path) -> list[Route]:
    (jar,) = charts.glob("*.jar")
    with zipfile.ZipFile(jar) as archive:
        files = {Path(name).name: archive.read(name) for name in archive.namelist() if Path(name).name in _CHART_FILES}
    return [
        Route(f"/{name}", Response(files[name], media_type=kind), methods=["GET"])
        for name, kind in _CHART_FILES.items()
    ]


def _refuse(_request: Request) -> Response:
    return PlainTextResponse("Open the whole address that cdcctl printed, with its token.", HTTPStatus.FORBIDDEN)


def serve(
    listener: socket.socket, token: str, snapshot: Callable[[], Snapshot], charts: Path, flink: HttpService
) -> None:
    page = StaticFiles(directory=Path(__file__).with_name("page"), html=True)
    routes = [
        Route("/data.json", _Data(snapshot).respond),
        Route("/flink/{path:path}", FlinkProxy(flink).respond),
        *_chart_routes(charts),
        Mount("/", page),
    ]
    application = Starlette(
        routes=[Mount(f"/{token}", routes=routes), Route("/{path:path}", _refuse)],
        # Another site can point its own name at 127.0.0.1, and so get past the browser's rule of origins.
        middleware=[Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])],
    )
    config = uvicorn.Config(
        application, headers=_HEADERS, log_level="error", lifespan="off", ws="none", proxy_headers=False, workers=1
    )
    uvicorn.Server(config).run([listener])
