"""How commands ask things of the keeper: one file a request, which outlasts a restart of either."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal

import psutil

from cdcctl.folder.files import write
from cdcctl.folder.home import Home
from cdcctl.value import Value


class Request(Value):
    # A resync or a mend is the user's word, and lifts a table's stop. A recopy is cdcctl's own need, and does not.
    type: Literal["resync", "mend", "recopy", "unmendable", "repair", "forget-healing", "allow", "purge", "forget"]
    tables: list[int] = []
    keys: list[list[str]] = []
    columns: list[str] = []
    reason: str = ""
    # Of the row to forget; None for the whole history.
    row: dict[str, str] | None = None


def send(home: Home, request: Request) -> None:
    write(home.mailbox / f"{secrets.token_hex(8)}.json", request.model_dump_json())


@contextmanager
def received(home: Home) -> Iterator[list[Request]]:
    """The requests so far. They are removed only if the block finishes."""
    paths = list(home.mailbox.glob("*.json"))
    yield [Request.model_validate_json(path.read_bytes()) for path in paths]
    for path in paths:
        path.unlink()


def has_requests(home: Home) -> bool:
    return any(home.mailbox.glob("*.json"))


@contextmanager
def waiting(home: Home) -> Iterator[str]:
    """While this lasts, the keeper runs its rounds back to back. It reports on the name that is yielded."""
    path = home.mailbox / f"{os.getpid()}-{secrets.token_hex(4)}.wait"
    path.touch()
    try:
        yield path.stem
    finally:
        path.unlink(missing_ok=True)


def waiters(home: Home) -> set[str]:
    names = set()
    for path in home.mailbox.glob("*.wait"):
        if psutil.pid_exists(int(path.stem.partition("-")[0])):
            names.add(path.stem)
        else:
            with suppress(FileNotFoundError):
                path.unlink()
    return names
