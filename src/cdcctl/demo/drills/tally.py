"""A record of committed writes, against which a drill counts rows lost and doubled."""

import itertools
import threading
from collections import Counter
from contextlib import AbstractContextManager

from cdcctl.demo import shop
from cdcctl.demo.drills import transfers
from cdcctl.demo.drills.steps import PATIENCE, in_background
from cdcctl.errors import Unhealthy
from cdcctl.folder import waiting
from cdcctl.keeper import control
from cdcctl.lifecycle.pipeline import Pipeline
from cdcctl.tables.schema import TableSchema
from cdcctl.topics import envelope

KEYED, KEYLESS = "chaos.keyed", "chaos.keyless"
_SECONDS_BETWEEN_WRITES = 0.05
# An upsert would hide a row that came twice, so each write goes to a keyless table too.
_TABLES = f"""
    CREATE SCHEMA IF NOT EXISTS chaos;
    CREATE TABLE IF NOT EXISTS {KEYED} (id bigint PRIMARY KEY);
    CREATE TABLE IF NOT EXISTS {KEYLESS} (id bigint);
    ALTER TABLE {KEYLESS} REPLICA IDENTITY FULL;
    TRUNCATE {KEYED}, {KEYLESS}"""
_WRITE = (
    f"WITH made AS (INSERT INTO {KEYED} SELECT generate_series(%s::bigint, "
    f"%s) RETURNING id) INSERT INTO {KEYLESS} TABLE made"
)


class Tally:
    def __init__(self, pipeline: Pipeline, earlier_rows: int = 0) -> None:
        self._pipeline = pipeline
        self._ids = itertools.count(earlier_rows + 1)
        self.committed = set(range(1, earlier_rows + 1))
        with shop.as_application(pipeline) as connection:
            connection.execute(_TABLES)
            connection.execute(transfers.TABLES)
            connection.execute(_WRITE, [1, earlier_rows])
        if not all(pipeline.home.selection.follows("chaos", name) for name in ("keyed", "keyless", *transfers.NAMES)):
            control.follow(pipeline.home, ["chaos.*"], wanted=True)
        if stopped := waiting.wait(pipeline.home, PATIENCE).stopped:
            raise Unhealthy(
                f"A drill needs a healthy pipeline, and {next(iter(stopped))} is stopped.", "See `cdcctl status`."
            )
        topic = self.table_schema(KEYLESS).topic
        self._start = pipeline.runtime.kafka.ends([topic])[topic]

    def table_schema(self, table: str) -> TableSchema:
        table_schema = self._pipeline.home.pipeline_state.read().find([table])[0].table_schema
        assert table_schema is not None
        return table_schema

    def writing(self) -> AbstractContextManager[None]:
        return in_background(self._write)

    def _write(self, stop: threading.Event) -> None:
        with shop.as_application(self._pipeline) as connection:
            while not stop.wait(_SECONDS_BETWEEN_WRITES):
                number = next(self._ids)
                connection.execute(_WRITE, [number, number])
                self.committed.add(number)

    def count(self) -> tuple[int, int]:
        """Rows lost, and rows doubled: in any warehouse, or already in the topic."""
        with shop.as_application(self._pipeline) as connection:
            # A write whose answer was cut off may have been committed all the same.
            self.committed |= {number for (number,) in connection.execute(f"TABLE {KEYED}")}
        once, lost = Counter(self.committed), Counter[int]()
        doubled = self._in_topic(self.table_schema(KEYLESS)) - once
        for warehouse, table in itertools.product(self._pipeline.warehouses, (KEYED, KEYLESS)):
            rows = warehouse.query_digest(f"SELECT * FROM {warehouse.digest(self.table_schema(table)).relation}").rows
            found = Counter(int(number) for (number,) in rows)
            lost, doubled = lost | (once - found), doubled | (found - once)
        return lost.total(), doubled.total()

    def _in_topic(self, table_schema: TableSchema) -> Counter[int]:
        reader = envelope.Reader(envelope.value_schema(table_schema))
        changes = (
            reader.read(value)
            for message in self._pipeline.runtime.kafka.read(table_schema.topic, self._start)
            if (value := message.value())
        )
        return Counter(change["after"]["id"] for change in changes if change["op"] == "c")
