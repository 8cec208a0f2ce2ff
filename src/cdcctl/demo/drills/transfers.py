"""Moves money between two tables, and reads their total in each warehouse all the while."""

import random
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from cdcctl.demo import shop
from cdcctl.demo.drills.steps import in_background
from cdcctl.errors import CdcctlError
from cdcctl.kinds import LOADERS
from cdcctl.lifecycle.pipeline import Pipeline
from cdcctl.tables.patterns import literal, quote
from cdcctl.warehouses.base import Warehouse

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


class Transfers:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._totals: list[int] = []

    @property
    def reads(self) -> int:
        return len(self._totals)

    @property
    def torn(self) -> int:
        """Reads of another total than the source ever had."""
        return self.reads - self._totals.count(TOTAL)

    @contextmanager
    def running(self) -> Iterator[None]:
        with ExitStack() as working:
            working.enter_context(in_background(self._move))
            for warehouse in self._pipeline.warehouses:
                working.enter_context(in_background(partial(self._read, warehouse)))
            yield

    def _move(self, stop: threading.Event) -> None:
        with shop.as_application(self._pipeline) as connection:
            while not stop.wait(0.01):
                accounts = {side: random.randint(1, _ACCOUNTS) for side in ("from", "to")}
                connection.execute(_MOVE, accounts | {"amount": random.randint(-500, 500)})

    def _read(self, warehouse: Warehouse, stop: threading.Event) -> None:
        home = self._pipeline.home
        writers = [name for name in warehouse.services if name in LOADERS.values()]
        tables = [
            table
            for table in home.report.read().of(warehouse.kind).tables
            if table.schema_name == "chaos" and table.name in NAMES
        ]
        sums = " + ".join(f"(SELECT sum(balance) FROM {quote(t.target_schema, t.target_name)})" for t in tables)
        names = ", ".join(literal(table.target_name) for table in tables)
        # Tables that are not live are not part of the consistent set, and the same query sees which those are.
        query = f"""
            SELECT {sums} FROM (
                SELECT count(*) AS n FROM {warehouse.tables_relation}
                WHERE table_schema = {literal(tables[0].target_schema)} AND table_name IN ({names}) AND state = 'live'
            ) AS live WHERE n = {len(NAMES)}"""
        while not stop.wait(0.05):
            # A query on a loader's file itself would keep the loader from starting.
            if all(map(home.runs, writers)):
                with suppress(CdcctlError):
                    self._totals.extend(int(total) for (total,) in warehouse.query(query).rows)
