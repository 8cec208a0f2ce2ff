"""Finds the rows in which two sides differ, in bounded memory, while both may be changing.

One scan sums the rows by ranges of their hash, and a second lists those of the ranges whose sums differ. Such a row
is then read by its key, and counts as different only once both sides have stood still, and still differ, across two
barriers.
"""

import itertools
import math
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from multiprocessing.pool import ThreadPool
from typing import Any

from cdcctl.warehouses.digests import Digest, Key

MOST_DIFFERENCES = 1000
# More ranges are slower to sum, and fewer leave more rows to fetch where they differ.
_ROWS_A_RANGE = 128
_MOST_RANGE_DIGITS = 4
# Of the source, whose answer is held in memory.
_ROWS_AT_ONCE = 2_000_000
_KEYS_AT_ONCE = 20_000
_STILL_ROUNDS = 2
_MOST_ROUNDS = 6


@dataclass(frozen=True)
class Side:
    digest: Digest
    run: Callable[[str], Iterable[Sequence[Any]]]


@dataclass(frozen=True)
class Difference:
    """`kind` is changed, missing (from the warehouse) or extra (in it). A keyless row is its own key."""

    kind: str
    key: dict[str, str | None]
    columns: list[str]


@dataclass
class Comparison:
    rows: int = 0
    differences: list[Difference] = field(default_factory=list)
    # Rows that never stood still for long enough to be compared.
    changing: int = 0


@dataclass(frozen=True)
class Suspect:
    """A key whose rows were not the same on both sides."""

    hash: str
    key: Key
    # Whether that side had a row of it that the other lacked.
    in_source: bool
    in_copy: bool


@dataclass(frozen=True)
class _Row:
    version: str
    key: Key
    cells: tuple[str, ...]


class Sums:
    """The first scan. If `allows_extra`, a row that only the copy has is no difference."""

    def __init__(self, source: Side, copy: Side, *, allows_extra: bool = False) -> None:
        self.source, self.copy, self._allows_extra = source, copy, allows_extra
        self.source_rows = self.copy_rows = 0
        # Those that differ, each with the source's rows in it.
        self._ranges: dict[str, int] = {}
        if allows_extra and not list(source.run(source.digest.select("1") + " LIMIT 1")):
            return
        ((rows,),) = copy.run(copy.digest.select("count(*)"))
        digits = min(_MOST_RANGE_DIGITS, math.ceil(math.log(max(2, int(rows) / _ROWS_A_RANGE), 16)))

        def summed(side: Side) -> dict[str, tuple[int, str]]:
            return {suffix: (int(count), total) for suffix, count, total in side.run(side.digest.sums(digits))}

        # Side by side, so that fewer rows change in between. Unlike an executor's, this pool does not hold up Ctrl-C.
        with ThreadPool(1) as pool:
            in_copy = pool.apply_async(summed, [copy])
            ours, theirs = summed(source), in_copy.get()
        self.source_rows, self.copy_rows = (sum(count for count, _ in sums.values()) for sums in (ours, theirs))
        differing = ours.items() - theirs.items() if allows_extra else ours.items() ^ theirs.items()
        self._ranges = {suffix: ours.get(suffix, (0,))[0] for suffix, _ in sorted(differing)}

    def suspects(self) -> Iterator[Suspect]:
        totals = itertools.accumulate(self._ranges.values())
        for _, batch in itertools.groupby(
            zip(self._ranges, totals, strict=True), lambda pair: pair[1] // _ROWS_AT_ONCE
        ):
            found = self._unmatched([suffix for suffix, _ in batch])
            yield from (suspect for suspect in found if suspect.in_source or not self._allows_extra)

    def _unmatched(self, suffixes: list[str]) -> Iterator[Suspect]:
        keys = "".join(f", k{at}" for at in range(len(self.source.digest.key)))
        # Without a name, the database spills to a file that no one can open.
        with closing(sqlite3.connect("", check_same_thread=False)) as spool, ThreadPool(1) as pool:
            spool.execute(f"CREATE TABLE listed (h, k{keys}, copies)")

            def insert(rows: Iterable[Sequence[Any]], sign: int) -> None:
                spool.executemany(f"INSERT INTO listed VALUES (?, ?{', ?' * keys.count(',')}, {sign})", rows)

            in_copy = pool.apply_async(lambda: insert(self.copy.run(self.copy.digest.hashes(suffixes)), -1))
            ours = self.source.run(self.source.digest.hashes(suffixes)) if any(map(self._ranges.get, suffixes)) else ()
            in_copy.get()
            insert(ours, 1)
            unmatched = f"SELECT k{keys}, sum(copies) AS more FROM listed GROUP BY h HAVING more <> 0"
            grouped = f"SELECT k{keys}, max(more) > 0, min(more) < 0 FROM ({unmatched}) GROUP BY k"
            for key_hash, *key, in_source, in_copy in spool.execute(grouped):
                yield Suspect(key_hash, tuple(key), bool(in_source), bool(in_copy))


def compare(scans: Iterable[Sums], catch_up: Callable[[], object]) -> Comparison:
    """`scans` are of parts of one table."""
    result = Comparison()
    found: dict[str, Difference] = {}
    for sums in scans:
        result.rows += sums.source_rows
        suspects = sums.suspects()
        while len(found) < MOST_DIFFERENCES and (batch := list(itertools.islice(suspects, _KEYS_AT_ONCE))):
            keys = {suspect.hash: suspect.key for suspect in batch if suspect.hash not in found}
            confirmed, changing = _confirm(sums.source, sums.copy, keys, catch_up)
            found |= confirmed
            result.changing += changing
    result.differences = sorted(found.values(), key=_in_key_order)[:MOST_DIFFERENCES]
    return result


def _in_key_order(difference: Difference) -> list[tuple[int, str]]:
    return [(len(text or ""), text or "") for text in difference.key.values()]


def _read(side: Side, keys: Mapping[str, Key]) -> dict[str, Counter[_Row]]:
    found: dict[str, Counter[_Row]] = defaultdict(Counter)
    width = len(side.digest.key or side.digest.cells)
    for key, version, *rest in side.run(side.digest.rows(keys)) if keys else ():
        found[key][_Row(version, tuple(rest[:width]), tuple(rest[width:]))] += 1
    return found


def _values(rows: Counter[_Row]) -> Counter[tuple[str, ...]]:
    return Counter(row.cells for row in rows.elements())


def _confirm(
    source: Side, copy: Side, keys: Mapping[str, Key], catch_up: Callable[[], object]
) -> tuple[dict[str, Difference], int]:
    confirmed: dict[str, Difference] = {}
    still: Counter[str] = Counter()
    before, last_copied = _read(source, keys), None
    for _ in range(_MOST_ROUNDS):
        if not keys:
            break
        catch_up()
        copied = _read(copy, keys)
        keys = {key: texts for key, texts in keys.items() if _values(copied[key]) != _values(before[key])}
        after = _read(source, keys)
        keys = {key: texts for key, texts in keys.items() if _values(copied[key]) != _values(after[key])}
        for key in keys:
            unmoved = before[key] == after[key] and (last_copied is None or last_copied[key] == copied[key])
            still[key] = still[key] + 1 if unmoved else 0
            if still[key] >= _STILL_ROUNDS:
                confirmed[key] = _difference(source.digest, after[key], copied[key])
        keys = {key: texts for key, texts in keys.items() if key not in confirmed}
        before, last_copied = after, copied
    return confirmed, len(keys)


def _difference(digest: Digest, ours: Counter[_Row], theirs: Counter[_Row]) -> Difference:
    row = next(iter(ours or theirs))
    key = dict(zip(digest.key or digest.cells, row.key, strict=True))
    if ours.total() != theirs.total():
        return Difference("missing" if ours.total() > theirs.total() else "extra", key, [])
    cells = zip(digest.cells, row.cells, next(iter(theirs)).cells, strict=True)
    return Difference("changed", key, [name for name, left, right in cells if left != right])
