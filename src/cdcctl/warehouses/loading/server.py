"""The loader's HTTP API, behind its password."""

import base64
import hmac
import socket
import threading
from collections.abc import Callable, Mapping
from http import HTTPStatus

import uvicorn
from pydantic_core import to_json
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Mount, Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from cdcctl.errors import CdcctlError
from cdcctl.folder.logins import Login

_IDLE_CONNECTION_SECONDS = 3600


def _behind(login: Login, application: ASGIApp) -> ASGIApp:
    expected = b"Basic " + base64.b64encode(login.user_info.encode())

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        is_known = hmac.compare_digest(dict(scope["headers"]).get(b"authorization", b""), expected)
        await (application if is_known else Response(status_code=HTTPStatus.UNAUTHORIZED))(scope, receive, send)

    return guarded


def _page(path: str, read: Callable[[], object]) -> Route:
    async def respond(_request: Request) -> Response:
        try:
            return Response(to_json(read()), media_type="application/json")
        except CdcctlError as error:
            return JSONResponse({"message": error.message}, HTTPStatus.SERVICE_UNAVAILABLE)

    return Route(path, respond)


def serve(port: int, login: Login, pages: Mapping[str, Callable[[], object]], others: Router) -> None:
    """Answers in the background. `pages` must not block; one that raises makes a 503."""
    application = Starlette(routes=[*(_page(path, read) for path, read in pages.items()), Mount("", others)])
    config = uvicorn.Config(
        _behind(login, application),
        log_level="error",
        lifespan="off",
        ws="none",
        proxy_headers=False,
        timeout_keep_alive=_IDLE_CONNECTION_SECONDS,
    )
    listener = socket.create_server(("127.0.0.1", port))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    threading.Thread(target=uvicorn.Server(config).run, args=([listener],), daemon=True).start()
