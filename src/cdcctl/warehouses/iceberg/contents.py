"""The files that make up a table's rows."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from pyiceberg.manifest import DataFile, DataFileContent
from pyiceberg.table.snapshots import Snapshot
from pyroaring import BitMap

from cdcctl.warehouses.iceberg import manifests, parquet
from cdcctl.warehouses.iceberg.parquet import Positions
from cdcctl.warehouses.iceberg.records import Field
from cdcctl.warehouses.iceberg.scanner import Scanner
from cdcctl.warehouses.iceberg.storage import Storage
from cdcctl.warehouses.loading.faults import Diverged


class Contents:
    def __init__(self, storage: Storage, snapshot: Snapshot | None) -> None:
        # By path; the delete files with what each lists.
        self.data: dict[str, DataFile] = {}
        self.deletes: dict[str, tuple[DataFile, Positions]] = {}
        # All deleted rows, and those of them that no file lists yet.
        self.deleted: Positions = defaultdict(BitMap)
        self.unwritten: Positions = defaultdict(BitMap)
        for file in manifests.files(storage, snapshot):
            if file.content == DataFileContent.DATA:
                self.data[file.file_path] = file
            elif file.content == DataFileContent.POSITION_DELETES:
                self.deletes[file.file_path] = file, parquet.read_deletes(storage, file)
                for path, positions in self.deletes[file.file_path][1].items():
                    self.deleted[path] |= positions
            else:
                raise Diverged("another program has written equality deletes to it")

    @property
    def files(self) -> dict[str, DataFile]:
        return self.data | {path: file for path, (file, _) in self.deletes.items()}

    def delete(self, positions: Positions) -> None:
        for path, found in positions.items():
            self.deleted[path] |= found
            self.unwritten[path] |= found

    def remove(self, paths: Collection[str]) -> None:
        """Data files. A delete file goes with the last one that it lists."""
        for path in paths:
            del self.data[path]
            self.deleted.pop(path, None)
            self.unwritten.pop(path, None)
        self.deletes = {path: each for path, each in self.deletes.items() if each[1].keys() & self.data.keys()}

    def scan(self, scanner: Scanner, storage: Storage, fields: Sequence[Field]) -> str:
        return scanner.scan(storage, fields, list(self.data.values()), self.deleted)
