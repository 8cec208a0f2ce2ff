"""Reads the files of a snapshot, and writes the manifests of the next."""

import sys
import uuid
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache

from pyiceberg.manifest import (
    DataFile,
    DataFileContent,
    ManifestContent,
    ManifestEntry,
    ManifestEntryStatus,
    ManifestFile,
    ManifestWriterV2,
    read_manifest_list,
    write_manifest_list,
)
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table.snapshots import Operation, Snapshot, SnapshotSummaryCollector, Summary, update_snapshot_summaries
from pyiceberg.typedef import Record

from cdcctl.warehouses.iceberg.catalog_table import FILE_PREFIX, CatalogTable
from cdcctl.warehouses.iceberg.storage import Storage

# A smaller one is written anew with each commit's files, so that there are few. A larger one, only if it loses a file.
_SMALL_ENTRIES, _MOST_ENTRIES = 64, 512


class _DeletesWriter(ManifestWriterV2):
    """PyIceberg reads manifests of delete files, and its writer needs only to be told that this is one."""

    def content(self) -> ManifestContent:
        return ManifestContent.DELETES

    @property
    def _meta(self) -> dict[str, str]:
        return super()._meta | {"content": "deletes"}


@lru_cache(maxsize=128)
def _entries(storage: Storage, manifest: ManifestFile) -> Sequence[ManifestEntry]:
    return manifest.fetch_manifest_entry(storage)


@lru_cache(maxsize=8192)
def _paths(storage: Storage, manifest: ManifestFile) -> Sequence[str]:
    return [sys.intern(entry.data_file.file_path) for entry in _entries(storage, manifest)]


@lru_cache(maxsize=4096)
def _listed(storage: Storage, snapshot: str) -> Sequence[ManifestFile]:
    return list(read_manifest_list(storage.new_input(snapshot)))


def files(storage: Storage, snapshot: Snapshot | None) -> Iterator[DataFile]:
    for manifest in _listed(storage, snapshot.manifest_list) if snapshot else ():
        yield from (entry.data_file for entry in _entries(storage, manifest))


def reachable(storage: Storage, snapshot: Snapshot) -> Iterator[str]:
    """The paths of all that the snapshot needs."""
    yield snapshot.manifest_list
    for manifest in _listed(storage, snapshot.manifest_list):
        yield manifest.manifest_path
        yield from _paths(storage, manifest)


def _operation(added: Sequence[DataFile], removed: Sequence[DataFile]) -> Operation:
    kinds = {file.content for file in added}
    if not removed and kinds <= {DataFileContent.DATA}:
        return Operation.APPEND
    return Operation.OVERWRITE if DataFileContent.DATA in kinds else Operation.DELETE


def _without_values(entry: ManifestEntry, *, with_partition: bool) -> ManifestEntry:
    """A removed file's bounds, or a partition of a column that is gone, would show values that were purged."""
    file = entry.data_file
    bare = DataFile.from_args(
        content=file.content,
        file_path=file.file_path,
        file_format=file.file_format,
        partition=file.partition if with_partition else Record(*[None] * len(file.partition)),
        record_count=file.record_count,
        file_size_in_bytes=file.file_size_in_bytes,
    )
    return ManifestEntry.from_args(
        sequence_number=entry.sequence_number, file_sequence_number=entry.file_sequence_number, data_file=bare
    )


def write_snapshot(
    table: CatalogTable,
    parent: Snapshot | None,
    wanted: Mapping[str, DataFile],
    schema: Schema,
    spec: PartitionSpec,
    summary: Mapping[str, str],
) -> Snapshot:
    """One that has just the wanted files. It is not committed."""
    storage, snapshot_id, listed = table.storage, table.metadata.new_snapshot_id(), {}
    with suppress(FileNotFoundError):  # A new copy mends even that.
        listed = {m: _paths(storage, m) for m in (_listed(storage, parent.manifest_list) if parent else ())}
    kept = [m for m, paths in listed.items() if len(paths) >= _SMALL_ENTRIES and all(map(wanted.__contains__, paths))]
    former = [entry for manifest in listed if manifest not in kept for entry in _entries(storage, manifest)]
    added = [wanted[path] for path in wanted.keys() - {path for paths in listed.values() for path in paths}]
    removed = [entry.data_file for entry in former if entry.data_file.file_path not in wanted]

    def described(spec_id: int) -> tuple[PartitionSpec, Schema]:
        return (spec, schema) if spec_id == spec.spec_id else table.former_spec(spec_id)

    groups: dict[tuple[int, bool], list[ManifestEntry]] = defaultdict(list)
    for entry in (*former, *(ManifestEntry.from_args(status=ManifestEntryStatus.ADDED, data_file=f) for f in added)):
        groups[entry.data_file.spec_id, entry.data_file.content == DataFileContent.DATA].append(entry)
    written = []
    for (spec_id, is_data), entries in groups.items():
        for start in range(0, len(entries), _MOST_ENTRIES):
            output = storage.new_output(table.paths.new_metadata_location(f"{FILE_PREFIX}{uuid.uuid4()}-m.avro"))
            kind = ManifestWriterV2 if is_data else _DeletesWriter
            with kind(*described(spec_id), output, snapshot_id, "null") as writer:
                for entry in entries[start : start + _MOST_ENTRIES]:
                    if entry.snapshot_id is None:
                        writer.add(entry)
                    elif entry.data_file.file_path in wanted:
                        writer.existing(entry)
                    else:
                        writer.delete(_without_values(entry, with_partition=spec_id == spec.spec_id))
            written.append(writer.to_manifest_file())

    parent_id, sequence = parent.snapshot_id if parent else None, table.metadata.next_sequence_number()
    location = table.paths.new_metadata_location(f"{FILE_PREFIX}snap-{snapshot_id}.avro")
    with write_manifest_list(2, storage.new_output(location), snapshot_id, parent_id, sequence, "null") as listing:
        listing.add_manifests([*written, *kept])
    counts = SnapshotSummaryCollector()
    for count, changed in ((counts.metrics.add_file, added), (counts.metrics.remove_file, removed)):
        for file in changed:
            count(file)
    return Snapshot(
        snapshot_id=snapshot_id,
        parent_snapshot_id=parent_id,
        sequence_number=sequence,
        manifest_list=location,
        schema_id=schema.schema_id,
        summary=update_snapshot_summaries(
            Summary(_operation(added, removed), **counts.build(), **summary),
            parent.summary if listed and parent else None,
        ),
    )
