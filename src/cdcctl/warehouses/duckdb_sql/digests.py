"""How DuckDB spells a table's values for `verify`."""

from collections.abc import Callable, Mapping

from cdcctl.folder.jobs import Output
from cdcctl.tables.patterns import quote
from cdcctl.tables.schema import TableSchema
from cdcctl.tables.types import ColumnType
from cdcctl.warehouses.digests import Digest, without_negative_zero
from cdcctl.warehouses.duckdb_sql import types

_NUMBER = "('0x' || left({}, 15))::BIGINT"


def digest_of(
    table: TableSchema | Output,
    relation: str,
    stored: Mapping[str, str],
    held_as: Callable[[ColumnType], ColumnType] = lambda type_: type_,
) -> Digest:
    """`stored` gives each column's type in DuckDB."""
    if isinstance(table, Output):
        key, columns = table.key, [(c.name, c.name, c.type, c.compared_type) for c in table.columns]
    else:
        key, columns = [c.name for c in table.key_columns], [(c.name, c.target, c.type, c.type) for c in table.copied]
    cells, by_value = {}, set()
    for name, target, *declared in columns:
        type_, compared = map(held_as, declared)
        value, widened = quote(target), stored.get(target) == "VARCHAR"
        if isinstance(table, Output) and not widened:
            value = without_negative_zero(value, type_) if compared == type_ else types.render(value, type_)
        if spelt := types.cell_by_value(value, compared, widened=widened):
            by_value.add(name)
        cells[name] = spelt or types.cell(value, type_, widened=widened)
    return Digest(relation, cells, key, _NUMBER, by_value=by_value)
