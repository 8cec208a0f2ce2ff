"""Reads a pipeline's warehouse from Python, while the pipeline runs."""

import os
import warnings
from pathlib import Path

import pyarrow as pa

from cdcctl import settings
from cdcctl.errors import CdcctlError
from cdcctl.lifecycle.pipeline import Pipeline
from cdcctl.monitoring import staleness

__all__ = ["CdcctlError", "StaleTableWarning", "query"]


class StaleTableWarning(UserWarning):
    """The query reads a table that does not show the present."""


def query(
    sql: str, *, as_of: str | None = None, warehouse: str | None = None, home: str | os.PathLike[str] | None = None
) -> pa.Table:
    """Runs one statement that only reads, as `cdcctl query` does, or raises CdcctlError.

    `as_of` is a timestamp, for tables that keep a history. `warehouse` is a kind, if not the first. `home` is the
    pipeline's `.cdcctl` folder, if it is not the one that the command would find from here.
    """
    try:
        pipeline = Pipeline.at(settings.home() if home is None else Path(home).expanduser().resolve())
        chosen = pipeline.warehouse(warehouse)
        result = pa.concat_tables(chosen.query_arrow(sql, as_of))
    except CdcctlError as error:
        if error.fix:
            error.add_note(error.fix)
        raise
    for warning in staleness.warnings(pipeline.home, chosen.kind, sql, as_of):
        warnings.warn(warning, StaleTableWarning, stacklevel=2)
    return result
