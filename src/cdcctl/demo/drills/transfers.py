"""Moves money between two tables, and reads their total in the warehouse all the while."""

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from cdcctl.demo import shop
from cdcctl.demo.drills.steps import in_background
from cdcctl.errors import CdcctlError
from cdcctl.lifecycle.pipeline import Pipeline

_ACCOUNTS = 50
TOTAL = 1_000_000
NAMES = ("checking", "savings")
TABLES = "".join(
    f"CREATE TABLE IF NOT EXISTS chaos.{name} (id int PRIMARY KEY, balance bigint);"
    f"INSERT INTO chaos.{name} SELECT n, {TOTAL // 2 // _ACCOUNTS} FROM generate_series(1, {_ACCOUNTS}) n "
    "ON CONFLICT DO NOTHING;"
    for name in NAMES
)
_MOVE = """
    WITH taken AS (UPDATE chaos.checking SET balance = balance - %(amount)s WHERE id = %(from)s)
    UPDATE chaos.savings SET balance = balance + %(amount)s WHERE id = %(to)s"""
# Tables that are not live are not part of the consistent set, and the same query sees which those are.
_READ = f"""
    SELECT (SELECT sum(balance) FROM chaos.checking) + (SELECT sum(balance) FROM chaos.savings)
    FROM _cdc.tables WHERE table_schema = 'chaos' AND table_name IN {NAMES} HAVING bool_and(state = 'live')"""


class Transfers:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self.reads = 0
        # Reads of another total than the source ever had. None in a warehouse that does not keep to commits.
        self.torn = 0 if pipeline.warehouse.keeps_to_commits else None

    @contextmanager
    def running(self) -> Iterator[None]:
        with in_background(self._move), in_background(self._read):
            yield

    def _move(self, stop: threading.Event) -> None:
        with shop.as_application(self._pipeline) as connection:
            while not stop.wait(0.01):
                accounts = {side: random.randint(1, _ACCOUNTS) for side in ("from", "to")}
                connection.execute(_MOVE, accounts | {"amount": random.randint(-500, 500)})

    def _read(self, stop: threading.Event) -> None:
        while not stop.wait(0.05) and self.torn is not None:
            # A query on the file itself would keep a loader that is starting from it.
            with suppress(CdcctlError):
                for (total,) in (
                    self._pipeline.warehouse.query(_READ).rows if self._pipeline.home.runs("loader") else ()
                ):
                    self.reads, self.torn = self.reads + 1, self.torn + (total != TOTAL)
