"""A table's history in Postgres: a table of its own, with one row for each version."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import polars as pl
import psycopg

from cdcctl.tables.schema import Column
from cdcctl.tables.types import ColumnType
from cdcctl.warehouses.loading.history import DELETED, VALID_FROM, VALID_TO, History, Order, versions
from cdcctl.warehouses.loading.layouts import HistoryColumn, HistoryLayout
from cdcctl.warehouses.postgres.names import name_here
from cdcctl.warehouses.postgres.relations import StoredColumn
from cdcctl.warehouses.postgres.session import at, text_of, unnested
from cdcctl.warehouses.postgres.table import PostgresTable, Workspace, same_values
from cdcctl.warehouses.postgres.types import TEXT

_OWN_COLUMNS = f", {VALID_FROM} timestamptz NOT NULL, {VALID_TO} timestamptz, {DELETED} boolean NOT NULL"
_END = f"coalesce({VALID_TO}, 'infinity')"


def stored_name(column: HistoryColumn) -> str:
    """A dropped column gives way to a later one of its name."""
    return name_here(column.source_name if column.dropped_at is None else column.name, column.name)


def _time(micros: str) -> pl.Expr:
    return pl.from_epoch(micros, "us").dt.to_string("%Y-%m-%d %H:%M:%S%.6f+00")


class PostgresHistory(History[PostgresTable]):
    def __init__(self, workspace: Workspace, layout: HistoryLayout) -> None:
        super().__init__(layout)
        self._session = workspace.session
        self._relation = workspace.relations[self._session.names.history(layout.route)]
        self._gaps = self._session.names.own("history_gaps")

    @property
    def _present(self) -> list[StoredColumn]:
        """In the order of the table's columns."""
        return [self._relation.column(column.slot) for column in self.layout.present]

    def _end(
        self, moment: str, deleted: str, more: str = "", condition: str = "true", parameters: list[str] | None = None
    ) -> None:
        """Ends the present versions. One that the same transaction began was never committed."""
        table, reaching = self._relation.sql, f"{condition} AND {_END} >= {moment}"
        self._session.run(
            f"WITH undone AS (DELETE FROM {table} t {more and 'USING'} {more} "
            f"WHERE {reaching} AND {VALID_FROM} >= {moment}) "
            f"UPDATE {table} t SET {VALID_TO} = {moment}, {DELETED} = {deleted} {more and 'FROM'} {more} "
            f"WHERE {reaching} AND {VALID_FROM} < {moment}",
            parameters,
        )

    def append(self, table: PostgresTable, generation: int, rows: pl.DataFrame) -> None:
        present, key = self._present, {f"c{place}": place for place in table.target.key_places}
        first, new = versions(rows, list(key))
        batch, parameters = unnested(first.select(*key, "micros", "gone"))
        same = (present[at].equals(f"t.{present[at].sql}", f"b.{name}::{present[at].type}") for name, at in key.items())
        self._end(at("b.micros::bigint"), "b.gone::boolean", batch, " AND ".join(same), parameters)
        self._session.copy(
            self._relation.sql,
            [*(column.sql for column in present), VALID_FROM, VALID_TO, DELETED],
            new.select(*(f"c{place}" for place in range(len(present))), _time("micros"), _time("until"), "deleted"),
        )

    def truncate(self, order: Order, micros: int) -> None:
        self._end(at(micros), "true")

    def _equal(self, table: PostgresTable, order: Order, micros: int) -> None:
        present, history, rows, moment = self._present, self._relation, table.relation.sql, at(micros)
        values = [
            f"s.{own.sql}" if own.type == kept.type else f"({text_of(f's.{own.sql}')})::{kept.type}"
            for own, kept in zip(table.stored(), present, strict=True)
        ]
        key = [present[place] for place in table.target.key_places]
        same_key = " AND ".join(
            present[at].equals(f"t.{present[at].sql}", values[at]) for at in table.target.key_places
        )
        same = same_values([f"t.{column.sql}" for column in present], values)
        with self._session.scanning():
            self._end(
                moment,
                "false",
                "",
                f"{VALID_TO} IS NULL AND NOT EXISTS (SELECT FROM {rows} s WHERE {same_key} AND {same})",
            )
            self._session.run(
                f"UPDATE {history.sql} t SET {DELETED} = NOT EXISTS (SELECT FROM {rows} s WHERE {same_key}) "
                f"WHERE {VALID_TO} = {moment}; "
                f"INSERT INTO {history.sql} ({', '.join(column.sql for column in present)}, {VALID_FROM}, {DELETED}) "
                f"SELECT {', '.join(values)}, {moment}, false FROM {rows} s "
                f"WHERE NOT EXISTS (SELECT FROM {history.sql} t WHERE {same_key} AND {VALID_TO} IS NULL)"
            )
        if history.key() != {*(column.name for column in key), VALID_TO}:
            history.drop_key()
            history.add_key([*(column.sql for column in key), _END], primary=False)

    def _type(self, table: PostgresTable, column: Column, former: HistoryColumn | None) -> ColumnType:
        """The warehouse's own catalog has the type that counts."""
        return column.type

    def _lay_out(self, table: PostgresTable, former: HistoryLayout) -> None:
        history = self._relation
        stored = {column.number: column for column in history.columns} if history.exists() else {}
        wanted = [
            StoredColumn(
                kept.slot, stored_name(kept), self._holding_all(stored.get(kept.slot), own.type), missing=column.missing
            )
            for kept, own, column in zip(self.layout.present, table.stored(), table.target.columns, strict=True)
        ]
        dropped = (column for column in self.layout.columns if column.dropped_at is not None and column.slot in stored)
        wanted += [replace(stored[column.slot], name=stored_name(column)) for column in dropped]
        if history.exists():
            history.conform(0, wanted, by_number=True)
        else:
            history.create(0, wanted, _OWN_COLUMNS)
            history.let_read()

    def _holding_all(self, stored: StoredColumn | None, wanted: str) -> str:
        """The table's type if that holds every old value too; else a number of any size, or text."""
        if stored is None or wanted in (stored.type, TEXT):
            return wanted
        is_number = all(type_.startswith("numeric") and not type_.endswith("]") for type_ in (stored.type, wanted))
        there = f"({text_of(stored.sql)})::{wanted}"
        differs = f"{there} <> {stored.sql}" if is_number else f"{text_of(there)} <> {text_of(stored.sql)}"
        try:
            with self._session.connection.transaction():
                if not self._session.run(f"SELECT FROM {self._relation.sql} WHERE {differs} LIMIT 1").rowcount:
                    return wanted
        except psycopg.DataError:
            pass
        return "numeric" if is_number else TEXT

    def _drop_columns(self, gone: Collection[HistoryColumn]) -> None:
        if self._relation.is_ours():
            slots = {column.slot for column in gone}
            self._relation.purge([column.name for column in self._relation.columns if column.number in slots])

    def forget(self, key: Mapping[str, str]) -> None:
        columns = [
            self._relation.column(each.slot) for name in key for each in self.layout.columns if each.name == name
        ]
        same = " AND ".join(c.equals(c.sql, f"${place}::text::{c.type}") for place, c in enumerate(columns, 1))
        self._session.run(f"DELETE FROM {self._relation.sql} WHERE {same}", list(key.values()))

    def _delete_ended(self, before: int) -> bool:
        return self._session.run(f"DELETE FROM {self._relation.sql} WHERE {VALID_TO} <= {at(before)}").rowcount > 0

    def _drop(self) -> None:
        if self._relation.is_ours():
            self._relation.purge([column.name for column in self._relation.columns])

    def _add_gap(self, after: int | None, until: int) -> None:
        self._session.run(
            f"INSERT INTO {self._gaps} VALUES ($1, $2, {at('$3::bigint')}, {at('$4::bigint')})",
            [*self._session.names.table(self.layout.route), after, until],
        )

    def _drop_gaps(self, ended_by: int | None) -> None:
        self._session.run(
            f"DELETE FROM {self._gaps} WHERE (table_schema, table_name) = ($1, $2) "
            f"AND coalesce(ends_at <= {at('$3::bigint')}, true)",
            [*self._session.names.table(self.layout.route), ended_by],
        )
