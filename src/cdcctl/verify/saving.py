"""Saves the rows that only a warehouse still has, before a table is mended from a source that has lost them."""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path

from cdcctl.errors import UsageError
from cdcctl.folder import files
from cdcctl.folder.home import Home
from cdcctl.tables.schema import TableSchema
from cdcctl.verify import source_reader, table_scans
from cdcctl.verify.source_reader import SourceReader
from cdcctl.warehouses.base import Warehouse

_KEYS_AT_ONCE = 10_000


def _rows(source: SourceReader, warehouse: Warehouse, table_schema: TableSchema) -> Iterator[dict[str, str | None]]:
    for sums in table_scans.scans(source, warehouse, table_schema):
        digest, hashes = sums.copy.digest, (suspect.hash for suspect in sums.suspects() if suspect.in_copy)
        while batch := list(itertools.islice(hashes, _KEYS_AT_ONCE)):
            for row in sums.copy.run(digest.texts(batch)):
                yield dict(zip(digest.cells, row, strict=True))


def save(home: Home, warehouse: Warehouse, table_schemas: list[TableSchema], path: Path) -> int:
    """One line of JSON for each row that the source lacks, or has otherwise. Returns how many."""
    if path.exists():
        raise UsageError(f"{path} exists, and may hold the only copy of some rows.", "Name another file.")
    count = 0
    with source_reader.reading(home) as source, files.replacing(path) as new, new.open("w", encoding="utf-8") as file:
        for table_schema in table_schemas:
            for row in _rows(source, warehouse, table_schema):
                print(json.dumps({"table": table_schema.label, "row": row}, ensure_ascii=False), file=file)
                count += 1
    return count
