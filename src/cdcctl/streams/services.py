"""For the scripts that come with a job: its services, which cdcctl keeps running, and its commands."""

import json
import os
import time
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

CONTEXT = "context.json"


@cache
def _context() -> dict[str, Any]:
    """cdcctl puts it beside this file. A test has none."""
    path = Path(__file__).with_name(CONTEXT)
    return json.loads(path.read_text()) if path.exists() else {}


def port(service: str) -> int | None:
    """The port on 127.0.0.1 of a service that asked for one; None if it is not run. The job's functions may ask too."""
    found: int | None = _context().get("ports", {}).get(service)
    return found


def folder() -> Path:
    """For what the job's scripts keep. It is removed with the job."""
    return Path(_context()["folder"])


def kafka() -> dict[str, str]:
    """Properties for confluent-kafka's clients."""
    return dict(_context()["kafka"])


def scoped(name: str) -> str:
    """A topic's, a group's or a transaction's name, with the prefix that it needs on a shared cluster."""
    return f"{_context()['scope']}{name}"


def source_url() -> str:
    """Of the source database, for commands."""
    return str(_context()["source"])


def dead_letter(origin: str, position: int, cause: str) -> tuple[str, list[tuple[str, bytes]]]:
    """The topic and the headers with which a record that cannot be read shows in `cdcctl dlq list`."""
    about = {"topic": origin, "offset": position, "connector.name": _context()["service"], "exception.message": cause}
    return _context()["dead_letters"], [
        (f"__connect.errors.{name}", str(text).encode()) for name, text in about.items()
    ]


def report(counts: Mapping[str, int], *, behind: float | None = None) -> None:
    """Gives a service's counters, and the seconds that it is behind. A minute's silence then restarts it."""
    path = Path(_context()["report"])
    written = path.with_suffix(".new")
    written.write_text(json.dumps({"pid": os.getpid(), "at": time.time(), "counts": dict(counts), "behind": behind}))
    written.replace(path)
