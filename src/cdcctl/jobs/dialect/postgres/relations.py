"""A query as a graph of relations. Each knows its columns, and which of them tell its rows apart."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from cdcctl.jobs.dialect.postgres.expression import BOOL, INT8, Expr, junction, new_column
from cdcctl.jobs.dialect.postgres.refusal import Refusal
from cdcctl.tables.schema import Column, TableSchema

JoinKind = Literal["inner", "left", "right", "full"]
Key = frozenset[Expr]
_MOST_KEYS = 16


@dataclass(eq=False)
class Relation:
    inputs: list["Relation"]
    columns: frozenset[int] = field(init=False, default=frozenset())
    keys: list[Key] = field(init=False, default_factory=list)
    # Columns that name a row in a failure, by their labels.
    identity: dict[Expr, str] = field(init=False, default_factory=dict)
    # By column: a table's key, of which it is a function.
    depends_on: dict[Expr, Key] = field(init=False, default_factory=dict)
    # By the column of their numbers: rankings whose later rows can be left out once a filter drops them.
    rankings: dict[Expr, "Top"] = field(init=False, default_factory=dict)

    def _pass_on(self, *added: Expr) -> None:
        """For one whose rows hold its inputs' columns."""
        self.columns = _ids(added).union(*(each.columns for each in self.inputs))
        for each in self.inputs:
            self.identity |= each.identity
            self.depends_on |= each.depends_on
            self.rankings |= each.rankings

    def require(self, *exprs: Expr) -> None:
        if not all(expr.columns <= self.columns for expr in exprs):
            raise Refusal(
                "a job cannot refer to that table from inside this join or subquery",
                "Move the condition to the WHERE of the subquery, or join the tables first.",
            )


def _ids(columns: Iterable[Expr]) -> frozenset[int]:
    return frozenset(column.detail for column in columns)


@dataclass(eq=False)
class OneRow(Relation):
    def __post_init__(self) -> None:
        self.keys = [frozenset()]


@dataclass(eq=False)
class Scan(Relation):
    table_schema: TableSchema
    read: Mapping[Expr, Column]

    def __post_init__(self) -> None:
        self.columns = _ids(self.read)
        key = {expr: column for expr, column in self.read.items() if column.number in self.table_schema.key}
        if key:
            self.keys, self.depends_on = [frozenset(key)], dict.fromkeys(self.read, frozenset(key))
            self.identity = {expr: f"{self.table_schema.name}.{column.name}" for expr, column in key.items()}


@dataclass(eq=False)
class Filter(Relation):
    condition: Expr

    def __post_init__(self) -> None:
        self._pass_on()
        self.keys = self.inputs[0].keys
        self.require(self.condition)


def filtered(relation: Relation, conditions: Sequence[Expr]) -> Relation:
    for condition in (condition for condition in conditions if condition.op == "compare"):
        for (number, bound), beyond in ((condition.args, ">"), (condition.args[::-1], "<")):
            if number in relation.rankings and bound.op == "constant" and beyond not in condition.detail:
                relation.rankings[number].limit = max(0, int(bound.detail or 0))
    if isinstance(relation, Filter):
        return Filter(relation.inputs, junction("and", [relation.condition, *conditions]))
    return Filter([relation], junction("and", conditions)) if conditions else relation


@dataclass(eq=False)
class Unnest(Relation):
    array: Expr
    element: Expr
    # Whether a row whose array has no element stays.
    outer: bool
    number: Expr = field(default_factory=lambda: new_column(INT8))

    def __post_init__(self) -> None:
        self.inputs[0].require(self.array)
        self._pass_on(self.element, self.number)
        self.keys = [key | {self.number} for key in self.inputs[0].keys]


@dataclass(eq=False)
class Join(Relation):
    kind: JoinKind
    # Pairs of a left and a right value that must be equal.
    equal: Sequence[tuple[Expr, Expr]]
    condition: Expr | None = None
    # For each side, a column that is NULL where a row has nothing from that side.
    present: tuple[Expr, Expr] = field(default_factory=lambda: (new_column(BOOL), new_column(BOOL)))

    def __post_init__(self) -> None:
        self._pass_on(*self.present)
        self.require(*filter(None, [self.condition]))
        matched = [{pair[side] for pair in self.equal} for side in (0, 1)]
        left, right = (each.keys for each in self.inputs)
        for side, keys in enumerate((left, right)):
            self.inputs[side].require(*matched[side])
            if not self.kept[1 - side] and any(key <= matched[1 - side] for key in (right, left)[side]):
                self.keys += keys
        self.keys += [one | other for one, other in itertools.product(left, right)]
        for one, other in self.equal:
            # Where a side is always there, its value can stand for the other side's.
            for known, equal, is_sure in ((other, one, not self.kept[1]), (one, other, not self.kept[0])):
                self.keys += [key - {known} | {equal} for key in self.keys if known in key and is_sure]
        self.keys = sorted(dict.fromkeys(self.keys), key=len)[:_MOST_KEYS]

    @property
    def kept(self) -> tuple[bool, bool]:
        """For each side, whether its rows appear without a match too."""
        return self.kind in ("left", "full"), self.kind in ("right", "full")


@dataclass(eq=False)
class Group(Relation):
    """Its second input, if it has one, gives groups that exist even without a row."""

    # Each by its new column.
    by: Mapping[Expr, Expr]
    aggregates: Mapping[Expr, Expr]

    def __post_init__(self) -> None:
        self.columns = _ids([*self.by, *self.aggregates])
        self.keys = [frozenset(column for column, value in self.by.items() if value.op != "constant")]
        for relation in self.inputs[:1]:
            relation.require(*self.by.values(), *self.aggregates.values())


@dataclass(eq=False)
class Top(Relation):
    partition: Sequence[Expr]
    order: Expr
    # None for a ranking, until a filter bounds it.
    limit: int | None
    number: Expr = field(default_factory=lambda: new_column(INT8))
    location: int | None = None

    def __post_init__(self) -> None:
        self._pass_on(self.number)
        self.require(self.order, *self.partition)
        self.rankings = {self.number: self} if self.limit is None else {}
        partition = frozenset(value.args[0] if value.op == "key" else value for value in self.partition)
        self.keys = [
            *[partition] * (self.limit == 1 and bool(partition)),
            *self.inputs[0].keys,
            partition | {self.number},
        ]


@dataclass(eq=False)
class Union(Relation):
    # By its new column: the value in each input.
    values: Mapping[Expr, Sequence[Expr]]

    def __post_init__(self) -> None:
        self.columns = _ids(self.values)
