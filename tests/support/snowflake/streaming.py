"""Snowpipe Streaming's REST API, as far as `snowflake check` uses it."""

import json
import re
from urllib.parse import parse_qs

import jwt
from starlette.responses import JSONResponse, PlainTextResponse

from tests.support.postgres import free_port
from tests.support.snowflake.refusals import Refused

_CHANNEL = r"databases/(\w+)/schemas/(\w+)/pipes/(\w+)-STREAMING/channels/\w+"


def respond(account, request, body):
    try:
        return _respond(account, request, body)
    except Refused as refusal:
        return JSONResponse({"message": str(refusal)}, 403)


def _respond(account, request, body):
    call, token = f"{request.method} {request.url.path}", request.headers["authorization"].removeprefix("Bearer ")
    if call in ("GET /v2/streaming/hostname", "POST /oauth/token"):
        user = jwt.decode(token, options={"verify_signature": False})["sub"].rpartition(".")[2]
        role = next(name for holder, _, kind, name in account.grants if (holder, kind) == (user, "ROLE"))
        account.signer_of(token, user, role)
        if request.method == "GET":
            return PlainTextResponse(f"127.0.0.1:{free_port() if account.ingest_is_blocked else account.port}")
        assert parse_qs(body.decode()).keys() == {"grant_type", "scope"}
        return JSONResponse({"token": f"scoped to {role}"})
    found = re.fullmatch(rf"PUT /v2/streaming/{_CHANNEL}|POST /v2/streaming/data/{_CHANNEL}/rows", call)
    table = ".".join(filter(None, found.groups()))
    account.admit_rows(token.removeprefix("scoped to "), table)
    if request.method == "POST":
        assert request.query_params["continuationToken"] == "next"
        rows = map(json.loads, body.splitlines())
        account.append(table, [(json.dumps(r["RECORD_METADATA"]), json.dumps(r["RECORD_CONTENT"])) for r in rows])
    return JSONResponse({"next_continuation_token": "next"})
