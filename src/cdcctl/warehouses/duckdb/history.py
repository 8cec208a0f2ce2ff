"""A table's history: a log that is only added to, and a view that makes versions of it.

The log holds Postgres's text, so that no change of a column's type can spoil an old value.
"""

import secrets
from collections.abc import Collection, Mapping, Sequence

import polars as pl

from cdcctl.tables import names
from cdcctl.tables.patterns import literal, quote
from cdcctl.tables.schema import TableRoute, TableSchema
from cdcctl.tables.types import TEXT, ColumnType
from cdcctl.value import Value
from cdcctl.warehouses.duckdb import numerics, types
from cdcctl.warehouses.duckdb.database import Connection
from cdcctl.warehouses.duckdb.staging import stage
from cdcctl.warehouses.duckdb.table import Table, unpadded

GAPS = "_cdc.history_gaps"
_SERIAL_BITS = 40


class HistoryColumn(Value):
    # In the log, it is v<slot>.
    slot: int
    name: str
    # Its number in the source, its type there, and its type in the view.
    number: int
    type: ColumnType
    shown: ColumnType
    # The time of the first commit that was seen without it.
    dropped_at: int | None = None


class HistoryLayout(Value):
    route: TableRoute
    oid: int = 0
    columns: list[HistoryColumn] = []
    # Whether the log has the table's changes, and is being given the next.
    following: bool = False
    # The time after which something was not observed, until that is mended. 0 is for all time so far.
    unobserved_after: int | None = 0

    @property
    def log(self) -> str:
        return f"_cdc.history_{self.route.id}"

    @property
    def view(self) -> str:
        return quote(names.history_schema(self.route.target_schema), self.route.target_name)

    @property
    def present(self) -> list[HistoryColumn]:
        return [column for column in self.columns if column.dropped_at is None]


def _digest(texts: Sequence[str]) -> str:
    return f"md5(to_json([{', '.join(texts)}]))"


def _order(generation: int, serial: str) -> str:
    return f"({generation}::BIGINT << {_SERIAL_BITS}) + {serial}"


class History:
    def __init__(self, connection: Connection, layout: HistoryLayout) -> None:
        self._connection = connection
        self.layout = layout

    def _key(self, table_schema: TableSchema, texts: Mapping[int, str]) -> str:
        return _digest([texts[number] for number in sorted(table_schema.key)])

    def _insert(self, rows: str) -> None:
        """`rows` gives the key's digest, the time, the order, whether the row is gone, and the present columns."""
        slots = "".join(f", v{column.slot}" for column in self.layout.present)
        self._connection.execute(f"INSERT INTO {self.layout.log} (key, micros, position, gone{slots}) {rows}")

    def append(self, table_schema: TableSchema, rows: pl.DataFrame) -> None:
        """`rows` are as a Table takes them, each with its serial and its transaction's time."""
        stage(self._connection, rows)
        texts = {
            column.number: unpadded(
                f"c{at}" if column.wire == "string" else types.render(f"c{at}", column.type), column.type
            )
            for at, column in enumerate(table_schema.copied)
        }
        values = ", ".join(texts[column.number] for column in self.layout.present)
        position = _order(table_schema.generation, "serial")
        self._insert(f"SELECT {self._key(table_schema, texts)}, micros, {position}, gone, {values} FROM _cdc_batch")

    def _latest(self) -> str:
        """Each key's present version."""
        last = "row_number() OVER (PARTITION BY key ORDER BY micros DESC, position DESC) = 1"
        return f"(FROM {self.layout.log} QUALIFY {last} AND NOT gone)"

    def _end(self, rows: str, micros: int, position: str) -> None:
        self._insert(f"SELECT key, {micros}, {position}, true{', NULL' * len(self.layout.present)} FROM {rows}")

    def truncate(self, generation: int, serial: int, micros: int) -> None:
        self._end(self._latest(), micros, _order(generation, str(serial)))

    def catch_up(self, table_schema: TableSchema, table: Table, serial: int, micros: int) -> None:
        """Adds a version for each row that differs from the table's, and records the span that was not observed."""
        self.align(table_schema, table, micros)
        texts = {column.number: table.text(column) for column in table_schema.copied}
        picks = ", ".join(f"{texts[column.number]} AS v{column.slot}" for column in self.layout.present)
        rows = f"(SELECT {self._key(table_schema, texts)} AS key, {picks} FROM {table.name})"
        slots = [f"v{column.slot}" for column in self.layout.present]
        known, position = (
            f"(SELECT key, {_digest(slots)} AS digest FROM {self._latest()})",
            _order(table_schema.generation, str(serial + 1)),
        )
        self._end(f"{known} ANTI JOIN {rows} USING (key)", micros, position)
        self._insert(
            f"SELECT key, {micros}, {position}, false, {', '.join(slots)} "
            f"FROM (SELECT *, {_digest(slots)} AS digest FROM {rows}) ANTI JOIN {known} USING (key, digest)"
        )
        self._add_gap(self.layout.unobserved_after or None, micros)
        self.layout = self.layout.but(following=True, unobserved_after=None)

    def _add_gap(self, after: int | None, until: int) -> None:
        route = self.layout.route
        self._connection.execute(
            f"INSERT INTO {GAPS} VALUES (?, ?, make_timestamptz(?::BIGINT), make_timestamptz(?::BIGINT))",
            [route.target_schema, route.target_name, after, until],
        )

    def lose_track(self, after: int, *, following: bool) -> None:
        unobserved = self.layout.unobserved_after
        self.layout = self.layout.but(following=following, unobserved_after=after if unobserved is None else unobserved)

    def align(self, table_schema: TableSchema, table: Table, micros: int) -> None:
        """Gives the log and the view the table's columns. One that the source has dropped keeps its old values."""
        layout = self.layout
        if not layout.columns:
            self._connection.execute(
                f"CREATE TABLE IF NOT EXISTS {layout.log} (key VARCHAR, micros BIGINT, position BIGINT, gone BOOLEAN)"
            )
        # A table that was made anew numbers its columns anew.
        known = {c.number if layout.oid == table_schema.oid else c.name: c for c in layout.present}
        columns, slot = [], max((column.slot for column in layout.columns), default=0)
        for column in table_schema.copied:
            former, shown = (
                known.pop(column.number if layout.oid == table_schema.oid else column.target, None),
                table.type(column),
            )
            if former is None:
                former = HistoryColumn(slot=(slot := slot + 1), name="", number=0, type=column.type, shown=shown)
                self._connection.execute(f"ALTER TABLE {layout.log} ADD COLUMN v{slot} VARCHAR")
                if column.missing is not None:
                    text = (
                        literal(column.missing)
                        if column.wire == "string"
                        else types.render(types.parse(literal(column.missing), column.type), column.type)
                    )
                    self._connection.execute(
                        f"ALTER TABLE {layout.log} ALTER v{slot} TYPE VARCHAR USING {unpadded(text, column.type)}"
                    )
            elif former.shown != shown:
                shown = self._holding_all(f"v{former.slot}", shown)
            columns.append(former.but(name=column.target, number=column.number, type=column.type, shown=shown))
        earlier = [column for column in layout.columns if column.dropped_at is not None]
        for dropped in [*(column.but(dropped_at=micros) for column in known.values()), *earlier]:
            columns.append(dropped.but(name=names.free(dropped.name, [other.name for other in columns], str.lower)))
        self._show(layout.but(oid=table_schema.oid, columns=columns))

    def _holding_all(self, stored: str, wanted: ColumnType) -> ColumnType:
        """The table's type if that holds every old value too; else a wider decimal, or text."""
        log = self.layout.log
        if wanted.kind == "decimal" and not wanted.array:
            is_number = f"regexp_full_match({stored}, '-?[0-9]+(\\.[0-9]+)?')"
            texts = (
                f"SELECT CASE WHEN {is_number} THEN {stored} ELSE 'NaN' END AS text FROM {log} WHERE {stored} NOTNULL"
            )
            least = f"SELECT {literal('0.' + '0' * (wanted.scale - 1) + '1' if wanted.scale else '0')}"
            ((scale,),) = self._connection.execute(numerics.best_scale(f"{texts} UNION ALL {least}")).fetchall()
            return TEXT if scale is None else numerics.decimal(scale)
        fits = f"TRY({types.render(types.parse(stored, wanted), wanted)}) IS NOT DISTINCT FROM {stored}"
        return TEXT if self._connection.execute(f"FROM {log} WHERE NOT ({fits}) LIMIT 1").fetchall() else wanted

    def _show(self, layout: HistoryLayout) -> None:
        self.layout = layout
        values = "".join(f"{types.parse(f'v{c.slot}', c.shown)} AS {quote(c.name)}, " for c in layout.columns)
        self._connection.execute(f"""
            CREATE SCHEMA IF NOT EXISTS {quote(names.history_schema(layout.route.target_schema))};
            CREATE OR REPLACE VIEW {layout.view} AS
            SELECT {values} make_timestamptz(micros) AS _cdc_valid_from, make_timestamptz(until) AS _cdc_valid_to,
                coalesce(is_deleted, false) AS _cdc_deleted
            FROM (
                SELECT *, lead(micros) OVER versions AS until, lead(gone) OVER versions AS is_deleted
                FROM (FROM {layout.log} QUALIFY row_number() OVER (PARTITION BY key, micros ORDER BY position DESC) = 1)
                WINDOW versions AS (PARTITION BY key ORDER BY micros))
            WHERE NOT gone""")

    def expire(self, before: int) -> None:
        """Deletes the versions that had ended by then."""
        log, route = self.layout.log, self.layout.route
        ended = "lead(micros) OVER (PARTITION BY key ORDER BY micros, position) NOTNULL OR gone"
        ((deleted,),) = self._connection.execute(
            f"DELETE FROM {log} WHERE rowid IN (SELECT rowid FROM {log} WHERE micros <= {before} QUALIFY {ended})"
        ).fetchall()
        if deleted:
            self._connection.execute(
                f"DELETE FROM {GAPS} WHERE (table_schema, table_name) = (?, ?) AND epoch_us(ends_at) <= ?",
                [route.target_schema, route.target_name, before],
            )
            self._add_gap(None, before)

    def drop_columns(self, gone: Collection[HistoryColumn]) -> None:
        for column in gone:
            self._connection.execute(f"ALTER TABLE {self.layout.log} DROP COLUMN v{column.slot}")
        self._show(self.layout.but(columns=[column for column in self.layout.columns if column not in gone]))

    def hide_keys(self) -> None:
        """A value could be guessed from its digest. Each row's next version then starts a history of its own."""
        self._connection.execute(
            f"ALTER TABLE {self.layout.log} ALTER key TYPE VARCHAR USING md5(key || '{secrets.token_hex()}')"
        )

    def forget(self, key: Mapping[str, str]) -> None:
        """`key` gives a text for each of some columns, by their names."""
        by_name = {column.name: column for column in self.layout.columns}
        typed = ((f"v{by_name[name].slot}", literal(text), by_name[name]) for name, text in key.items())
        same = " AND ".join(
            f"{types.parse(stored, c.shown)} = {types.parse(unpadded(given, c.type), c.shown)}"
            for stored, given, c in typed
        )
        log = self.layout.log
        self._connection.execute(f"DELETE FROM {log} WHERE key IN (SELECT key FROM {log} WHERE {same})")

    def drop(self) -> None:
        route = self.layout.route
        self._connection.execute(f"DROP VIEW IF EXISTS {self.layout.view}; DROP TABLE IF EXISTS {self.layout.log}")
        self._connection.execute(
            f"DELETE FROM {GAPS} WHERE (table_schema, table_name) = (?, ?)", [route.target_schema, route.target_name]
        )
