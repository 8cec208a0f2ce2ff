"""Writes data files and position delete files, and reads the latter."""

import uuid
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import Any

import polars as pl
import pyarrow as pa
from pyarrow.parquet import read_table
from pyiceberg.io.pyarrow import ParquetFormatWriter, schema_to_pyarrow
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.schema import Schema, sanitize_column_names
from pyiceberg.typedef import Record
from pyiceberg.types import LongType, NestedField, StringType
from pyroaring import BitMap

from cdcctl.warehouses.iceberg.catalog_table import FILE_PREFIX, CatalogTable
from cdcctl.warehouses.iceberg.key_index import KEY
from cdcctl.warehouses.iceberg.storage import Storage

PARTITION = "_cdc_partition"
# By data file.
Positions = dict[str, BitMap]
# The bytes are as they are in memory.
_GROUP_ROWS, _GROUP_BYTES = 1 << 17, 16 << 20
_FILE_ROWS, _FILE_BYTES = 1 << 21, 512 << 20
# The specification fixes these ids.
_DELETES = Schema(
    NestedField(2147483546, "file_path", StringType(), required=True),
    NestedField(2147483545, "pos", LongType(), required=True),
)
_WHOLE_PATHS = {"write.metadata.metrics.default": "full"}


class _File:
    def __init__(self, table: CatalogTable, schema: Schema, properties: Mapping[str, str]) -> None:
        self._output = table.storage.new_output(table.paths.new_data_location(f"{FILE_PREFIX}{uuid.uuid4()}.parquet"))
        self._schema = schema_to_pyarrow(schema)
        self._writer = ParquetFormatWriter(self._output, schema, {**table.metadata.properties, **properties})
        self._group: list[pa.Table] = []
        self.rows = self.bytes = self._group_rows = self._group_bytes = 0

    def add(self, rows: pa.Table) -> None:
        self._group.append(rows.rename_columns(self._schema.names).cast(self._schema))
        self.rows, self.bytes = self.rows + len(rows), self.bytes + rows.nbytes
        if self.rows - self._group_rows >= _GROUP_ROWS or self.bytes - self._group_bytes >= _GROUP_BYTES:
            self._end_group()

    def _end_group(self) -> None:
        if self._group:
            self._writer.write(pa.concat_tables(self._group))
        self._group, self._group_rows, self._group_bytes = [], self.rows, self.bytes

    def close(self, content: DataFileContent, spec_id: int, partition: Record) -> DataFile:
        self._end_group()
        statistics = self._writer.close().to_serialized_dict()
        file = DataFile.from_args(
            content=content,
            file_path=self._output.location,
            file_format=FileFormat.PARQUET,
            partition=partition,
            file_size_in_bytes=len(self._output),
            **statistics,
        )
        file.spec_id = spec_id
        return file


def _runs(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[Any, pa.Table]]:
    """Of rows with the same partition."""
    for batch in batches:
        start = 0
        for length, value in pl.Series(batch[PARTITION]).rle().struct.unnest().rows():
            yield value, pa.table(batch.slice(start, length))
            start += length


def write_rows(
    table: CatalogTable, schema: Schema, spec_id: int, is_partitioned: bool, batches: Iterable[pa.RecordBatch]
) -> Iterator[tuple[DataFile, pl.DataFrame]]:
    """The batches have the fields, the key and the partition, and are in its order. Yields each file with its keys."""
    for value, runs in groupby(_runs(batches), key=lambda run: run[0]):
        parts = (rows for _, rows in runs)
        for first in parts:
            file, keys, rows = _File(table, sanitize_column_names(schema), {}), [], first
            while rows is not None:
                file.add(rows.select(range(len(schema.fields))))
                keys.append(pl.DataFrame(rows.select(KEY)))
                rows = next(parts, None) if file.rows < _FILE_ROWS and file.bytes < _FILE_BYTES else None
            partition = Record(value) if is_partitioned else Record()
            yield file.close(DataFileContent.DATA, spec_id, partition), pl.concat(keys)


def as_arrow(positions: BitMap) -> pa.Array:
    return pa.Array.from_buffers(pa.uint32(), len(positions), [None, pa.py_buffer(positions.to_array())]).cast("int64")


def write_deletes(table: CatalogTable, positions: Positions, beside: DataFile) -> DataFile:
    """For data files of the same partition as `beside`."""
    file = _File(table, _DELETES, _WHOLE_PATHS)
    for path, rows in sorted(positions.items()):
        for start in range(0, len(rows), _GROUP_ROWS):
            part = as_arrow(rows[start : start + _GROUP_ROWS])
            file.add(pa.table([pa.repeat(path, len(part)), part], names=["file_path", "pos"]))
    return file.close(DataFileContent.POSITION_DELETES, beside.spec_id, beside.partition)


def read_deletes(storage: Storage, file: DataFile) -> Positions:
    with storage.new_input(file.file_path).open() as content:
        rows = pl.DataFrame(read_table(content, columns=["file_path", "pos"], read_dictionary=["file_path"]))
    return {str(path): BitMap(part["pos"].to_list()) for (path,), part in rows.group_by("file_path")}
