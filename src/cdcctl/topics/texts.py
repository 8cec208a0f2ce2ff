"""Turns a column of a topic's values into text that Postgres reads."""

import polars as pl

from cdcctl.tables.types import Wire

DATA_TYPES: dict[Wire, pl.DataType] = {
    "boolean": pl.Boolean(),
    "int": pl.Int32(),
    "long": pl.Int64(),
    "float": pl.Float32(),
    "double": pl.Float64(),
    "bytes": pl.Binary(),
    "string": pl.String(),
}


def as_texts(values: pl.Series) -> pl.Series:
    if values.dtype == pl.Binary:
        return ("\\x" + values.bin.encode("hex")).alias(values.name)
    return values.cast(pl.String)
