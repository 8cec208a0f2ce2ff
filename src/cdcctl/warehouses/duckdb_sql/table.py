"""A table whose values DuckDB reads from Postgres's text. Each column gets a type that holds all of them."""

from abc import abstractmethod

import polars as pl

from cdcctl.tables.patterns import literal, quote
from cdcctl.tables.schema import Column
from cdcctl.tables.types import TEXT, ColumnType
from cdcctl.warehouses.duckdb_sql import numerics, types
from cdcctl.warehouses.duckdb_sql.queries import Connection
from cdcctl.warehouses.duckdb_sql.staging import stage
from cdcctl.warehouses.loading.table import Table, Target


def _ordinary(values: pl.Series, type_: ColumnType) -> bool:
    pattern = types.ordinary(type_)
    return pattern is not None and values.str.contains(pattern).all()


def _has_own_scale(column: Column) -> bool:
    return column.type.compared_as == "numeric"


def missing_text(column: Column) -> str:
    """SQL for what the rows hold that are older than the column."""
    return "NULL::VARCHAR" if column.missing is None else literal(column.missing)


def holding_all(connection: Connection, relation: str, text: str, wanted: ColumnType) -> ColumnType:
    """For a history: the table's type if that holds every old value too; else a wider decimal, or text."""
    texts = f"(SELECT {text} AS text FROM {relation} WHERE {text} NOTNULL)"
    if wanted.kind == "decimal" and not wanted.array:
        numbers = rf"SELECT if(regexp_full_match(text, '-?[0-9]+(\.[0-9]+)?'), text, 'NaN') AS text FROM {texts}"
        least = f"SELECT {literal('0.' + '0' * (wanted.scale - 1) + '1' if wanted.scale else '0')}"
        ((scale,),) = connection.execute(numerics.best_scale(f"{numbers} UNION ALL {least}")).fetchall()
        return TEXT if scale is None else numerics.decimal(scale)
    fits = f"TRY({types.render(types.parse('text', wanted), wanted)}) IS NOT DISTINCT FROM text"
    return TEXT if connection.execute(f"FROM {texts} WHERE NOT ({fits}) LIMIT 1").fetchall() else wanted


class TypedTable(Table):
    def __init__(self, connection: Connection, target: Target) -> None:
        super().__init__(target)
        self._connection = connection
        self._columns = target.columns

    @abstractmethod
    def relation(self) -> str:
        """SQL for the rows."""

    @abstractmethod
    def _convert(self, column: Column, text: str) -> None:
        """Gives the column its present type, with the value of this text in each row."""

    def _declared(self, column: Column) -> ColumnType:
        return column.type

    def _fits(self, value: str, type_: ColumnType) -> str | None:
        return types.fits(value, type_)

    def type(self, column: Column) -> ColumnType:
        if column.number in self.widened:
            return TEXT
        if _has_own_scale(column):
            return numerics.decimal(self.scales.get(column.number, 0))
        return self._declared(column)

    def text(self, column: Column) -> str:
        """SQL for a stored value as Postgres's text, without what comparisons pass over."""
        return types.unpadded(types.render(quote(column.target), self.type(column)), column.type)

    def _parsed(self, column: Column, text: str) -> str:
        return types.parse(f"({types.unpadded(text, column.type)})", self.type(column))

    def _as_on_topic(self, column: Column, value: str) -> str:
        return types.render(value, self.type(column)) if column.wire == "string" else value

    def unpadded(self, rows: pl.DataFrame) -> pl.DataFrame:
        """So that rows are matched with each other as the stored ones are matched with them."""
        trimmed = [
            numerics.trim(pl.col(name)) if _has_own_scale(column) else pl.col(name).str.strip_chars_end(" ")
            for place, column in enumerate(self._columns)
            if column.type.compared_as and (name := f"c{place}") in rows
        ]
        return rows.with_columns(trimmed) if trimmed else rows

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
            elif (check := self._fits(f"c{index}", type_)) and not _ordinary(values, type_):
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
            present = f"SELECT {stored} AS text FROM {self.relation()}"
            stage(self._connection, rows)
            self._choose_scale(column, f"{present} UNION ALL SELECT c{self._columns.index(column)} FROM _cdc_batch")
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

    def _choose_changed_type(self, old: Column, new: Column) -> str:
        """Returns SQL for the stored values' text."""
        stored = types.render(quote(old.target), self.type(old))
        if _has_own_scale(new):
            self._choose_scale(new, f"SELECT {stored} AS text FROM {self.relation()}")
        elif new.type == TEXT:
            self.widened.discard(new.number)
        return stored

    def _choose_added_type(self, column: Column) -> None:
        check = self._fits(missing_text(column), self._declared(column))
        if _has_own_scale(column):
            self._choose_scale(column, f"SELECT {missing_text(column)} AS text")
        elif check and not self._connection.execute(f"SELECT {check}").fetchall()[0][0]:
            self.widened.add(column.number)
