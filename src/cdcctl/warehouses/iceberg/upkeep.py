"""Expires snapshots, and deletes the files that no snapshot needs."""

import re
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import PurePosixPath

from pyiceberg.table.refs import MAIN_BRANCH
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.table.update import RemoveSnapshotRefUpdate, RemoveSnapshotsUpdate

from cdcctl.warehouses.iceberg import manifests
from cdcctl.warehouses.iceberg.catalog_table import FILE_PREFIX, CatalogTable, Change
from cdcctl.warehouses.iceberg.catalogs import Catalog

_MOST_AGE_MS = 86_400_000
_METADATA = re.compile(r"(\d+)-.*\.metadata\.json")


def _name(path: str) -> str:
    return PurePosixPath(path).name


def _needed(table: CatalogTable, snapshots: Iterable[Snapshot]) -> set[str]:
    paths = {path for snapshot in snapshots for path in manifests.reachable(table.storage, snapshot)}
    paths |= {each.statistics_path for each in (*table.metadata.statistics, *table.metadata.partition_statistics)}
    return set(map(_name, paths))


def _files(table: CatalogTable) -> Iterator[str]:
    for folder in (table.paths.data_path, table.paths.metadata_path):
        yield from table.storage.under(folder)


def _delete(table: CatalogTable, paths: Iterable[str]) -> None:
    for path in list(paths):
        with suppress(FileNotFoundError):
            table.storage.delete(path)


def _expired(catalog: Catalog, table: CatalogTable, snapshots: Iterable[Snapshot]) -> CatalogTable:
    if not (ids := [snapshot.snapshot_id for snapshot in snapshots]):
        return table
    refs = [name for name, ref in table.metadata.refs.items() if ref.snapshot_id in ids]
    # One by one, since not every catalog takes a list.
    updates = [*(RemoveSnapshotRefUpdate(ref_name=name) for name in refs)]
    catalog.commit([Change(table, (*updates, *(RemoveSnapshotsUpdate(snapshot_ids=[each]) for each in ids)))])
    return catalog.load(table.name) or table


def surplus(table: CatalogTable, kept: int) -> list[Snapshot]:
    """The snapshots past the count or a day old, apart from the last two and those that a tag or a branch names."""
    named, now = {ref.snapshot_id for ref in table.metadata.refs.values()}, time.time() * 1000
    newest_first = sorted(table.metadata.snapshots, key=lambda snapshot: -(snapshot.sequence_number or 0))
    return [
        snapshot
        for place, snapshot in enumerate(newest_first[2:], 2)
        if snapshot.snapshot_id not in named and (place >= kept or now - snapshot.timestamp_ms > _MOST_AGE_MS)
    ]


def clean(catalog: Catalog, table: CatalogTable, kept: int, staged: Snapshot | None) -> None:
    """Only after a commit of this loader's: an earlier one whose outcome was unknown can then no longer be made."""
    once_needed = _needed(table, table.metadata.snapshots)
    table = _expired(catalog, table, surplus(table, kept))
    needed = _needed(table, [*table.metadata.snapshots, *filter(None, [staged])])
    needed |= {_name(entry.metadata_file) for entry in table.metadata.metadata_log}
    current = _METADATA.fullmatch(_name(table.loaded.metadata_location))

    def is_ours(name: str) -> bool:
        """Any other may be of a commit that another program is making."""
        is_older = (metadata := _METADATA.fullmatch(name)) and current and int(metadata[1]) < int(current[1])
        return bool(is_older) or name.startswith(FILE_PREFIX) or name in once_needed

    _delete(table, (path for path in _files(table) if _name(path) not in needed and is_ours(_name(path))))


def keep_only_current(catalog: Catalog, table: CatalogTable, staged: Snapshot | None) -> None:
    main = table.metadata.refs.get(MAIN_BRANCH)
    table = _expired(
        catalog, table, (s for s in table.metadata.snapshots if not main or s.snapshot_id != main.snapshot_id)
    )
    needed = _needed(table, [*table.metadata.snapshots, *filter(None, [staged])]) | {
        _name(table.loaded.metadata_location)
    }
    _delete(table, (path for path in _files(table) if _name(path) not in needed))


def drop(catalog: Catalog, table: CatalogTable) -> None:
    """The rows go first, since a table that the catalog has forgotten could not be found again."""
    _delete(table, (path for path in _files(table) if not _METADATA.fullmatch(_name(path))))
    catalog.drop(table)
    _delete(table, _files(table))
