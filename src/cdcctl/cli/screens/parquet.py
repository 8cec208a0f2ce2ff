"""A query's result as a Parquet file."""

import itertools
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from cdcctl.errors import UsageError

_ROW_GROUP_BYTES = 32 << 20


def write(parts: Iterator[pa.Table], path: Path) -> int:
    """Returns how many rows it wrote."""
    first = next(parts)
    if repeated := [name for name, count in Counter(first.column_names).items() if count > 1]:
        raise UsageError(
            f"The result has several columns named {repeated[0]}, which Parquet's readers refuse.",
            "Give each its own name, with AS.",
        )
    rows, group, size = 0, list[pa.Table](), 0
    with pq.ParquetWriter(path, first.schema, compression="zstd") as writer:
        for part in itertools.chain([first], parts):
            if size > _ROW_GROUP_BYTES:
                writer.write_table(pa.concat_tables(group))
                group, size = [], 0
            group.append(part)
            rows, size = rows + len(part), size + part.nbytes
        writer.write_table(pa.concat_tables(group))
    return rows
