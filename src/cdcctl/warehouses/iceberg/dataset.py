"""Changes the rows and the columns of a table, a staged copy or a history, by writing files. It commits nothing.

Rows come as DuckDB's SQL, with a column for each field, by its name.
"""

import sqlite3
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property

import polars as pl
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.table.snapshots import Snapshot
from pyroaring import BitMap

from cdcctl.tables.patterns import quote
from cdcctl.warehouses.duckdb_sql.types import sql_type
from cdcctl.warehouses.iceberg import compaction, key_index, manifests, parquet, partitions, types
from cdcctl.warehouses.iceberg.catalog_table import CatalogTable
from cdcctl.warehouses.iceberg.contents import Contents
from cdcctl.warehouses.iceberg.key_index import KEY, Key, KeyIndex
from cdcctl.warehouses.iceberg.parquet import PARTITION, Positions
from cdcctl.warehouses.iceberg.partitions import Partition
from cdcctl.warehouses.iceberg.records import Field, Version, new_id
from cdcctl.warehouses.iceberg.scanner import FILE, POSITION, Scanner
from cdcctl.warehouses.loading.faults import MISSING_ROW, Diverged

# In rows that are applied: whether it is taken out.
GONE = "_cdc_gone"
_ROWS_AT_ONCE = 8192
_NULL = "NULL"


def _for_parquet(field: Field) -> str:
    value = quote(field.name)
    return f"unhex(replace({value}::VARCHAR, '-', ''))" if field.type.kind == "uuid" else value


class Dataset:
    def __init__(
        self,
        scanner: Scanner,
        indexes: sqlite3.Connection,
        table: CatalogTable,
        version: Version,
        partition_by: Callable[[Sequence[Field]], Partition | None],
    ) -> None:
        self._scanner = scanner
        self._indexes = indexes
        self._known_index: KeyIndex | None = None
        self.table = table
        self.version = version
        self.partition_by = partition_by
        self.is_changed = False

    @cached_property
    def _contents(self) -> Contents:
        return Contents(self.table.storage, self.version.snapshot)

    @property
    def spec(self) -> PartitionSpec:
        return self.table.spec_of(self.partition_by(self.version.fields))

    def _frame(self, sql: str) -> pl.DataFrame:
        return pl.DataFrame(self._scanner.connection.sql(sql).to_arrow_table())

    def _scan(self, paths: Collection[str], positions: Positions, *, only_those: bool = False) -> str:
        files = [self._contents.data[path] for path in paths]
        return self._scanner.scan(self.table.storage, self.version.fields, files, positions, only_those=only_those)

    def relation(self) -> str:
        """SQL for the rows as they are now."""
        return self._scan(self._contents.data, self._contents.deleted)

    def _keys_in(self, path: str) -> pl.DataFrame:
        return self._frame(
            f"SELECT {key_index.key_sql(self.version)} FROM {self._scan([path], {})} ORDER BY {POSITION}"
        )

    def _index(self) -> KeyIndex | None:
        """It catches up with files that another program wrote or removed, and is built if it was lost."""
        if self.version.key is None:
            return None
        if self._known_index is None or self._known_index.name != key_index.name_of(self.version):
            index, paths = KeyIndex(self._indexes, self.version), self._contents.data.keys()
            index.remove_unread(index.files.keys() - paths)
            for path in paths - index.files.keys():
                index.add(path, self._keys_in(path))
            self._known_index = index
        return self._known_index

    def _find(self, keys: pl.DataFrame, most: Counter[Key] | None = None) -> Positions:
        """With `most`, only so many rows of each key, which are counted off."""
        index, deleted, found = self._index(), self._contents.deleted, defaultdict(list)
        for key, path, position in index.find(keys) if index and index.files else ():
            if position not in deleted[path] and (most is None or most[key] > 0):
                found[path].append(position)
                if most is not None:
                    most[key] -= 1
        return {path: BitMap(positions) for path, positions in found.items()}

    def _find_by(self, keys: str) -> Positions:
        if not self._contents.data:
            return {}
        return self._find(self._frame(f"SELECT {key_index.key_sql(self.version)} FROM ({keys})"))

    def look_up(self, keys: str, *, delete: bool = False) -> str:
        """SQL for the rows that have these values in the key's fields."""
        found = self._find_by(keys)
        self._delete(found if delete else {})
        return self._scan(found, found, only_those=True)

    def _delete(self, positions: Positions) -> None:
        self._contents.delete(positions)
        self.is_changed |= bool(positions)

    def delete_where(self, condition: str) -> bool:
        """The rows are `t` in it. Returns whether there were any."""
        paths = list(self._contents.data)
        found = self._frame(f"SELECT {FILE}, {POSITION} FROM {self.relation()} AS t WHERE {condition}")
        self._delete({paths[place]: BitMap(part[POSITION].to_list()) for (place,), part in found.group_by(FILE)})
        return not found.is_empty()

    def insert(self, rows: str) -> None:
        fields, index, spec = self.version.fields, self._index(), self.spec
        partition = self.partition_by(fields)
        typed = ", ".join(f"{quote(field.name)}::{sql_type(field.type)} AS {quote(field.name)}" for field in fields)
        batches = self._scanner.connection.sql(
            f"SELECT {', '.join(map(_for_parquet, fields))}, {key_index.key_sql(self.version)}, "
            f"{partitions.value_sql(partition)} AS {PARTITION} FROM (SELECT {typed} FROM ({rows})) "
            f"{f'ORDER BY {PARTITION}' if partition else ''}"
        ).to_arrow_reader(_ROWS_AT_ONCE)
        for file, keys in parquet.write_rows(
            self.table, types.schema_of(fields), spec.spec_id, bool(partition), batches
        ):
            self._contents.data[file.file_path], self.is_changed = file, True
            if index:
                index.add(file.file_path, keys)

    def upsert(self, rows: str) -> None:
        """Each key comes once."""
        self._delete(self._find_by(rows))
        self.insert(f"FROM ({rows}) WHERE NOT {GONE}")

    def apply_counts(self, rows: str) -> None:
        """For a bag, in which each distinct row is there some number of times."""
        keyed, key = f"(SELECT *, {key_index.key_sql(self.version)} FROM ({rows}))", ", ".join(KEY)
        net = f"sum(if({GONE}, -1, 1))"
        fewer = self._frame(f"SELECT {key}, -{net}::BIGINT FROM {keyed} GROUP BY ALL HAVING {net} < 0")
        wanted = Counter({(high, low): count for high, low, count in fewer.rows()})
        self._delete(self._find(fewer, wanted))
        if wanted.total():
            raise Diverged(MISSING_ROW)
        self.insert(f"FROM {keyed} QUALIFY row_number() OVER (PARTITION BY {key}) <= {net} OVER (PARTITION BY {key})")

    def clear(self) -> None:
        self._contents = Contents(self.table.storage, None)
        self.version, self.is_changed = self.version.but(id=new_id()), True

    def reshape(self, fields: Sequence[Field], values: Mapping[int, str], *, rewrite: bool = False) -> None:
        """Takes these fields, which go by their numbers. `values` has SQL on the former rows for those that change."""
        former, spec = {field.number: field for field in self.version.fields}, self.spec
        kept = {field.number: former[field.number] for field in fields if field.number in former}
        fields = [
            field.but(id=old.id, element_id=old.element_id)
            if (old := kept.get(field.number)) and types.can_promote(old.type, field.type)
            else self.table.with_new_id(field)
            for field in fields
        ]
        if rewrite or values or self.table.spec_of(self.partition_by(fields)) != spec:
            picks = {number: quote(field.name) for number, field in kept.items()} | dict(values)
            rows = f"SELECT {', '.join(f'{picks.get(f.number, _NULL)} AS {quote(f.name)}' for f in fields)}"
            rows += f" FROM {self.relation()}"
            self.clear()
            self.version = self.version.but(fields=fields)
            self.insert(rows)
        elif fields != self.version.fields:
            self.version, self.is_changed = self.version.but(fields=fields), True

    def finish(self) -> None:
        """Compacts, and writes the delete files."""
        contents = self._contents
        chosen = compaction.to_rewrite(contents, self.spec.spec_id)
        if chosen and chosen == contents.data.keys():
            self.reshape(self.version.fields, {}, rewrite=True)
            return
        if chosen:
            if index := self._index():
                for path in chosen:
                    index.remove(path, self._keys_in(path))
            rows = self._scan(chosen, contents.deleted)
            contents.remove(chosen)
            self.insert(f"FROM {rows}")
        for files in compaction.by_partition(contents.data[path] for path in contents.unwritten):
            self._write_deletes({file.file_path: contents.unwritten.pop(file.file_path) for file in files})

    def _write_deletes(self, positions: Positions) -> None:
        """Of one partition. Its small delete files are merged into the new one."""
        contents = self._contents
        beside = contents.data[next(iter(positions))]
        others = (file for file, _ in contents.deletes.values() if file.partition == beside.partition)
        sizes = {file.file_path: file.record_count for file in others if file.spec_id == beside.spec_id}
        for merged in filter(None, compaction.to_merge(sizes | {"": sum(map(len, positions.values()))})):
            for path, listed in contents.deletes.pop(merged)[1].items():
                if path in contents.data:
                    positions[path] = listed | positions.get(path, BitMap())
        file = parquet.write_deletes(self.table, positions, beside)
        contents.deletes[file.file_path] = file, positions

    def write_snapshot(self, parent: Snapshot | None, summary: Mapping[str, str]) -> Snapshot:
        schema = self.table.schema_of(self.version.fields)
        snapshot = manifests.write_snapshot(self.table, parent, self._contents.files, schema, self.spec, summary)
        self.version, self.is_changed = self.version.but(snapshot=snapshot), False
        return snapshot
