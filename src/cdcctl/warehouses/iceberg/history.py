"""A table's history in Iceberg: a table of its own, with one row for each version."""

from collections.abc import Collection, Mapping
from functools import partial

import polars as pl

from cdcctl.tables.patterns import literal, quote
from cdcctl.tables.schema import Column
from cdcctl.tables.types import TEXT, ColumnType
from cdcctl.warehouses.duckdb_sql import numerics
from cdcctl.warehouses.duckdb_sql.queries import Connection
from cdcctl.warehouses.duckdb_sql.staging import stage
from cdcctl.warehouses.duckdb_sql.table import holding_all, missing_text
from cdcctl.warehouses.duckdb_sql.types import parse, render, unpadded
from cdcctl.warehouses.iceberg import types
from cdcctl.warehouses.iceberg.dataset import Dataset
from cdcctl.warehouses.iceberg.records import Field
from cdcctl.warehouses.iceberg.replica import Replica
from cdcctl.warehouses.iceberg.table import IcebergTable
from cdcctl.warehouses.loading.history import DELETED, VALID_FROM, VALID_TO, History, Order, versions
from cdcctl.warehouses.loading.layouts import HistoryColumn, HistoryLayout

_TIME = ColumnType(kind="timestamptz")
_FROM, _TO = Field(number=-1, name=VALID_FROM, type=_TIME), Field(number=-2, name=VALID_TO, type=_TIME)
_OWN_FIELDS = [_FROM, _TO, Field(number=-3, name=DELETED, type=ColumnType(kind="bool"))]


def _text(column: HistoryColumn) -> str:
    return unpadded(render(quote(column.name), column.shown), column.type)


def _digest(columns: Collection[HistoryColumn]) -> str:
    return f"md5(to_json([{', '.join(render(quote(column.name), column.shown) for column in columns)}]))"


def _ended(rows: str, moment: str, deleted: str) -> str:
    """A version that the same transaction began was never committed."""
    return (
        f"SELECT * REPLACE ({moment} AS {VALID_TO}, {deleted} AS {DELETED}) FROM {rows} WHERE {VALID_FROM} < {moment}"
    )


class IcebergHistory(History[IcebergTable]):
    """Its index finds a version by the table's key and the version's end."""

    def __init__(self, connection: Connection, replica: Replica, layout: HistoryLayout) -> None:
        super().__init__(layout)
        self._connection = connection
        self._replica = replica

    @property
    def _dataset(self) -> Dataset:
        return self._replica.dataset("history")

    @property
    def _fields(self) -> list[Field]:
        return [*(Field(number=c.slot, name=c.name, type=c.shown) for c in self.layout.columns), *_OWN_FIELDS]

    def _key(self, table: IcebergTable) -> list[HistoryColumn]:
        return [self.layout.present[place] for place in table.target.key_places]

    def append(self, table: IcebergTable, generation: int, rows: pl.DataFrame) -> None:
        rows = table.unpadded(rows)
        for place, (own, kept) in enumerate(zip(table.target.columns, self.layout.present, strict=True)):
            # The scale that old values need may leave too few digits for a new one.
            is_wider = kept.shown.kind == "decimal" and kept.shown != table.type(own)
            if is_wider and not numerics.all_fit(
                rows.select(numerics.trim(pl.nth(place))).to_series(), kept.shown.scale
            ):
                dataset, columns = self._dataset, self.layout.columns
                self.layout = self.layout.but(columns=[c.but(shown=TEXT) if c == kept else c for c in columns])
                dataset.reshape(self._fields, {kept.slot: _text(kept)})
        unchanging = IcebergHistory(self._connection, self._replica, self.layout)
        self._replica.defer("history", rows, partial(unchanging._write, table))

    def _write(self, table: IcebergTable, dataset: Dataset, rows: pl.DataFrame) -> None:
        values = {}
        for place, (own, kept) in enumerate(zip(table.target.columns, self.layout.present, strict=True)):
            value, is_text = f"c{place}", own.wire == "string"
            text = value if is_text else render(value, own.type)
            values[kept.name] = parse(text, kept.shown) if is_text or kept.shown != own.type else value
        key = [column.name for column in self._key(table)]
        first, new = versions(rows, [f"c{place}" for place in table.target.key_places])

        stage(self._connection, first)
        picks, names = ", ".join(f"{values[name]} AS {quote(name)}" for name in key), ", ".join(map(quote, key))
        ends = f"(SELECT {picks}, make_timestamptz(micros) AS _cdc_moment, gone AS _cdc_gone FROM _cdc_batch)"
        # The present version, or the one that an earlier part of the same transaction ended.
        stored = dataset.look_up(f"SELECT {names}, unnest([NULL, _cdc_moment]) AS {VALID_TO} FROM {ends}", delete=True)
        dataset.insert(_ended(f"{stored} JOIN {ends} USING ({names})", "_cdc_moment", "_cdc_gone"))

        stage(self._connection, new)
        picks = "".join(f"{values.get(c.name, 'NULL')} AS {quote(c.name)}, " for c in self.layout.columns)
        times = f"make_timestamptz(micros) AS {VALID_FROM}, make_timestamptz(until) AS {VALID_TO}"
        dataset.insert(f"SELECT {picks}{times}, deleted AS {DELETED} FROM _cdc_batch")

    def truncate(self, order: Order, micros: int) -> None:
        dataset, moment = self._dataset, f"make_timestamptz({micros})"
        reaching = f"coalesce({VALID_TO} >= {moment}, true)"
        rows = f"(FROM {dataset.relation()} WHERE {reaching})"
        dataset.delete_where(reaching)
        dataset.insert(_ended(rows, moment, "true"))

    def _equal(self, table: IcebergTable, order: Order, micros: int) -> None:
        present, moment = self.layout.present, f"make_timestamptz({micros})"
        picks = [
            f"{quote(own.target) if table.type(own) == kept.shown else parse(table.text(own), kept.shown)} "
            f"AS {quote(kept.name)}"
            for own, kept in zip(table.target.columns, present, strict=True)
        ]
        picks += [f"NULL AS {quote(column.name)}" for column in self.layout.columns if column not in present]
        rows, dataset = f"(SELECT {', '.join(picks)} FROM {table.relation()})", self._dataset
        known, whole, key = dataset.relation(), _digest(present), _digest(self._key(table))
        is_outdated = f"{VALID_TO} IS NULL AND {whole} NOT IN (SELECT {whole} FROM {rows})"
        if dataset.delete_where(is_outdated):
            dataset.insert(
                _ended(f"(FROM {known} WHERE {is_outdated})", moment, f"{key} NOT IN (SELECT {key} FROM {rows})")
            )
        dataset.insert(
            f"SELECT *, {moment} AS {VALID_FROM}, NULL AS {VALID_TO}, false AS {DELETED} FROM {rows} "
            f"WHERE {whole} NOT IN (SELECT {whole} FROM {known} WHERE {VALID_TO} IS NULL)"
        )

    def _type(self, table: IcebergTable, column: Column, former: HistoryColumn | None) -> ColumnType:
        wanted = table.type(column)
        if former is None or wanted == TEXT or types.can_promote(former.shown, wanted):
            return wanted
        rows, text = self._dataset.relation(), _text(former)
        far = f"FROM {rows} WHERE NOT {types.is_within_calendar(text, wanted)} LIMIT 1"
        return TEXT if self._connection.execute(far).fetchall() else holding_all(self._connection, rows, text, wanted)

    def _lay_out(self, table: IcebergTable, former: HistoryLayout) -> None:
        key = [*(column.slot for column in self._key(table)), _TO.number]
        if not former.columns:
            self._replica.create("history", self._fields, key)
            return
        dataset, stored, values = self._dataset, {column.slot: column for column in former.columns}, {}
        for own, kept in zip(table.target.columns, self.layout.present, strict=True):
            if (old := stored.get(kept.slot)) and not types.can_promote(old.shown, kept.shown):
                values[kept.slot] = parse(f"({_text(old)})", kept.shown)
            elif old is None and own.missing is not None:
                values[kept.slot] = parse(f"({unpadded(missing_text(own), own.type)})", kept.shown)
        dataset.version = dataset.version.but(key=key)
        dataset.reshape(self._fields, values)

    def _drop_columns(self, gone: Collection[HistoryColumn]) -> None:
        """Older snapshots still have them, until those expire or a purge ends them."""
        if gone:
            self._dataset.reshape(self._fields, {}, rewrite=True)

    def forget(self, key: Mapping[str, str]) -> None:
        columns = ((c, literal(key[c.name])) for c in self.layout.columns if c.name in key)
        dataset = self._dataset
        dataset.delete_where(
            " AND ".join(f"{quote(c.name)} = {parse(unpadded(v, c.type), c.shown)}" for c, v in columns)
        )
        dataset.reshape(self._fields, {}, rewrite=True)

    def _delete_ended(self, before: int) -> bool:
        return self._dataset.delete_where(f"{VALID_TO} <= make_timestamptz({before})")

    def _drop(self) -> None:
        self._replica.drop("history")

    def _add_gap(self, after: int | None, until: int) -> None:
        self._replica.record = self._replica.record.but(gaps=[*self._replica.record.gaps, (after, until)])

    def _drop_gaps(self, ended_by: int | None) -> None:
        record = self._replica.record
        self._replica.record = record.but(
            gaps=[gap for gap in record.gaps if ended_by is not None and gap[1] > ended_by]
        )
