"""From a row's key to its file and position, in SQLite.

It lists all rows of each data file, deleted ones too. So it depends only on which files there are, and any that it
lacks can be added by reading them.
"""

import sqlite3
from collections.abc import Collection, Iterable, Iterator, Sequence

import duckdb
import polars as pl

from cdcctl.tables.patterns import quote
from cdcctl.value import digest
from cdcctl.warehouses.digests import without_negative_zero
from cdcctl.warehouses.duckdb_sql import types
from cdcctl.warehouses.iceberg.records import Field, Version

_POSITION_BITS = 32
_POSITION_MASK = (1 << _POSITION_BITS) - 1
# A key is two numbers: itself if it is one integer, and else the halves of its MD5.
Key = tuple[int, int]
KEY = ("_cdc_high", "_cdc_low")
_FILES = "CREATE TABLE IF NOT EXISTS indexed_files (number INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT, path TEXT)"


def key_fields(version: Version) -> list[Field]:
    return [field for field in version.fields if version.is_bag or field.number in (version.key or ())]


def key_sql(version: Version) -> str:
    """A select list for the two numbers."""
    fields = key_fields(version)
    if len(fields) == 1 and fields[0].type.kind in ("int2", "int4", "int8") and not fields[0].type.array:
        value = quote(fields[0].name)
        return f"coalesce({value}, 0)::BIGINT AS {KEY[0]}, ({value} IS NULL)::BIGINT AS {KEY[1]}"
    values = ((quote(field.name), field.type) for field in fields)
    texts = (types.render(v if version.is_bag else without_negative_zero(v, type_), type_) for v, type_ in values)
    whole = f"md5_number(to_json([{', '.join(texts)}]::VARCHAR[]))"
    halves = f"{whole} >> 64", f"{whole} & {(1 << 64) - 1}::UHUGEINT"
    return ", ".join(
        f"(({half})::HUGEINT - {1 << 63})::BIGINT AS {name}" for half, name in zip(halves, KEY, strict=True)
    )


def name_of(version: Version) -> str:
    """Another DuckDB might spell a value otherwise."""
    return f"index_{digest(version.id, [field.id for field in key_fields(version)], duckdb.__version__)}"


def drop_all_but(connection: sqlite3.Connection, versions: Iterable[Version]) -> None:
    connection.execute(_FILES)
    tables = connection.execute("SELECT name FROM sqlite_schema WHERE type = 'table' AND name GLOB 'index_*'")
    for name in {name for (name,) in tables} - set(map(name_of, versions)):
        connection.execute("DELETE FROM indexed_files WHERE name = ?", [name])
        connection.execute(f"DROP TABLE {name}")


class KeyIndex:
    def __init__(self, connection: sqlite3.Connection, version: Version) -> None:
        self._connection = connection
        self.name = name_of(version)
        connection.execute(_FILES)
        connection.execute("CREATE TEMP TABLE IF NOT EXISTS wanted (high INTEGER, low INTEGER)")
        connection.execute(
            f"CREATE TABLE IF NOT EXISTS {self.name} "
            "(high INTEGER, low INTEGER, place INTEGER, PRIMARY KEY (high, low, place)) WITHOUT ROWID"
        )
        listed = connection.execute("SELECT path, number FROM indexed_files WHERE name = ?", [self.name])
        self.files: dict[str, int] = dict(listed.fetchall())

    def _entries(self, path: str, keys: pl.DataFrame) -> Iterator[Sequence[int]]:
        """`keys` are of all the file's rows, in their order."""
        place = pl.int_range(pl.len(), dtype=pl.Int64) + (self.files[path] << _POSITION_BITS)
        return keys.select(*KEY, place=place).sort(KEY).iter_rows(buffer_size=10_000)

    def add(self, path: str, keys: pl.DataFrame) -> None:
        added = self._connection.execute("INSERT INTO indexed_files (name, path) VALUES (?, ?)", [self.name, path])
        self.files[path] = added.lastrowid or 0
        self._connection.executemany(f"INSERT INTO {self.name} VALUES (?, ?, ?)", self._entries(path, keys))

    def remove(self, path: str, keys: pl.DataFrame) -> None:
        self._connection.executemany(
            f"DELETE FROM {self.name} WHERE high = ? AND low = ? AND place = ?", self._entries(path, keys)
        )
        self._connection.execute("DELETE FROM indexed_files WHERE number = ?", [self.files.pop(path)])

    def remove_unread(self, paths: Collection[str]) -> None:
        """For files that may be gone. It goes through the whole index."""
        if numbers := ", ".join(str(self.files.pop(path)) for path in paths):
            self._connection.execute(f"DELETE FROM {self.name} WHERE place >> {_POSITION_BITS} IN ({numbers})")
            self._connection.execute(f"DELETE FROM indexed_files WHERE number IN ({numbers})")

    def find(self, keys: pl.DataFrame) -> Iterator[tuple[Key, str, int]]:
        """Each row with one of these keys: its key, its file and its position."""
        paths = {number: path for path, number in self.files.items()}
        self._connection.execute("DELETE FROM wanted")
        wanted = keys.select(KEY).unique().sort(KEY).iter_rows(buffer_size=10_000)
        self._connection.executemany("INSERT INTO wanted VALUES (?, ?)", wanted)
        found = self._connection.execute(
            f"SELECT high, low, place FROM wanted CROSS JOIN {self.name} USING (high, low)"
        )
        for high, low, place in found:
            yield (high, low), paths[place >> _POSITION_BITS], place & _POSITION_MASK
