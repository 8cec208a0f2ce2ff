"""Shows DuckDB a batch of rows as the view `_cdc_batch`."""

from typing import Any

import polars as pl

from cdcctl.warehouses.duckdb_sql.queries import Connection


class _Batch:
    """DuckDB keeps all that a transaction registers until it ends. So it gets this, which has only the last rows."""

    rows: Any
    # The connection that has the view for good.
    shown_to: Connection | None = None

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.rows.__arrow_c_stream__(requested_schema)


# Only the loader's one writing thread stages rows.
_batch = _Batch()


def stage(connection: Connection, rows: pl.DataFrame) -> None:
    _batch.rows = rows.to_arrow(compat_level=pl.CompatLevel.newest())
    if connection is not _batch.shown_to:
        connection.register("_cdc_batch", _batch)


def keep_view(connection: Connection) -> None:
    """Saves making it for each batch. Call it outside a transaction, whose rollback would drop it."""
    stage(connection, pl.DataFrame({"gone": [False]}))
    _batch.shown_to = connection
