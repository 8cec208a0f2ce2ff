"""Where the tables' files are: PyIceberg's access to them, with listing and syncing."""

import os
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from pyarrow.fs import FileSelector, FileType
from pyiceberg.io.pyarrow import PyArrowFile, PyArrowFileIO
from pyiceberg.table import Table

# The end of the path to the tables that are in the pipeline's folder.
OWN_TABLES = "iceberg/tables"


def relocated(location: str, folder: Path | None) -> str:
    """Iceberg's paths are absolute, and the pipeline's folder may have been moved, or copied from another's."""
    _, found, rest = location.rpartition(f"/{OWN_TABLES}/")
    return f"{folder / OWN_TABLES}/{rest}" if folder and found else location


class Storage(PyArrowFileIO):
    def __init__(self, properties: dict[str, str], folder: Path | None) -> None:
        """`folder` is given for the pipeline's own catalog."""
        # Or PyArrow would ask AWS for the region of a bucket that is elsewhere.
        is_elsewhere = "s3.endpoint" in properties and "client.region" not in properties
        super().__init__(({"s3.region": "us-east-1"} if is_elsewhere else {}) | properties)
        self.folder = folder
        self._unsynced: set[Path] = set()

    def new_input(self, location: str) -> PyArrowFile:
        return super().new_input(relocated(location, self.folder))

    def new_output(self, location: str) -> PyArrowFile:
        self.written(location)
        return super().new_output(location)

    def written(self, location: str) -> None:
        scheme, _, path = self.parse_location(location)
        if scheme == "file":
            self._unsynced |= {Path(path), *Path(path).parents[:4]}

    def sync(self) -> None:
        """A commit must not outlast the files that it names."""
        while self._unsynced:
            if (path := self._unsynced.pop()).exists():
                descriptor = os.open(path, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)

    def under(self, location: str) -> Iterator[str]:
        """The files in a folder, and in its folders."""
        scheme, host, path = self.parse_location(location)
        selector = FileSelector(path, allow_not_found=True, recursive=True)
        for found in self.fs_by_scheme(scheme, host).get_file_info(selector):
            if found.type == FileType.File:
                yield location + found.path.removeprefix(path)


@lru_cache(maxsize=64)
def _shared(properties: tuple[tuple[str, str], ...], folder: Path | None) -> Storage:
    return Storage(dict(properties), folder)


def storage_of(table: Table, folder: Path | None) -> Storage:
    """With any credentials that its catalog has handed out for it."""
    given = table.io.properties.items()
    return _shared(tuple((k, v) for k, v in given if isinstance(v, str) and not k.startswith("cdcctl.")), folder)
