"""Reads a warehouse's table as a user's own tool does, and so without cdcctl where that can be done."""

import psycopg
from pyiceberg.catalog import load_catalog

from cdcctl.tables.patterns import quote


def _by_psycopg(warehouse, table):
    with psycopg.connect(warehouse.address("reader", dry_run=False).url, client_encoding="UTF8") as connection:
        connection.execute("SET DateStyle = 'ISO'; SET IntervalStyle = 'postgres'")
        found = connection.execute(f"TABLE {quote(table.target_schema, table.target_name)}").pgresult
        values = ([found.get_value(row, place) for place in range(found.nfields)] for row in range(found.ntuples))
        rows = [[None if value is None else value.decode() for value in row] for row in values]
        return [found.fname(place).decode() for place in range(found.nfields)], rows


def _plain(value):
    if isinstance(value, list):
        return list(map(_plain, value))
    return f"\\x{value.hex()}" if isinstance(value, bytes) else value


def _by_pyiceberg(warehouse, table):
    with load_catalog(**warehouse.address("reader", dry_run=False).properties) as catalog:
        rows = catalog.load_table((table.target_schema, table.target_name)).scan().to_arrow()
    return rows.column_names, _plain(
        [list(row) for row in zip(*(each.to_pylist() for each in rows.columns), strict=True)]
    )


def _by_query(warehouse, table):
    result = warehouse.query(f"SELECT * FROM {quote(table.target_schema, table.target_name)}")
    return result.columns, list(result.rows)


def read(warehouse, table):
    """The columns' names, and the rows."""
    return {"postgres": _by_psycopg, "iceberg": _by_pyiceberg}.get(warehouse.kind, _by_query)(warehouse, table)
