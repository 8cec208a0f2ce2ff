"""Shows Flink's own page to a browser, which lacks the certificate that Flink asks for."""

from urllib.parse import quote

import httpx
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from cdcctl.clients.http import HttpService

# Flink cancels and stops jobs on a GET of these.
_CHANGES = ("yarn-cancel", "yarn-stop")


class FlinkProxy:
    def __init__(self, flink: HttpService) -> None:
        self._flink = flink

    def respond(self, request: Request) -> Response:
        path = request.path_params["path"]
        if any(change in path for change in _CHANGES):
            return PlainTextResponse("This page only reads. Use `cdcctl flink stop`.", httpx.codes.FORBIDDEN)
        try:
            answer = self._flink.http.get(f"{self._flink.url}/{quote(path)}", params=request.url.query)
        except httpx.HTTPError:
            return PlainTextResponse("Flink does not answer. It runs while there is a job.", httpx.codes.BAD_GATEWAY)
        return Response(answer.content, answer.status_code, media_type=answer.headers.get("content-type"))
