"""Changes one DuckDB table: its rows, and its columns."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from cdcctl.tables.patterns import literal, quote
from cdcctl.tables.schema import Column, TableSchema
from cdcctl.tables.types import TEXT, ColumnType
from cdcctl.warehouses.duckdb.staging import stage
from cdcctl.warehouses.duckdb_sql import numerics, types
from cdcctl.warehouses.duckdb_sql.queries import Connection
from cdcctl.warehouses.duckdb_sql.types import unpadded
from cdcctl.warehouses.loading.faults import MISSING_ROW, Diverged
from cdcctl.warehouses.loading.table import Table, Target

_COLUMNS = """
    SELECT column_name FROM duckdb_columns()
    WHERE database_name = current_database() AND schema_name = ? AND table_name = ?"""


@dataclass(frozen=True)
class _Mapping:
    """For each column of a frame (c0, c1, ...), where it goes and how it is read."""

    columns: list[str]
    values: list[str]


def _ordinary(values: pl.Series, type_: ColumnType) -> bool:
    pattern = types.ordinary(type_)
    return pattern is not None and values.str.contains(pattern).all()


def _has_own_scale(column: Column) -> bool:
    return column.type.compared_as == "numeric"


class DuckDBTable(Table):
    def __init__(self, connection: Connection, target: Target) -> None:
        super().__init__(target)
        self._connection = connection
        self._columns = target.columns
        self._shown = quote(target.route.target_schema, target.route.target_name)
        self._staged = quote(target.route.target_schema, target.staged_name)
        self.name = self._staged if target.staged else self._shown

    def type(self, column: Column) -> ColumnType:
        if column.number in self.widened:
            return TEXT
        return numerics.decimal(self.scales.get(column.number, 0)) if _has_own_scale(column) else column.type

    def text(self, column: Column) -> str:
        """SQL for a stored value as Postgres's text, without what comparisons pass over."""
        return unpadded(types.render(quote(column.target), self.type(column)), column.type)

    def fetch(self, keys: pl.DataFrame, places: Sequence[int]) -> dict[int, Sequence[Any]]:
        """Some columns of the rows with these keys, as the topic would carry them, by each key's number."""
        stage(self._connection, keys.with_row_index("number"))
        keyed = ((int(name[1:]), name) for name in keys.columns)
        same = " AND ".join(
            f"t.{quote(self._columns[at].target)} = "
            + types.from_topic(unpadded(f"b.{name}", self._columns[at].type), self.type(self._columns[at]))
            for at, name in keyed
        )
        wanted = (self._columns[at] for at in places)
        picks = "".join(
            f", {types.render(f't.{quote(c.target)}', self.type(c)) if c.wire == 'string' else f't.{quote(c.target)}'}"
            for c in wanted
        )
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

    def widen_for(self, rows: pl.DataFrame) -> bool:
        for column in (misfits := self._misfits(rows)):
            self._widen(column, rows)
        return bool(misfits)

    def _misfits(self, rows: pl.DataFrame) -> list[Column]:
        """The columns whose type cannot hold one of these rows' values."""
        checks, found = [], []
        for index, column in enumerate(self._columns):
            values, type_ = rows[f"c{index}"], self.type(column)
            if _has_own_scale(column):
                found += [] if type_ == TEXT or numerics.all_fit(values, type_.scale) else [column]
            elif (check := types.fits(f"c{index}", type_)) and not _ordinary(values, type_):
                checks.append((column, check))
        if not checks:
            return found
        stage(self._connection, rows)
        picks = ", ".join(f"bool_and({check})" for _, check in checks)
        fitting = self._connection.execute(f"SELECT {picks} FROM _cdc_batch").fetchall()[0]
        return found + [column for (column, _), fits in zip(checks, fitting, strict=True) if fits is False]

    def _widen(self, column: Column, rows: pl.DataFrame) -> None:
        """Gives the column a type that holds these rows' values too: a larger scale, or else text."""
        stored = types.render(quote(column.target), self.type(column))
        if _has_own_scale(column):
            stage(self._connection, rows)
            arriving = f"SELECT c{self._columns.index(column)} FROM _cdc_batch"
            self._choose_scale(column, f"SELECT {stored} AS text FROM {self.name} UNION ALL {arriving}")
        else:
            self.widened.add(column.number)
        self._convert(column, stored)

    def _choose_scale(self, column: Column, texts: str) -> None:
        (scale,) = self._connection.execute(numerics.best_scale(texts)).fetchall()[0]
        if scale is None:
            self.widened.add(column.number)
        else:
            self.widened.discard(column.number)
            self.scales[column.number] = scale

    def _convert(self, column: Column, text: str) -> None:
        """Gives the column its present type, with the value of this text in each row."""
        type_ = self.type(column)
        using = types.parse(f"({unpadded(text, column.type)})", type_)
        self._connection.execute(
            f"ALTER TABLE {self.name} ALTER {quote(column.target)} TYPE {types.sql_type(type_)} USING {using}"
        )

    def apply(self, rows: pl.DataFrame) -> None:
        # Before rows are matched with each other, as the stored ones are matched with them.
        rows = rows.with_columns(
            numerics.trim(pl.col(f"c{index}"))
            if _has_own_scale(column)
            else pl.col(f"c{index}").str.strip_chars_end(" ")
            for index, column in enumerate(self._columns)
            if column.type.compared_as
        )
        mapping = _Mapping(
            [quote(column.target) for column in self._columns],
            [types.from_topic(f"c{index}", self.type(column)) for index, column in enumerate(self._columns)],
        )
        (self._apply_counts if self.target.is_bag else self._upsert)(mapping, rows)

    def _upsert(self, mapping: _Mapping, rows: pl.DataFrame) -> None:
        latest, key = self.target.latest(rows), self.target.key_places
        stage(self._connection, latest)
        keys = "".join(f", {mapping.values[index]} AS k{index}" for index in key)
        # Plain equality lets DuckDB skip the row groups that cannot hold the keys.
        equals = "IS NOT DISTINCT FROM" if any(latest[f"c{index}"].has_nulls() for index in key) else "="
        same = " AND ".join(f"t.{mapping.columns[index]} {equals} b.k{index}" for index in key) or "true"
        self._connection.execute(
            f"DELETE FROM {self.name} AS t USING (SELECT 1{keys} FROM _cdc_batch) AS b WHERE {same};"
            f"INSERT INTO {self.name} ({', '.join(mapping.columns)}) "
            f"SELECT {', '.join(mapping.values)} FROM _cdc_batch WHERE NOT gone"
        )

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
        stored = types.render(quote(old.target), self.type(old))
        if _has_own_scale(new):
            self._choose_scale(new, f"SELECT {stored} AS text FROM {self.name}")
        elif new.type == TEXT:
            self.widened.discard(new.number)
        self._convert(new, stored)

    def _add(self, column: Column) -> None:
        missing = "NULL::VARCHAR" if column.missing is None else literal(column.missing)
        check = types.fits(missing, column.type)
        if _has_own_scale(column):
            self._choose_scale(column, f"SELECT {missing} AS text")
        elif check and not self._connection.execute(f"SELECT {check}").fetchall()[0][0]:
            self.widened.add(column.number)
        type_ = types.sql_type(self.type(column))
        self._connection.execute(f"ALTER TABLE {self.name} ADD COLUMN {quote(column.target)} {type_}")
        if column.missing is not None:
            # Unlike an UPDATE, this leaves the table free for more ALTERs in the transaction.
            self._convert(column, missing)
