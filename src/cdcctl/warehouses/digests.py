"""SQL that hashes a table's rows alike in the source and in a warehouse.

Each side says how to spell each column; equal values must have equal spellings on all sides.
"""

import secrets
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from cdcctl.tables.patterns import literal
from cdcctl.tables.types import ColumnType

_MOST_ARGUMENTS = 90
# Stands for NULL. No stored value can be the same, and marking each other value instead would take longer.
_NULL = literal(secrets.token_urlsafe(9))
# More than an index entry can hold, so a key is never cut.
SHOWN_CHARACTERS = 10_000
# By kind of float: the bits of its fraction, and its largest exponent.
FLOAT_LAYOUTS = {"float4": (23, 127), "float8": (52, 1023)}
# Between a list's items, and for a NULL among them.
ITEM_SEPARATOR, NULL_ITEM = "chr(30)", "chr(29)"
# The text of each of a key's columns.
Key = tuple[str | None, ...]


@dataclass(frozen=True)
class Cell:
    # Text that is NULL only for NULL: the first is hashed, the second shown to people.
    spelling: str
    shown: str
    # SQL for the value itself, and its type here, where a partition's bounds can be tested on it.
    typed: tuple[str, ColumnType] | None = None


@dataclass(frozen=True)
class Digest:
    relation: str
    cells: dict[str, Cell]
    key: list[str]
    # Turns the first 15 digits of a hash, at {0}, into a number.
    number: str
    md5: str = "md5({})"
    # Differs between two versions of a row, even if they hold the same values.
    version: str = "''"
    # Selected beside a row's hash, it keeps the engine from working that out once for each use of it.
    fence: str = "0"
    # The columns that this side does not hold as Postgres's text, and spells by their items, or without padding.
    by_value: Collection[str] = ()
    # Only the rows that pass them all are looked at.
    conditions: Sequence[str] = ()
    # A condition by which an index finds the rows with these keys.
    locate: Callable[[Collection[Key]], str] | None = None

    def select(self, picks: str, *conditions: str) -> str:
        tests = " AND ".join([*self.conditions, *conditions])
        return f"SELECT {picks} FROM {self.relation}" + (f" WHERE {tests}" if tests else "")

    def _hash(self, columns: Iterable[str]) -> str:
        parts = [f"coalesce({self.cells[name].spelling}, {_NULL})" for name in columns]
        while len(parts) > 1:
            groups = (parts[at : at + _MOST_ARGUMENTS] for at in range(0, len(parts), _MOST_ARGUMENTS))
            parts = [f"concat_ws(chr(31), {', '.join(group)})" for group in groups]
        return self.md5.format(parts[0] if parts else "''")

    def _hashed(self, *more: str) -> str:
        picks = ", ".join([f"{self._hash(self.cells)} AS h", *more, f"{self.fence} AS fence"])
        return f"({self.select(picks)}) AS hashed"

    def sums(self, digits: int) -> str:
        """A range holds the hashes that end in the same `digits`. For each: its count and sum."""
        total = f"CAST(sum({self.number.format('h')}) AS VARCHAR)"
        return f"SELECT right(h, {digits}), count(*), {total} FROM {self._hashed()} GROUP BY 1"

    def hashes(self, suffixes: Collection[str]) -> str:
        """For each row in these ranges: its hash, its key's hash, and the text of its key, if it has one."""
        texts = {f"k{at}": self.cells[name].shown for at, name in enumerate(self.key)}
        hashed = self._hashed(f"{self._key_hash} AS k", *(f"{text} AS {alias}" for alias, text in texts.items()))
        length = len(next(iter(suffixes)))
        chosen = f" WHERE {_among(f'right(h, {length})', suffixes)}" if len(suffixes) < 16**length else ""
        return f"SELECT {', '.join(['h', 'k', *texts])} FROM {hashed}{chosen}"

    def rows(self, keys: Mapping[str, Key]) -> str:
        """For each row with such a key: the key's hash, the version, the key's text, and each column's hash."""
        shown = [f"substr({self.cells[name].shown}, 1, {SHOWN_CHARACTERS})" for name in self.key or self.cells]
        picks = [self._key_hash, self.version, *shown, *(self._hash([name]) for name in self.cells)]
        return self.select(
            ", ".join(picks), self.locate(keys.values()) if self.locate else _among(self._key_hash, keys)
        )

    def texts(self, key_hashes: Collection[str]) -> str:
        """For each row with such a key: every column's text."""
        return self.select(", ".join(cell.shown for cell in self.cells.values()), _among(self._key_hash, key_hashes))

    @property
    def _key_hash(self) -> str:
        return self._hash(self.key or self.cells)


def without_negative_zero(value: str, type_: ColumnType) -> str:
    """For a query's result, in which either zero may stand for both."""
    return f"({value} + 0::{type_.kind})" if type_.kind in FLOAT_LAYOUTS and not type_.array else value


def _among(expression: str, texts: Iterable[str]) -> str:
    return f"{expression} IN ({', '.join(map(literal, texts))})"
