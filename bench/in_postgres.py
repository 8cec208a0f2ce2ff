"""A contestant other than cdcctl that writes to a second Postgres."""

import time
from collections.abc import Callable
from contextlib import suppress

from bench import data
from cdcctl.errors import CdcctlError
from tests.support.postgres import Server

_PATIENCE = 3600


def until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + _PATIENCE
    while time.monotonic() < deadline:
        with suppress(CdcctlError):
            if condition():
                return
        time.sleep(0.1)
    raise TimeoutError("The contestant did not get there.")


class InPostgres:
    name: str

    def __init__(self, source: Server, target: Server) -> None:
        self.source = source
        self.target = target
        self.reader = target.connect()

    def catch_up(self, table: str) -> None:
        top = data.newest(self.source, table)
        until(lambda: self.newest(table) >= top)

    def newest(self, table: str) -> int:
        return int(self.reader.execute(f"SELECT coalesce(max(id), 0) FROM {table}").fetchall()[0][0])

    def settle(self, table: str) -> None:
        self.catch_up(table)
        time.sleep(2)  # The newest row's transaction ends with updates and deletes.

    def checksum(self, table: str) -> list[object]:
        return list(self.target.sql(data.POSTGRES_CHECKSUM.format(table))[0])
