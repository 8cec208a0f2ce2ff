"""Which rows a partition may hold, in terms that every warehouse can test. It may say more rows, and never fewer."""

import re
from collections.abc import Iterable
from typing import Literal

from cdcctl.tables.types import ColumnType
from cdcctl.value import Value

Family = Literal["integer", "date", "timestamp", "timestamptz", "text"]
_DAY = r"\d{4}-\d\d-\d\d"
_MOMENT = _DAY + r" \d\d:\d\d:\d\d(\.\d+)?"
# What all engines read alike. Any other value leaves its end of a range open.
_PLAIN: dict[Family, str] = {
    "integer": r"-?\d+",
    "date": _DAY,
    "timestamp": _MOMENT,
    "timestamptz": _MOMENT + r"\+00",
    "text": r"[A-Za-z0-9 _.:@/-]*",
}
_LITERAL = r"'(?:[^']|'')*'|[^\s,()']+"
_LIST = rf"\(((?:{_LITERAL})(?:, (?:{_LITERAL}))*)\)"


def family(type_: ColumnType) -> Family | None:
    if type_.array or type_.compared_as:
        return None
    kind = "integer" if type_.kind in ("int2", "int4", "int8") else type_.kind
    return next((each for each in _PLAIN if each == kind), None)


class Bound(Value):
    """On one column, by its number: a list of values, or else a range."""

    column: int
    family: Family
    values: list[str] | None = None
    low: str | None = None
    high: str | None = None
    includes_high: bool = False

    def sql(self, value: str) -> str:
        """It is never NULL."""
        if self.values is not None:
            tests = [f"{value} IN ({', '.join(map(self._literal, self.values))})"]
        else:
            ends = ((">=", self.low), ("<=" if self.includes_high else "<", self.high))
            tests = [f"{value} {operator} {self._literal(end)}" for operator, end in ends if end is not None]
        return " AND ".join([f"{value} IS NOT NULL", *tests])

    def _literal(self, text: str) -> str:
        return text if self.family == "integer" else f"'{text}{':00' * (self.family == 'timestamptz')}'"


# A partition's own and its ancestors', which all hold. With none, it may hold any row.
Bounds = list[Bound]


def parse(text: str, column: int, of: Family) -> Bound | None:
    """Of Postgres's FOR VALUES, for the first column of the partition key."""

    def plain(listed: str) -> list[str | None]:
        found = [
            each[1:-1] if each[0] == "'" else each if each.isdigit() else None for each in re.findall(_LITERAL, listed)
        ]
        return [each if each is not None and re.fullmatch(_PLAIN[of], each) else None for each in found]

    if (found := re.fullmatch(f"FOR VALUES IN {_LIST}", text)) and None not in (values := plain(found[1])):
        return Bound(column=column, family=of, values=values)
    # Engines sort text each in their own way.
    if of != "text" and (found := re.fullmatch(f"FOR VALUES FROM {_LIST} TO {_LIST}", text)):
        low, high = plain(found[1]), plain(found[2])
        return Bound(column=column, family=of, low=low[0], high=high[0], includes_high=len(high) > 1)
    return None


def joined(partitions: Iterable[Bounds]) -> list[Bounds]:
    """The same rows. A range that starts where an earlier one ends becomes part of it."""
    found: list[Bounds] = []
    for bounds in partitions:
        earlier = next((each for each in found if len(each) == len(bounds) == 1 and _meet(each[0], bounds[0])), None)
        if earlier:
            found[found.index(earlier)] = [bounds[0].but(low=earlier[0].low)]
        elif bounds not in found:
            found.append(bounds)
    return found


def _meet(first: Bound, second: Bound) -> bool:
    return first.column == second.column and first.high is not None and first.high == second.low
