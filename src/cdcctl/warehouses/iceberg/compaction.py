"""Chooses the files that a commit writes anew, so that they stay few, and each row is rewritten only a few times."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from pyiceberg.manifest import DataFile

from cdcctl.warehouses.iceberg.contents import Contents

_FULL_ROWS, _FULL_BYTES = 500_000, 32 << 20
# Below this, a file costs about the same whatever its size.
_LEAST_ROWS = 2000
_LEAST_FILES = 4
_MOST_DELETED = 0.2
# So that one commit does not rewrite a whole table, whose files all pass that share at about the same time.
_BUDGET_ROWS = 1_000_000


def by_partition(files: Iterable[DataFile]) -> Iterable[list[DataFile]]:
    groups = defaultdict(list)
    for file in files:
        groups[file.spec_id, file.partition].append(file)
    return groups.values()


def to_merge(rows: Mapping[str, int]) -> list[str]:
    """The smallest files, as far as each at least doubles by it."""
    ordered, total, count = sorted(rows, key=rows.__getitem__), 0, 0
    for place, path in enumerate(ordered, 1):
        size = max(rows[path], _LEAST_ROWS)
        count, total = place if size <= total else count, total + size
    return ordered[:count] if count >= _LEAST_FILES else []


def to_rewrite(contents: Contents, spec_id: int) -> set[str]:
    """Of the data files: those of another partitioning, those with many deleted rows, and small ones."""
    files, deleted = contents.data, contents.deleted
    live = {path: file.record_count - len(deleted.get(path, ())) for path, file in files.items()}
    chosen = {path for path, file in files.items() if file.spec_id != spec_id or not live[path]}
    budget = _BUDGET_ROWS + sum(map(len, contents.unwritten.values())) / _MOST_DELETED
    for share, path in sorted((live[path] / file.record_count, path) for path, file in files.items() if live[path]):
        if share < 1 - _MOST_DELETED and budget > 0:
            chosen.add(path)
            budget -= live[path]
    small = (f for f in files.values() if f.record_count < _FULL_ROWS and f.file_size_in_bytes < _FULL_BYTES)
    for group in by_partition(small):
        chosen.update(to_merge({file.file_path: live[file.file_path] for file in group}))
    return chosen
