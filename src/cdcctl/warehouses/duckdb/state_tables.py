"""The loader's own state, in the schema `_cdc`."""

from collections.abc import Mapping

from cdcctl.tables.patterns import literal
from cdcctl.topics.commits import CommitPosition
from cdcctl.topics.delivery import Delivery
from cdcctl.value import Value
from cdcctl.warehouses.duckdb_sql.queries import Connection
from cdcctl.warehouses.loading.layouts import Layout
from cdcctl.warehouses.loading.standings import Standing
from cdcctl.warehouses.loading.store import Stored, Update

# Its row in _cdc.positions. No topic has a space in its name.
_COMMITS = "commit records"
_SETUP = f"""
    CREATE TABLE IF NOT EXISTS _cdc.standings (
        topic VARCHAR, table_schema VARCHAR, table_name VARCHAR, status VARCHAR, state VARCHAR, micros BIGINT);
    CREATE TABLE IF NOT EXISTS _cdc.history_gaps (
        table_schema VARCHAR, table_name VARCHAR, starts_after TIMESTAMPTZ, ends_at TIMESTAMPTZ);
    INSERT INTO _cdc.positions SELECT '{_COMMITS}', '{{}}' WHERE '{_COMMITS}' NOT IN (SELECT topic FROM _cdc.positions);
    CREATE OR REPLACE VIEW _cdc.tables AS
        SELECT table_schema, table_name, CASE status WHEN 'followed' THEN state ELSE status END AS state,
            make_timestamptz(CASE state WHEN 'live' THEN commit.micros ELSE standings.micros END) AS committed_at
        FROM _cdc.standings, (
            SELECT nullif((state ->> 'micros')::BIGINT, 0) AS micros FROM _cdc.positions WHERE topic = '{_COMMITS}'
        ) AS commit"""


class StateTables:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._topics = {_COMMITS}
        connection.execute(_SETUP)

    def load(self) -> Stored:
        positions, layouts = (
            dict(self._connection.execute(f"FROM _cdc.{name}").fetchall()) for name in ("positions", "layouts")
        )
        standings = self._connection.execute("SELECT topic, to_json(standings) FROM _cdc.standings").fetchall()
        self._topics = set(positions)
        return Stored(
            {topic: Delivery.model_validate_json(positions[topic]) for topic in layouts},
            {topic: Layout.model_validate_json(text) for topic, text in layouts.items()},
            {topic: Standing.model_validate_json(text) for topic, text in standings},
            CommitPosition.model_validate_json(positions[_COMMITS]),
        )

    def write(self, update: Update) -> None:
        # In one statement, since each one adds to every batch's cost.
        self._set("positions", "state", {**update.deliveries, _COMMITS: update.position})
        self._set("layouts", "layout", update.layouts)
        for table, topics in (
            ("positions", update.forgotten),
            ("layouts", update.forgotten),
            ("standings", update.standings),
        ):
            if topics:
                self._connection.execute(f"DELETE FROM _cdc.{table} WHERE topic IN (SELECT unnest(?))", [list(topics)])
        if rows := [{"topic": topic, **each.model_dump()} for topic, each in update.standings.items() if each]:
            self._connection.execute("INSERT INTO _cdc.standings BY NAME SELECT unnest(?, recursive := true)", [rows])

    def _set(self, table: str, column: str, values: Mapping[str, Value]) -> None:
        if new := [f"({literal(topic)})" for topic in values if topic not in self._topics]:
            self._connection.execute(f"INSERT INTO _cdc.{table} (topic) VALUES {', '.join(new)}")
        if values:
            cases = " ".join(
                f"WHEN {literal(topic)} THEN {literal(v.model_dump_json())}" for topic, v in values.items()
            )
            self._connection.execute(
                f"UPDATE _cdc.{table} SET {column} = CASE topic {cases} END "
                f"WHERE topic IN ({', '.join(map(literal, values))})"
            )

    def committed(self, update: Update) -> None:
        self._topics.update(update.deliveries)
        self._topics.difference_update(update.forgotten)
