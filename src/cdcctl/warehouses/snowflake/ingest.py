"""Snowpipe Streaming's REST API, for `snowflake check`. Rows go to another host than logins do."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import httpx

from cdcctl.errors import Unhealthy
from cdcctl.warehouses.snowflake import sessions
from cdcctl.warehouses.snowflake.access import Access

_SECONDS = 20


class Ingest:
    def __init__(self, access: Access) -> None:
        """With the sink's user and key."""
        self._names, account = access.objects, access.account
        token = sessions.key_token(account, self._names.users["sink"], access.keys.of("sink").private)
        signed = {"Authorization": f"Bearer {token}", "X-Snowflake-Authorization-Token-Type": "KEYPAIR_JWT"}
        with _client(account.url, signed) as control:
            # Certificates do not cover underscores.
            self.host = _field(control.get("/v2/streaming/hostname"), "hostname").replace("_", "-")
            grant = {"grant_type": "urn:ietf:params:oauth:grant-type:jwt-bearer", "scope": self.host}
            self._headers = {"Authorization": f"Bearer {_field(control.post('/oauth/token', data=grant), 'token')}"}
        self._url = f"{account.scheme}://{self.host}"

    def append(self, raw: str, rows: Sequence[dict[str, Any]]) -> None:
        """Through the table's default pipe. They can be queried some seconds later."""
        names = self._names
        channel = f"databases/{names.database}/schemas/{names.raw_schema}/pipes/{raw}-STREAMING/channels/CHECK"
        with _client(self._url, self._headers) as client:
            opened = client.put(f"/v2/streaming/{channel}", json={}).json()
            client.post(
                f"/v2/streaming/data/{channel}/rows",
                params={"continuationToken": opened["next_continuation_token"]},
                headers={"Content-Type": "application/x-ndjson"},
                content="".join(json.dumps(row) + "\n" for row in rows),
            )


def _field(response: httpx.Response, name: str) -> str:
    """Snowflake's reference shows JSON here, and its tutorial plain text."""
    return str(response.json()[name]) if response.text.startswith("{") else response.text.strip()


@contextmanager
def _client(url: str, headers: dict[str, str]) -> Iterator[httpx.Client]:
    def require_success(response: httpx.Response) -> None:
        if response.is_error:
            said = " ".join(response.read().decode(errors="replace").split())[:300]
            raise Unhealthy(
                f"{response.url.host} refused {response.url.path} with {response.status_code}: {said}",
                "Run `cdcctl snowflake bootstrap`, and check the account's network policies.",
            )

    hooks = {"response": [require_success]}
    try:
        with httpx.Client(
            base_url=url, headers=headers, timeout=_SECONDS, event_hooks=hooks, trust_env=url.startswith("https")
        ) as client:
            yield client
    except httpx.TransportError as error:
        raise Unhealthy(
            f"{url} cannot be reached, so no row can get to Snowflake: {error}",
            "Let it through the firewall, or name a proxy in HTTPS_PROXY for `cdcctl up`.",
        ) from None
