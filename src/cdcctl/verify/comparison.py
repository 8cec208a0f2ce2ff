"""Finds the rows in which two sides differ, in bounded memory, while both may be changing.

Rows are summed by ranges of their hash. Only ranges whose sums differ are looked into, and a row counts as
different only once both sides have stood still, and still differ, across two barriers.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from multiprocessing.pool import ThreadPool
from typing import Any

from cdcctl.warehouses.digests import Digest

MOST_DIFFERENCES = 1000
# More ranges are slower to sum, and fewer leave more rows to fetch where they differ.
_ROWS_A_RANGE = 512
_MOST_RANGE_DIGITS = 4
_ROWS_AT_ONCE = 200_000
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
class _Row:
    version: str
    key: tuple[str | None, ...]
    cells: tuple[str, ...]


def compare(source: Side, copy: Side, catch_up: Callable[[], object]) -> Comparison:
    result = Comparison()
    ((rows,),) = copy.run(f"SELECT count(*) FROM {copy.digest.relation}")
    digits = min(_MOST_RANGE_DIGITS, math.ceil(math.log(max(2, int(rows) / _ROWS_A_RANGE), 16)))
    ranges, result.rows = _differing_ranges(source, copy, [""], digits)
    suspects = _suspects(source, copy, ranges)
    found: set[str] = set()
    while len(found) < MOST_DIFFERENCES and (batch := set(itertools.islice(suspects, _KEYS_AT_ONCE))):
        confirmed, changing = _confirm(source, copy, batch - found, catch_up)
        found |= confirmed.keys()
        result.differences += confirmed.values()
        result.changing += changing
    result.differences = sorted(result.differences, key=_in_key_order)[:MOST_DIFFERENCES]
    return result


def _in_key_order(difference: Difference) -> list[tuple[int, str]]:
    return [(len(text or ""), text or "") for text in difference.key.values()]


def _differing_ranges(source: Side, copy: Side, under: list[str], digits: int) -> tuple[dict[str, int], int]:
    """The ranges that differ, each with the most rows that a side has in it; and the source's rows."""

    def summed(side: Side) -> dict[str, tuple[int, str]]:
        return {suffix: (int(count), total) for suffix, count, total in side.run(side.digest.sums(under, digits))}

    # Side by side, so that fewer rows change in between. Unlike an executor's, this pool does not hold up Ctrl-C.
    with ThreadPool(1) as pool:
        in_copy = pool.apply_async(summed, [copy])
        ours, theirs = summed(source), in_copy.get()
    differing = {suffix for suffix, _ in ours.items() ^ theirs.items()}
    sizes = {suffix: max(sums.get(suffix, (0,))[0] for sums in (ours, theirs)) for suffix in sorted(differing)}
    return sizes, sum(count for count, _ in ours.values())


def _suspects(source: Side, copy: Side, ranges: dict[str, int]) -> Iterator[str]:
    """The hashes of keys whose rows are not the same on both sides."""
    length = len(next(iter(ranges), ""))
    if sum(ranges.values()) > _ROWS_AT_ONCE and max(ranges.values()) > _ROWS_A_RANGE // 2 and length < 8:
        for suffixes in _batches(dict.fromkeys(ranges, 256), 1 << 16):
            yield from _suspects(source, copy, _differing_ranges(source, copy, suffixes, length + 2)[0])
        return
    for suffixes in _batches(ranges, _ROWS_AT_ONCE):
        ours, theirs = ({tuple(row) for row in side.run(side.digest.hashes(suffixes))} for side in (source, copy))
        yield from {key for _, key, _ in ours ^ theirs}


def _batches(sizes: dict[str, int], most: int) -> Iterator[list[str]]:
    totals = itertools.accumulate(sizes.values())
    for _, batch in itertools.groupby(zip(sizes, totals, strict=True), key=lambda pair: pair[1] // most):
        yield [suffix for suffix, _ in batch]


def _read(side: Side, keys: set[str]) -> dict[str, Counter[_Row]]:
    found: dict[str, Counter[_Row]] = defaultdict(Counter)
    width = len(side.digest.key or side.digest.cells)
    for key, version, *rest in side.run(side.digest.rows(keys)) if keys else ():
        found[key][_Row(version, tuple(rest[:width]), tuple(rest[width:]))] += 1
    return found


def _values(rows: Counter[_Row]) -> Counter[tuple[str, ...]]:
    return Counter(row.cells for row in rows.elements())


def _confirm(
    source: Side, copy: Side, keys: set[str], catch_up: Callable[[], object]
) -> tuple[dict[str, Difference], int]:
    confirmed: dict[str, Difference] = {}
    still: Counter[str] = Counter()
    before, last_copied = _read(source, keys), None
    for _ in range(_MOST_ROUNDS):
        if not keys:
            break
        catch_up()
        copied = _read(copy, keys)
        keys = {key for key in keys if _values(copied[key]) != _values(before[key])}
        after = _read(source, keys)
        keys = {key for key in keys if _values(copied[key]) != _values(after[key])}
        for key in keys:
            unmoved = before[key] == after[key] and (last_copied is None or last_copied[key] == copied[key])
            still[key] = still[key] + 1 if unmoved else 0
            if still[key] >= _STILL_ROUNDS:
                confirmed[key] = _difference(source.digest, after[key], copied[key])
        keys -= confirmed.keys()
        before, last_copied = after, copied
    return confirmed, len(keys)


def _difference(digest: Digest, ours: Counter[_Row], theirs: Counter[_Row]) -> Difference:
    row = next(iter(ours or theirs))
    key = dict(zip(digest.key or digest.cells, row.key, strict=True))
    if ours.total() != theirs.total():
        return Difference("missing" if ours.total() > theirs.total() else "extra", key, [])
    cells = zip(digest.cells, row.cells, next(iter(theirs)).cells, strict=True)
    return Difference("changed", key, [name for name, left, right in cells if left != right])
