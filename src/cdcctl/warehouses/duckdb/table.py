"""Changes one DuckDB table: its rows, and its columns."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from cdcctl.tables.patterns import quote
from cdcctl.tables.schema import Column, TableSchema
from cdcctl.tables.types import TEXT
from cdcctl.warehouses.duckdb_sql import types
from cdcctl.warehouses.duckdb_sql.queries import Connection
from cdcctl.warehouses.duckdb_sql.staging import stage
from cdcctl.warehouses.duckdb_sql.table import TypedTable, missing_text
from cdcctl.warehouses.loading.faults import MISSING_ROW, Diverged
from cdcctl.warehouses.loading.table import Target

# DuckDB plans a list of so many in half the time of a join.
_FEW_KEYS = 50
_COLUMNS = """
    SELECT column_name FROM duckdb_columns()
    WHERE database_name = current_database() AND schema_name = ? AND table_name = ?"""


@dataclass(frozen=True)
class _Mapping:
    """For each column of a frame (c0, c1, ...), where it goes and how it is read."""

    columns: list[str]
    values: list[str]


class DuckDBTable(TypedTable):
    def __init__(self, connection: Connection, target: Target) -> None:
        super().__init__(connection, target)
        self._shown = quote(target.route.target_schema, target.route.target_name)
        self._staged = quote(target.route.target_schema, target.staged_name)
        self.name = self._staged if target.staged else self._shown

    def relation(self) -> str:
        return self.name

    def fetch(self, keys: pl.DataFrame, places: Sequence[int]) -> dict[int, Sequence[Any]]:
        stage(self._connection, self.unpadded(keys).with_row_index("number"))
        keyed = ((self._columns[int(name[1:])], name) for name in keys.columns)
        same = " AND ".join(f"t.{quote(c.target)} = {types.from_topic(f'b.{name}', self.type(c))}" for c, name in keyed)
        wanted = (self._columns[at] for at in places)
        picks = "".join(f", {self._as_on_topic(column, f't.{quote(column.target)}')}" for column in wanted)
        found = self._connection.execute(f"SELECT b.number{picks} FROM {self.name} AS t JOIN _cdc_batch AS b ON {same}")
        return {number: values for number, *values in found.fetchall()}

    def create(self) -> None:
        columns = ", ".join(f"{quote(column.target)} {types.sql_type(self.type(column))}" for column in self._columns)
        self._connection.execute(f"CREATE SCHEMA IF NOT EXISTS {quote(self.target.route.target_schema)}")
        self._connection.execute(f"CREATE OR REPLACE TABLE {self._staged} ({columns})")

    def show(self) -> None:
        self._connection.execute(
            f"DROP TABLE IF EXISTS {self._shown};"
            f"ALTER TABLE {self._staged} RENAME TO {quote(self.target.route.target_name)}"
        )

    def keep_only(self, names: Mapping[str, str]) -> None:
        route = self.target.route
        found = self._connection.execute(_COLUMNS, [route.target_schema, route.target_name]).fetchall()
        gone = [name for (name,) in found if name not in names]
        self._connection.execute(f"DROP TABLE IF EXISTS {self._staged}")
        if len(gone) == len(found):
            self._connection.execute(f"DROP TABLE IF EXISTS {self._shown}")
            return
        for name in gone:
            self._connection.execute(f"ALTER TABLE {self._shown} DROP COLUMN {quote(name)}")

    def truncate(self) -> None:
        self._connection.execute(f"DELETE FROM {self.name}")

    def _convert(self, column: Column, text: str) -> None:
        self._connection.execute(
            f"ALTER TABLE {self.name} ALTER {quote(column.target)} TYPE {types.sql_type(self.type(column))} "
            f"USING {self._parsed(column, text)}"
        )

    def apply(self, rows: pl.DataFrame) -> None:
        mapping = _Mapping(
            [quote(column.target) for column in self._columns],
            [types.from_topic(f"c{index}", self.type(column)) for index, column in enumerate(self._columns)],
        )
        (self._apply_counts if self.target.is_bag else self._upsert)(mapping, self.unpadded(rows))

    def _upsert(self, mapping: _Mapping, rows: pl.DataFrame) -> None:
        latest, key = self.target.latest(rows), self.target.key_places
        stage(self._connection, latest)
        self._connection.execute(
            f"DELETE FROM {self.name} AS t {self._having_keys(mapping, latest, key)};"
            f"INSERT INTO {self.name} ({', '.join(mapping.columns)}) "
            f"SELECT {', '.join(mapping.values)} FROM _cdc_batch WHERE NOT gone"
        )

    def _having_keys(self, mapping: _Mapping, latest: pl.DataFrame, key: list[int]) -> str:
        has_nulls = any(latest[f"c{index}"].has_nulls() for index in key)
        if len(key) == 1 and len(latest) <= _FEW_KEYS and not has_nulls and latest[f"c{key[0]}"].dtype.is_integer():
            return f"WHERE t.{mapping.columns[key[0]]} IN ({', '.join(map(str, latest[f'c{key[0]}'].to_list()))})"
        keys = "".join(f", {mapping.values[index]} AS k{index}" for index in key)
        # Plain equality lets DuckDB skip the row groups that cannot hold the keys.
        equals = "IS NOT DISTINCT FROM" if has_nulls else "="
        same = " AND ".join(f"t.{mapping.columns[index]} {equals} b.k{index}" for index in key) or "true"
        return f"USING (SELECT 1{keys} FROM _cdc_batch) AS b WHERE {same}"

    def _apply_counts(self, mapping: _Mapping, rows: pl.DataFrame) -> None:
        """Without a key, a table is a bag: each distinct row is there some number of times."""
        stage(self._connection, rows)
        exact = [index for index, column in enumerate(self._columns) if types.has_equal_spellings(self.type(column))]
        places = range(len(self._columns))
        values = ", ".join(f"{value} AS v{index}" for index, value in enumerate(mapping.values))
        columns = ", ".join(f"v{index}" for index in places)
        # Counted as they are on the topic, since grouping takes -0 for 0, in lists too. Floats go by their text.
        floats = [index for index in places if self._columns[index].wire in ("float", "double")]
        groups = ", ".join(f"c{index}::VARCHAR" if index in floats else f"c{index}" for index in places)
        picks = ", ".join(f"first(c{index}) AS c{index}" if index in floats else f"c{index}" for index in places)
        counted = (
            f"(SELECT {values}, n FROM (SELECT {picks}, sum(CASE WHEN gone THEN -1 ELSE 1 END)::BIGINT AS n "
            f"FROM _cdc_batch GROUP BY {groups}))"
        )
        if rows["gone"].any():
            self._delete_counts(mapping.columns, counted, exact)
        self._connection.execute(
            f"INSERT INTO {self.name} ({', '.join(mapping.columns)}) "
            f"SELECT {columns} FROM (SELECT *, unnest(range(n)) FROM {counted} WHERE n > 0)"
        )

    def _delete_counts(self, columns: Sequence[str], counted: str, exact: Collection[int]) -> None:
        same = " AND ".join(
            f"t.{column}{cast} IS NOT DISTINCT FROM b.v{index}{cast}"
            for index, column in enumerate(columns)
            for cast in ["::VARCHAR" if index in exact else ""]
        )
        (wanted,) = self._connection.execute(f"SELECT coalesce(-sum(n), 0) FROM {counted} WHERE n < 0").fetchall()[0]
        (deleted,) = self._connection.execute(
            f"DELETE FROM {self.name} WHERE rowid IN (SELECT t.rowid FROM {self.name} AS t "
            f"JOIN (SELECT *, row_number() OVER () AS id FROM {counted} WHERE n < 0) AS b ON {same} "
            "QUALIFY row_number() OVER (PARTITION BY b.id) <= -b.n)"
        ).fetchall()[0]
        if deleted != wanted:
            raise Diverged(MISSING_ROW)

    def alter(self, table_schema: TableSchema) -> None:
        """Columns are matched by their numbers in the source, so a rename keeps its values."""
        old = {column.number: column for column in self._columns}
        new = {column.number: column for column in table_schema.copied}
        for column in (column for number, column in new.items() if number not in old):
            self._add(column)
        for number, column in old.items():
            name = quote(column.target)
            if number not in new:
                self._connection.execute(f"ALTER TABLE {self.name} DROP COLUMN {name}")
                self.widened.discard(number)
                continue
            if new[number].type != column.type:
                self._change_type(column, new[number].but(target=column.target))
            if new[number].target != column.target:
                self._connection.execute(f"ALTER TABLE {self.name} RENAME {name} TO {quote(new[number].target)}")

    def migrate(self) -> None:
        """For a table of format 1, which held these as Postgres's text."""
        for column in self._columns:
            if column.type.compared_as:
                self._change_type(column.but(type=TEXT), column)

    def _change_type(self, old: Column, new: Column) -> None:
        self._convert(new, self._choose_changed_type(old, new))

    def _add(self, column: Column) -> None:
        self._choose_added_type(column)
        type_ = types.sql_type(self.type(column))
        self._connection.execute(f"ALTER TABLE {self.name} ADD COLUMN {quote(column.target)} {type_}")
        if column.missing is not None:
            # Unlike an UPDATE, this leaves the table free for more ALTERs in the transaction.
            self._convert(column, missing_text(column))
