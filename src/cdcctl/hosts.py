"""The servers that libpq's parameters name. There may be several, of which libpq takes the primary."""

import itertools
from collections.abc import Mapping
from urllib.parse import urlsplit

# A host and a port.
Address = tuple[str, str]


def addresses(parameters: Mapping[str, str]) -> list[Address]:
    ports = itertools.cycle(parameters.get("port", "").split(","))
    return [(host, port or "5432") for host, port in zip(parameters["host"].split(","), ports, strict=False)]


def with_addresses(parameters: Mapping[str, str], listed: list[Address]) -> dict[str, str]:
    host, port = map(",".join, zip(*listed, strict=True))
    rest = {name: value for name, value in parameters.items() if name != "target_session_attrs"}
    return rest | {"host": host, "port": port} | ({"target_session_attrs": "primary"} if len(listed) > 1 else {})


def starting_with(parameters: dict[str, str], first: Address | None) -> dict[str, str]:
    """A former primary that comes back as it was must not be taken for the source."""
    if "," not in parameters.get("host", ""):
        return parameters
    return with_addresses(parameters, sorted(addresses(parameters), key=lambda address: address != first))


def elsewhere(parameters: Mapping[str, str], address: str) -> dict[str, str]:
    """The same login at `host` or `host:port`."""
    parts = urlsplit(f"//{address}")
    return with_addresses(parameters, [(parts.hostname or "", str(parts.port or addresses(parameters)[0][1]))])
