"""cdcctl with its defaults, driven by its commands."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from bench import data
from bench.in_postgres import InPostgres
from tests.support.command import Cdcctl, running
from tests.support.postgres import Server


class Ours:
    def __init__(self, source: Server, cdcctl: Cdcctl) -> None:
        self.source = source
        self.cdcctl = cdcctl
        self.pipeline = cdcctl.pipeline
        self.kind = self.pipeline.warehouse().kind
        self.name = "cdcctl" if self.kind == "duckdb" else f"cdcctl into {self.kind}"

    def copy(self, table: str) -> None:
        self.cdcctl.run("table", "add", table, "--yes")
        self.cdcctl.run("wait", "--strict")

    def drop(self, table: str) -> None:
        self.cdcctl.run("table", "remove", table, "--yes")

    def pause(self, _table: str) -> None:
        self.cdcctl.run("pause")

    def drain(self, _table: str) -> None:
        self.cdcctl.run("resume")
        self.cdcctl.run("wait", "--strict")

    def newest(self, table: str) -> int:
        ((top,),) = self.pipeline.warehouse().query(f"SELECT coalesce(max(id), 0) FROM {table}").rows
        return int(top)

    def settle(self, _table: str) -> None:
        self.cdcctl.wait()

    def checksum(self, table: str) -> list[object]:
        checksum = data.POSTGRES_CHECKSUM if self.kind == "postgres" else data.DUCKDB_CHECKSUM
        return list(map(int, *self.pipeline.warehouse().query(checksum.format(table)).rows))


def processes(cdcctl: Cdcctl) -> dict[str, list[psutil.Process]]:
    """Each service's process and its children."""
    found = {
        name: psutil.Process(known.pid) for name, known in cdcctl.pipeline.runtime.processes().items() if known.pid
    }
    supervisor = found["kafka"].parent()
    assert supervisor is not None
    return {"supervisor": [supervisor]} | {name: [main, *main.children()] for name, main in found.items()}


@contextmanager
def started(source: Server | None, warehouse: str = "duckdb") -> Iterator[Cdcctl]:
    """Without a source, the demo."""
    arguments = ["--warehouse", warehouse]
    if source:
        source.sql("CREATE TABLE start (id int PRIMARY KEY)")
        arguments += ["--source", source.url(), "--table", "start", "--yes"]
    with tempfile.TemporaryDirectory(prefix="cdcctl-bench-") as folder, running(Cdcctl(Path(folder)), *arguments) as up:
        up.wait()
        yield up


class OursInPostgres(Ours):
    """It is read as the other contestants in Postgres are: over one connection."""

    def __init__(self, source: Server, cdcctl: Cdcctl, target: Server) -> None:
        super().__init__(source, cdcctl)
        self._target = InPostgres(source, target)

    def newest(self, table: str) -> int:
        return self._target.newest(table)
