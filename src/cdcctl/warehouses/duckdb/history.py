"""A table's history: a log that is only added to, and a view that makes versions of it.

The log holds Postgres's text, so that no change of a column's type can spoil an old value.
"""

import secrets
from collections.abc import Collection, Mapping, Sequence

import polars as pl

from cdcctl.tables import names
from cdcctl.tables.patterns import literal, quote
from cdcctl.tables.schema import Column
from cdcctl.tables.types import ColumnType
from cdcctl.warehouses.duckdb.table import DuckDBTable
from cdcctl.warehouses.duckdb_sql import types
from cdcctl.warehouses.duckdb_sql.as_of import view_name
from cdcctl.warehouses.duckdb_sql.queries import Connection
from cdcctl.warehouses.duckdb_sql.staging import stage
from cdcctl.warehouses.duckdb_sql.table import holding_all
from cdcctl.warehouses.duckdb_sql.types import unpadded
from cdcctl.warehouses.loading.history import History, Order
from cdcctl.warehouses.loading.layouts import HistoryColumn, HistoryLayout

GAPS = "_cdc.history_gaps"
_SERIAL_BITS = 40


def _digest(texts: Sequence[str]) -> str:
    return f"md5(to_json([{', '.join(texts)}]))"


def _order(generation: int, serial: int | str) -> str:
    return f"({generation}::BIGINT << {_SERIAL_BITS}) + {serial}"


class DuckDBHistory(History[DuckDBTable]):
    def __init__(self, connection: Connection, layout: HistoryLayout) -> None:
        super().__init__(layout)
        self._connection = connection
        self._log = f"_cdc.history_{layout.route.id}"

    def _key(self, table: DuckDBTable, texts: Mapping[int, str]) -> str:
        return _digest([texts[number] for number in sorted(table.target.key)])

    def _insert(self, rows: str) -> None:
        """`rows` gives the key's digest, the time, the order, whether the row is gone, and the present columns."""
        slots = "".join(f", v{column.slot}" for column in self.layout.present)
        self._connection.execute(f"INSERT INTO {self._log} (key, micros, position, gone{slots}) {rows}")

    def append(self, table: DuckDBTable, generation: int, rows: pl.DataFrame) -> None:
        stage(self._connection, rows)
        texts = {
            column.number: unpadded(
                f"c{at}" if column.wire == "string" else types.render(f"c{at}", column.type), column.type
            )
            for at, column in enumerate(table.target.columns)
        }
        values = ", ".join(texts[column.number] for column in self.layout.present)
        position = _order(generation, "serial")
        self._insert(f"SELECT {self._key(table, texts)}, micros, {position}, gone, {values} FROM _cdc_batch")

    def _latest(self) -> str:
        """Each key's present version."""
        last = "row_number() OVER (PARTITION BY key ORDER BY micros DESC, position DESC) = 1"
        return f"(FROM {self._log} QUALIFY {last} AND NOT gone)"

    def _end(self, rows: str, micros: int, position: str) -> None:
        self._insert(f"SELECT key, {micros}, {position}, true{', NULL' * len(self.layout.present)} FROM {rows}")

    def truncate(self, order: Order, micros: int) -> None:
        self._end(self._latest(), micros, _order(*order))

    def _equal(self, table: DuckDBTable, order: Order, micros: int) -> None:
        texts = {column.number: table.text(column) for column in table.target.columns}
        picks = ", ".join(f"{texts[column.number]} AS v{column.slot}" for column in self.layout.present)
        rows = f"(SELECT {self._key(table, texts)} AS key, {picks} FROM {table.name})"
        slots = [f"v{column.slot}" for column in self.layout.present]
        known, position = (
            f"(SELECT key, {_digest(slots)} AS digest FROM {self._latest()})",
            _order(*order),
        )
        self._end(f"{known} ANTI JOIN {rows} USING (key)", micros, position)
        self._insert(
            f"SELECT key, {micros}, {position}, false, {', '.join(slots)} "
            f"FROM (SELECT *, {_digest(slots)} AS digest FROM {rows}) ANTI JOIN {known} USING (key, digest)"
        )

    def _add_gap(self, after: int | None, until: int) -> None:
        route = self.layout.route
        self._connection.execute(
            f"INSERT INTO {GAPS} VALUES (?, ?, make_timestamptz(?::BIGINT), make_timestamptz(?::BIGINT))",
            [route.target_schema, route.target_name, after, until],
        )

    def _drop_gaps(self, ended_by: int | None) -> None:
        self._connection.execute(
            f"DELETE FROM {GAPS} WHERE (table_schema, table_name) = (?, ?) AND coalesce(epoch_us(ends_at) <= ?, true)",
            [self.layout.route.target_schema, self.layout.route.target_name, ended_by],
        )

    def _type(self, table: DuckDBTable, column: Column, former: HistoryColumn | None) -> ColumnType:
        wanted = table.type(column)
        if former is None or former.shown == wanted:
            return wanted
        return holding_all(self._connection, self._log, f"v{former.slot}", wanted)

    def _lay_out(self, table: DuckDBTable, former: HistoryLayout) -> None:
        self._connection.execute(
            f"CREATE TABLE IF NOT EXISTS {self._log} (key VARCHAR, micros BIGINT, position BIGINT, gone BOOLEAN)"
        )
        stored = {column.slot for column in former.columns}
        for column, kept in zip(table.target.columns, self.layout.present, strict=True):
            if kept.slot not in stored:
                self._add(f"v{kept.slot}", column)
        self._show()

    def _add(self, stored: str, column: Column) -> None:
        self._connection.execute(f"ALTER TABLE {self._log} ADD COLUMN {stored} VARCHAR")
        if column.missing is not None:
            text = literal(column.missing)
            if column.wire != "string":
                text = types.render(types.parse(text, column.type), column.type)
            self._connection.execute(
                f"ALTER TABLE {self._log} ALTER {stored} TYPE VARCHAR USING {unpadded(text, column.type)}"
            )

    def _show(self) -> None:
        layout = self.layout
        values = "".join(f"{types.parse(f'v{c.slot}', c.shown)} AS {quote(c.name)}, " for c in layout.columns)
        self._connection.execute(f"""
            CREATE SCHEMA IF NOT EXISTS {quote(names.history_schema(layout.route.target_schema))};
            CREATE OR REPLACE VIEW {view_name(layout.route)} AS
            SELECT {values} make_timestamptz(micros) AS _cdc_valid_from, make_timestamptz(until) AS _cdc_valid_to,
                coalesce(is_deleted, false) AS _cdc_deleted
            FROM (
                SELECT *, lead(micros) OVER versions AS until, lead(gone) OVER versions AS is_deleted
                FROM (FROM {self._log} QUALIFY row_number() OVER (PARTITION BY key, micros ORDER BY position DESC) = 1)
                WINDOW versions AS (PARTITION BY key ORDER BY micros))
            WHERE NOT gone""")

    def _delete_ended(self, before: int) -> bool:
        log = self._log
        ended = "lead(micros) OVER (PARTITION BY key ORDER BY micros, position) NOTNULL OR gone"
        ((deleted,),) = self._connection.execute(
            f"DELETE FROM {log} WHERE rowid IN (SELECT rowid FROM {log} WHERE micros <= {before} QUALIFY {ended})"
        ).fetchall()
        return bool(deleted)

    def _drop_columns(self, gone: Collection[HistoryColumn]) -> None:
        for column in gone:
            self._connection.execute(f"ALTER TABLE {self._log} DROP COLUMN v{column.slot}")
        self._show()

    def hide_keys(self) -> None:
        """A value could be guessed from its digest. Each row's next version then starts a history of its own."""
        self._connection.execute(
            f"ALTER TABLE {self._log} ALTER key TYPE VARCHAR USING md5(key || '{secrets.token_hex()}')"
        )

    def forget(self, key: Mapping[str, str]) -> None:
        by_name = {column.name: column for column in self.layout.columns}
        typed = ((f"v{by_name[name].slot}", literal(text), by_name[name]) for name, text in key.items())
        same = " AND ".join(
            f"{types.parse(stored, c.shown)} = {types.parse(unpadded(given, c.type), c.shown)}"
            for stored, given, c in typed
        )
        log = self._log
        self._connection.execute(f"DELETE FROM {log} WHERE key IN (SELECT key FROM {log} WHERE {same})")

    def _drop(self) -> None:
        self._connection.execute(
            f"DROP VIEW IF EXISTS {view_name(self.layout.route)}; DROP TABLE IF EXISTS {self._log}"
        )
