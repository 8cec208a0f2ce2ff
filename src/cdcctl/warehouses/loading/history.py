"""A table's history, as the loader keeps it. A warehouse adds how the versions are stored."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import Generic, TypeVar

import polars as pl

from cdcctl.tables import names
from cdcctl.tables.schema import Column
from cdcctl.tables.types import ColumnType
from cdcctl.warehouses.loading.layouts import HistoryColumn, HistoryLayout
from cdcctl.warehouses.loading.table import Table

OwnTable = TypeVar("OwnTable", bound=Table)
VALID_FROM, VALID_TO, DELETED = "_cdc_valid_from", "_cdc_valid_to", "_cdc_deleted"
# A change's generation and serial.
Order = tuple[int, int]


def versions(rows: pl.DataFrame, key: list[str]) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Each key's first committed change, which ends its stored version; and the new versions, with their ends."""
    committed = rows.unique([*key, "micros"], keep="last", maintain_order=True)
    following = committed.with_columns(
        until=pl.col("micros").shift(-1).over(key), deleted=pl.col("gone").shift(-1).over(key).fill_null(False)
    )
    return committed.unique(key, keep="first"), following.filter(~pl.col("gone"))


class History(ABC, Generic[OwnTable]):
    def __init__(self, layout: HistoryLayout) -> None:
        self.layout = layout

    @abstractmethod
    def append(self, table: OwnTable, generation: int, rows: pl.DataFrame) -> None:
        """`rows` are as the table took them, each with its `serial` and its transaction's time, `micros`.

        A transaction may go on in the next call. Only its last state of a row is a version.
        """

    @abstractmethod
    def truncate(self, order: Order, micros: int) -> None: ...

    @abstractmethod
    def forget(self, key: Mapping[str, str]) -> None:
        """Deletes a row's versions. `key` gives a text for each of some columns, by their names."""

    def hide_keys(self) -> None:
        """A key column is being purged, so nothing that was worked out from it may stay."""

    def catch_up(self, table: OwnTable, order: Order, micros: int) -> None:
        """Adds a version for each row that differs from the table's, and records the span that was not observed."""
        self.align(table, micros)
        self._equal(table, order, micros)
        self._add_gap(self.layout.unobserved_after or None, micros)
        self.layout = self.layout.but(following=True, unobserved_after=None)

    def lose_track(self, after: int, *, following: bool) -> None:
        unobserved = self.layout.unobserved_after
        self.layout = self.layout.but(following=following, unobserved_after=after if unobserved is None else unobserved)

    def align(self, table: OwnTable, micros: int) -> None:
        """Takes the table's columns. One that the source has dropped keeps its old values."""
        layout, target = self.layout, table.target
        is_same = layout.oid == target.oid
        known = {column.number if is_same else column.name: column for column in layout.present}
        columns, slot = [], max((column.slot for column in layout.columns), default=0)
        for column in target.columns:
            former = known.pop(column.number if is_same else column.target, None)
            columns.append(
                HistoryColumn(
                    slot=former.slot if former else (slot := slot + 1),
                    name=column.target,
                    source_name=column.name,
                    number=column.number,
                    type=column.type,
                    shown=self._type(table, column, former),
                )
            )
        earlier = [column for column in layout.columns if column.dropped_at is not None]
        for dropped in [*(column.but(dropped_at=micros) for column in known.values()), *earlier]:
            columns.append(dropped.but(name=names.free(dropped.name, [other.name for other in columns], str.lower)))
        self.layout = layout.but(oid=target.oid, columns=columns)
        self._lay_out(table, layout)

    def drop_columns(self, gone: Collection[HistoryColumn]) -> None:
        self.layout = self.layout.but(columns=[column for column in self.layout.columns if column not in gone])
        self._drop_columns(gone)

    def expire(self, before: int) -> None:
        """Deletes the versions that had ended by then."""
        if self._delete_ended(before):
            self._drop_gaps(before)
            self._add_gap(None, before)

    def drop(self) -> None:
        self._drop()
        self._drop_gaps(None)

    @abstractmethod
    def _type(self, table: OwnTable, column: Column, former: HistoryColumn | None) -> ColumnType:
        """The table's type for the column, if that holds every old value too."""

    @abstractmethod
    def _lay_out(self, table: OwnTable, former: HistoryLayout) -> None:
        """Stores the present layout's columns. The versions that are older than one get its `missing` value."""

    @abstractmethod
    def _equal(self, table: OwnTable, order: Order, micros: int) -> None:
        """Ends and begins versions, so that the present ones are the table's rows."""

    @abstractmethod
    def _drop_columns(self, gone: Collection[HistoryColumn]) -> None: ...

    @abstractmethod
    def _delete_ended(self, before: int) -> bool:
        """Returns whether there were any."""

    @abstractmethod
    def _drop(self) -> None: ...

    @abstractmethod
    def _add_gap(self, after: int | None, until: int) -> None: ...

    @abstractmethod
    def _drop_gaps(self, ended_by: int | None) -> None:
        """Without a time, all."""
