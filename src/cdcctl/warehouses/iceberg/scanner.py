"""Lets DuckDB read a snapshot's rows: by field id, without the deleted ones, and from any storage."""

import io
import threading
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
from fsspec import AbstractFileSystem
from pyiceberg.manifest import DataFile
from pyroaring import BitMap

from cdcctl.tables.patterns import literal, quote
from cdcctl.value import digest
from cdcctl.warehouses.duckdb_sql import types
from cdcctl.warehouses.duckdb_sql.queries import Connection
from cdcctl.warehouses.iceberg.parquet import as_arrow
from cdcctl.warehouses.iceberg.records import Field
from cdcctl.warehouses.iceberg.storage import Storage

# Beside the fields, a scan has each row's file, by its place in the list that was given, and its position.
FILE, POSITION = "_cdc_file", "_cdc_position"
_ROOT = "iceberg://"


class _SharedFile(io.RawIOBase):
    """DuckDB's threads each seek and then read, all in one file object. So each has a position of its own."""

    def __init__(self, file: pa.NativeFile) -> None:
        self._file = file
        self._own = threading.local()

    def tell(self) -> int:
        return getattr(self._own, "position", 0)

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        self._own.position = offset + (0, self.tell(), self._file.size())[whence]
        return self.tell()

    def read(self, size: int = -1, /) -> bytes:
        content: bytes = self._file.read_at(self._file.size() - self.tell() if size < 0 else size, self.tell())
        self.seek(len(content), io.SEEK_CUR)
        return content


class _Files(AbstractFileSystem):  # type: ignore[misc]
    """Those that scans have named, and no other."""

    protocol = "iceberg"
    cachable = False

    def __init__(self) -> None:
        super().__init__()
        self.named: dict[str, tuple[Storage, DataFile]] = {}
        self.missing: FileNotFoundError | None = None

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        if (name := self._strip_protocol(path)) not in self.named:
            raise FileNotFoundError(path)
        return {"name": name, "type": "file", "size": self.named[name][1].file_size_in_bytes}

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(1, UTC)

    def _open(self, path: str, **_: Any) -> Any:
        storage, file = self.named[self._strip_protocol(path)]
        try:
            return _SharedFile(storage.new_input(file.file_path).open())
        except FileNotFoundError as error:
            self.missing = error
            raise


def connect(memory_mb: int, spill: Path) -> Connection:
    config: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "memory_limit": f"{memory_mb}MB",
        "python_enable_replacements": False,
        "temp_directory": str(spill),
    }
    return duckdb.connect(config=config).execute(
        "ATTACH ':memory:' AS cdcctl; USE cdcctl; SET GLOBAL TimeZone = 'UTC'; SET enable_external_file_cache = false"
    )


class Scanner:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._files = _Files()
        self._registered: list[str] = []
        connection.register_filesystem(self._files)

    def lock(self) -> None:
        """Queries are other people's text: they may read the tables, and no file."""
        self.connection.execute(f"SET allowed_directories = ['{_ROOT}']; SET enable_external_access = false")

    @property
    def missing(self) -> FileNotFoundError | None:
        """DuckDB passes on only the text of an error."""
        return self._files.missing

    def register(self, rows: pa.Table) -> str:
        self._registered.append(f"_cdc_rows_{len(self._registered)}")
        self.connection.register(self._registered[-1], rows)
        return self._registered[-1]

    def release(self) -> None:
        """The scans so far are not used again."""
        while self._registered:
            self.connection.unregister(self._registered.pop())
        self._files.named, self._files.missing = {}, None

    def scan(
        self,
        storage: Storage,
        fields: Sequence[Field],
        files: Sequence[DataFile],
        positions: Mapping[str, BitMap],
        *,
        only_those: bool = False,
    ) -> str:
        """SQL for the files' rows, without those at the positions."""
        typed = [(field, types.sql_type(field.type)) for field in fields]
        if not files:
            nothing = "".join(f"NULL::{type_} AS {quote(field.name)}, " for field, type_ in typed)
            return f"(SELECT {nothing} 0::BIGINT AS {FILE}, 0::BIGINT AS {POSITION} WHERE false)"
        names = [f"{digest(file.file_path, 0)}{digest(file.file_path, 1)}" for file in files]
        self._files.named.update((name, (storage, file)) for name, file in zip(names, files, strict=True))
        schema = ", ".join(f"{f.id}: {{name: 'f{f.id}', type: '{type_}', default_value: NULL}}" for f, type_ in typed)
        paths = ", ".join(literal(_ROOT + name) for name in names)
        rows = (
            f"(SELECT {''.join(f'f{field.id} AS {quote(field.name)}, ' for field in fields)}"
            f"file_index::BIGINT AS {FILE}, file_row_number AS {POSITION} FROM read_parquet("
            f"[{paths}], schema = MAP {{{schema}}}, file_row_number = true))"
        )
        listed = [
            pa.table({FILE: pa.repeat(place, len(found)), POSITION: as_arrow(found)})
            for place, file in enumerate(files)
            if (found := positions.get(file.file_path))
        ]
        if not listed:
            return rows
        join = f"{'SEMI' if only_those else 'ANTI'} JOIN {self.register(pa.concat_tables(listed))}"
        return f"(FROM {rows} {join} USING ({FILE}, {POSITION}))"
