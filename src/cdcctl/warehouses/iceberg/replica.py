"""One source table or result here: its rows, a staged copy and its history, with what awaits the next commit."""

import sqlite3
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import polars as pl

from cdcctl.tables.patterns import exactly
from cdcctl.warehouses.iceberg import names, partitions, types
from cdcctl.warehouses.iceberg.catalog_table import CHECKPOINT, COMMIT, CatalogTable, Change
from cdcctl.warehouses.iceberg.catalogs import Catalog
from cdcctl.warehouses.iceberg.dataset import Dataset
from cdcctl.warehouses.iceberg.records import Checkpoint, Field, Part, Record, Version, new_id
from cdcctl.warehouses.iceberg.scanner import Scanner
from cdcctl.warehouses.loading.faults import Blocked, Outage

PARTS: tuple[Part, ...] = ("shown", "staged", "history")
_MOST_WAITING_ROWS, _MOST_WAITING_BYTES = 1_000_000, 128 << 20


@dataclass
class _Waiting:
    write: Callable[[Dataset, pl.DataFrame], None]
    frames: list[pl.DataFrame] = field(default_factory=list)
    # Of the most that all tables together may have.
    share: float = 0


@dataclass
class Workspace:
    catalog: Catalog
    scanner: Scanner
    indexes: sqlite3.Connection
    partitions: Sequence[str]
    # Rows are gathered in memory, so that a commit writes few files.
    waiting: dict[tuple[names.Name, Part], _Waiting] = field(default_factory=dict)


class Replica:
    def __init__(self, workspace: Workspace, record: Record) -> None:
        self._workspace = workspace
        self.record = record
        self.name = names.table_name(record.route)
        self.table_names = self.name, names.history_name(record.route)
        self._datasets: dict[Part, Dataset] = {}
        # Those that were loaded since the last commit. Till then, what others commit is no conflict.
        self._tables: dict[names.Name, CatalogTable] = {}
        self.dropped: list[CatalogTable] = []
        self.is_newly_shown = False

    def _name(self, part: Part) -> names.Name:
        return self.table_names[part == "history"]

    @property
    def is_open(self) -> bool:
        """Whether it may have written files that are not committed."""
        return bool(self._tables or self.dropped)

    def has_changes(self, part: Part) -> bool:
        dataset = self._datasets.get(part)
        return (self.name, part) in self._workspace.waiting or bool(dataset and dataset.is_changed)

    def _table(self, part: Part) -> CatalogTable:
        if (name := self._name(part)) not in self._tables:
            table = self._workspace.catalog.load(name)
            # One that has never had a commit of this pipeline's may have been another's.
            commit = self.record.history_commit if part == "history" else self.record.commit
            if table is None or (table.commit != commit and (commit or self._workspace.catalog.is_own(table))):
                raise Outage(f"{exactly(*name)} is not as the loader left it.", "It goes on from what is there.")
            table.reserve(self.record.staged.fields if self.record.staged and part != "history" else ())
            self._tables[name] = table
        return self._tables[name]

    def _open(self, part: Part, version: Version) -> Dataset:
        setting = self._workspace.partitions if part == "shown" else ()
        partition_by = partial(partitions.chosen, setting, self.record.route)
        return Dataset(self._workspace.scanner, self._workspace.indexes, self._table(part), version, partition_by)

    def has(self, part: Part) -> bool:
        return part in self._datasets or self.record.version(part) is not None

    def stored(self, part: Part) -> Dataset:
        """Without the rows that wait."""
        table, dataset = self._table(part), self._datasets.get(part)
        if dataset and dataset.table is table:
            return dataset
        version = self.record.version(part)
        assert version is not None
        known = (dataset.version if dataset else version).snapshot
        if part != "staged" and (table.snapshot and table.snapshot.manifest_list) != (known and known.manifest_list):
            dataset, version = None, version.but(snapshot=table.snapshot)
        self._datasets[part] = dataset = dataset or self._open(part, version)
        dataset.table = table
        return dataset

    def dataset(self, part: Part) -> Dataset:
        dataset = self.stored(part)
        if waiting := self._workspace.waiting.pop((self.name, part), None):
            waiting.write(dataset, pl.concat(waiting.frames))
        return dataset

    def waiting(self, part: Part) -> Sequence[pl.DataFrame]:
        return found.frames if (found := self._workspace.waiting.get((self.name, part))) else ()

    def defer(self, part: Part, rows: pl.DataFrame, write: Callable[[Dataset, pl.DataFrame], None]) -> None:
        everyones = self._workspace.waiting
        own = everyones.setdefault((self.name, part), _Waiting(write))
        own.frames.append(rows)
        own.share += max(len(rows) / _MOST_WAITING_ROWS, rows.estimated_size() / _MOST_WAITING_BYTES)
        total = sum(each.share for each in everyones.values())
        if total > 1 and own.share >= total / len(everyones):
            self.dataset(part)
            self._workspace.scanner.release()

    def discard(self, part: Part) -> None:
        """The rows that wait."""
        self._workspace.waiting.pop((self.name, part), None)

    def create(self, part: Part, fields: Sequence[Field], key: Sequence[int] | None, *, is_bag: bool = False) -> None:
        """Empty, in place of any earlier one."""
        catalog, name = self._workspace.catalog, self._name(part)
        self.discard(part)
        if name not in self._tables and not self.has("history" if part == "history" else "shown"):
            if not catalog.is_free(table := catalog.load(name)):
                raise Blocked(
                    f"The catalog has a table {exactly(*name)} that this pipeline did not make.",
                    "rename or drop it, or set CDCCTL_SCHEMA_PREFIX.",
                    lambda: catalog.is_free(catalog.load(name)),
                )
            numbered = [each.but(id=2 * at, element_id=2 * at + 1) for at, each in enumerate(fields, 1)]
            self._tables[name] = table or catalog.create(name, types.schema_of(numbered))
        fields = list(map(self._table(part).with_id, fields))
        version = Version(fields=fields, key=None if key is None else list(key), is_bag=is_bag)
        self._datasets[part] = self._open(part, version)
        self._datasets[part].is_changed = True

    def show(self) -> None:
        self.discard("shown")
        staged = self.dataset("staged")
        staged.partition_by = self._open("shown", staged.version).partition_by
        staged.is_changed = self.is_newly_shown = True
        self._datasets["shown"], self.record = self._datasets.pop("staged"), self.record.but(staged=None)

    def drop(self, part: Part) -> None:
        self.discard(part)
        self._datasets.pop(part, None)
        self.record = self.record.but(**{part: None})
        if part != "staged":
            self._tables.pop(self._name(part), None)
            self.record = self.record.but(**{"history_commit" if part == "history" else "commit": ""})
            self.dropped += filter(None, [self._workspace.catalog.load_own(self._name(part))])

    def write_out(self) -> None:
        for part in PARTS:
            if self.has_changes(part) and self.dataset(part).is_changed:
                self._datasets[part].finish()
        self._workspace.scanner.release()

    def changes(self, checkpoint: Callable[[Record], Checkpoint], summary: Mapping[str, str]) -> list[Change]:
        """Writes the snapshots. The table comes after its history, since its commit is the one that counts."""
        self.write_out()
        commit, updates = new_id(), {}
        for part, dataset in self._datasets.items():
            if dataset.is_changed:
                table = dataset.table
                snapshot = dataset.write_snapshot(
                    dataset.version.snapshot if part == "staged" else table.snapshot, summary
                )
                self.record = self.record.but(**{part: dataset.version})
                table.storage.sync()
                if part != "staged":
                    updates[part] = table.updates(table.schema_of(dataset.version.fields), dataset.spec, snapshot)
        changes, properties = [], {COMMIT: commit, **self._workspace.catalog.ownership}
        if "history" in updates:
            changes.append(self._table("history").change(updates["history"], properties))
            self.record = self.record.but(history_commit=commit)
        if updates and self.has("shown"):
            table, self.record = self._table("shown"), self.record.but(commit=commit)
            properties[CHECKPOINT] = checkpoint(self.record).model_dump_json()
            changes.append(table.change(updates.get("shown", ()), properties))
        return changes

    def committed(self) -> None:
        self._tables, self.dropped, self.is_newly_shown = {}, [], False
