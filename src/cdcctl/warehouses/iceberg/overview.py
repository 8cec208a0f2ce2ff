"""The rows of `_cdc.tables` and `_cdc.history_gaps`."""

from collections.abc import Callable

import pyarrow as pa

from cdcctl.tables.patterns import quote
from cdcctl.tables.schema import TableRoute
from cdcctl.tables.types import TEXT, ColumnType
from cdcctl.warehouses.iceberg.local_state import State
from cdcctl.warehouses.iceberg.records import Field

_TIME, _NUMBER = ColumnType(kind="timestamptz"), ColumnType(kind="int8")
_ARROW = {TEXT: pa.string(), _TIME: pa.timestamp("us", "UTC"), _NUMBER: pa.int64()}
_TABLE = {"table_schema": TEXT, "table_name": TEXT}
Row = tuple[str | int | None, ...]


def _tables(state: State) -> list[Row]:
    rows: list[Row] = []
    for each in state.standings.values():
        record = state.records.get(quote(each.table_schema, each.table_name))
        snapshot = record and record.shown and record.shown.snapshot
        shown = each.state if each.status == "followed" else each.status
        snapshot_id = snapshot.snapshot_id if snapshot else None
        rows.append((each.table_schema, each.table_name, shown, state.stands_at(each), snapshot_id))
    return rows


def _gaps(state: State) -> list[Row]:
    records = state.records.values()
    return [(record.route.target_schema, record.route.target_name, *gap) for record in records for gap in record.gaps]


# `tables` is committed last, so that it names no snapshot which is not there yet.
_TABLES: dict[str, tuple[dict[str, ColumnType], Callable[[State], list[Row]]]] = {
    "history_gaps": (_TABLE | {"starts_after": _TIME, "ends_at": _TIME}, _gaps),
    "tables": (_TABLE | {"state": TEXT, "committed_at": _TIME, "snapshot_id": _NUMBER}, _tables),
}
NAMES = tuple(_TABLES)


def route(name: str) -> TableRoute:
    return TableRoute(id=0, schema_name="", name="", topic="", target_schema="_cdc", target_name=name)


def is_one(table: TableRoute) -> bool:
    return not table.schema_name


def fields(name: str) -> list[Field]:
    return [Field(number=at, name=column, type=type_) for at, (column, type_) in enumerate(_TABLES[name][0].items())]


def rows(name: str, state: State) -> pa.Table:
    columns, read = _TABLES[name]
    schema = pa.schema({column: _ARROW[type_] for column, type_ in columns.items()})
    return pa.Table.from_pylist([dict(zip(columns, row, strict=True)) for row in read(state)], schema)
