"""Changes one Iceberg table: its rows, and its columns."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from cdcctl.tables.patterns import quote
from cdcctl.tables.schema import Column, TableSchema
from cdcctl.tables.types import ColumnType
from cdcctl.warehouses.duckdb_sql.queries import Connection
from cdcctl.warehouses.duckdb_sql.staging import stage
from cdcctl.warehouses.duckdb_sql.table import TypedTable, missing_text
from cdcctl.warehouses.duckdb_sql.types import from_topic
from cdcctl.warehouses.iceberg import types
from cdcctl.warehouses.iceberg.dataset import GONE, Dataset
from cdcctl.warehouses.iceberg.records import Field, Part
from cdcctl.warehouses.iceberg.replica import Replica
from cdcctl.warehouses.loading.table import Target

_NUMBER = "_cdc_number"


class IcebergTable(TypedTable):
    def __init__(self, connection: Connection, replica: Replica, target: Target) -> None:
        super().__init__(connection, target)
        self._replica = replica
        self._part: Part = "staged" if target.staged else "shown"

    def _declared(self, column: Column) -> ColumnType:
        return types.held_as(column.type)

    def _fits(self, value: str, type_: ColumnType) -> str | None:
        return types.fits(value, type_)

    def _field(self, column: Column) -> Field:
        return Field(number=column.number, name=column.target, type=self.type(column))

    def relation(self) -> str:
        return self._replica.dataset(self._part).relation()

    def create(self) -> None:
        self._replica.create(
            "staged", list(map(self._field, self._columns)), self.target.key, is_bag=self.target.is_bag
        )

    def show(self) -> None:
        self._replica.show()

    def _convert(self, column: Column, text: str) -> None:
        dataset = self._replica.dataset(self._part)
        fields = [self._field(column) if each.number == column.number else each for each in dataset.version.fields]
        dataset.reshape(fields, {column.number: self._parsed(column, text)})

    def alter(self, table_schema: TableSchema) -> None:
        """Format 2 has no defaults, and few changes of type, so only these write the rows anew."""
        former, values = {column.number: column for column in self._columns}, dict[int, str]()
        for column in table_schema.copied:
            if (old := former.pop(column.number, None)) is None:
                self._choose_added_type(column)
                values |= {} if column.missing is None else {column.number: self._parsed(column, missing_text(column))}
            elif old.type != column.type:
                was, text = self.type(old), self._choose_changed_type(old, column)
                if not types.can_promote(was, self.type(column)) or old.type.compared_as != column.type.compared_as:
                    values[column.number] = self._parsed(column, text)
        self.widened -= former.keys()
        dataset = self._replica.dataset(self._part)
        dataset.version = dataset.version.but(key=table_schema.key, is_bag=not table_schema.key)
        dataset.reshape(list(map(self._field, table_schema.copied)), values)

    def _typed(self, places: Sequence[int]) -> str:
        """A select list on the staged batch."""
        columns = ((place, self._columns[place]) for place in places)
        return ", ".join(f"{from_topic(f'c{place}', self.type(c))} AS {quote(c.target)}" for place, c in columns)

    def apply(self, rows: pl.DataFrame) -> None:
        self._replica.defer(self._part, self.unpadded(rows), self._write)

    def _write(self, dataset: Dataset, rows: pl.DataFrame) -> None:
        stage(self._connection, rows if self.target.is_bag else self.target.latest(rows))
        typed = f"SELECT {self._typed(range(len(self._columns)))}, gone AS {GONE} FROM _cdc_batch"
        if not self.target.is_bag:
            dataset.upsert(typed)
        else:
            (dataset.apply_counts if rows["gone"].any() else dataset.insert)(typed)

    def truncate(self) -> None:
        self._replica.discard(self._part)
        self._replica.dataset(self._part).clear()

    def fetch(self, keys: pl.DataFrame, places: Sequence[int]) -> dict[int, Sequence[Any]]:
        asked, found = self.unpadded(keys).with_row_index(_NUMBER), dict[int, Sequence[Any]]()
        if waiting := self._replica.waiting(self._part):
            newest = self.target.latest(pl.concat(waiting).join(asked, keys.columns, maintain_order="left"))
            values = newest.filter(~pl.col("gone")).select(_NUMBER, *(f"c{place}" for place in places))
            found, asked = {n: rest for n, *rest in values.rows()}, asked.join(newest, _NUMBER, how="anti")
        if asked.is_empty():
            return found
        stage(self._connection, asked)
        typed = f"SELECT {self._typed(self.target.key_places)}, {_NUMBER} FROM _cdc_batch"
        rows = self._replica.stored(self._part).look_up(typed)
        picks = "".join(f", {self._as_on_topic(c, quote(c.target))}" for c in map(self._columns.__getitem__, places))
        key = ", ".join(quote(self._columns[place].target) for place in self.target.key_places)
        stored = self._connection.execute(f"SELECT {_NUMBER}{picks} FROM {rows} JOIN ({typed}) USING ({key})")
        return found | {number: values for number, *values in stored.fetchall()}

    def keep_only(self, names: Mapping[str, str]) -> None:
        replica = self._replica
        replica.drop("staged")
        shown = replica.record.shown
        if not (kept := [field for field in (shown.fields if shown else ()) if field.name in names]):
            replica.drop("shown")
            return
        dataset = replica.dataset("shown")
        dataset.version = dataset.version.but(key=None)  # It gets no more changes, until a new copy replaces it.
        dataset.reshape(kept, {}, rewrite=True)
