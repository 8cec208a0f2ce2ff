"""Joins the items of a FROM in an order that gives each join a key."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from cdcctl.jobs.dialect.postgres.expression import Expr, conjuncts, junction
from cdcctl.jobs.dialect.postgres.relations import Join, JoinKind, OneRow, Relation, filtered


def _equal_pair(condition: Expr, left: Relation, right: Relation) -> tuple[Expr, Expr] | None:
    if (condition.op, condition.detail) == ("compare", "="):
        for one, other in (condition.args, condition.args[::-1]):
            if one.columns and other.columns and one.columns <= left.columns and other.columns <= right.columns:
                return one, other
    return None


def join(
    kind: JoinKind, left: Relation, right: Relation, conditions: Sequence[Expr], equal: Sequence[tuple[Expr, Expr]] = ()
) -> Join:
    sides, pairs, rest = [left, right], list(equal), []
    for condition in conditions:
        side = next((side for side in (0, 1) if condition.columns <= sides[side].columns), None)
        if pair := _equal_pair(condition, left, right):
            pairs.append(pair)
        elif side is not None and kind in ("inner", ("right", "left")[side]):
            sides[side] = filtered(sides[side], [condition])
        else:
            rest.append(condition)
    return Join(sides, kind, pairs, junction("and", rest) if rest else None)


@dataclass
class InnerJoin:
    """Relations and conditions, whose order does not matter."""

    items: list[Relation] = field(default_factory=list)
    conditions: list[Expr] = field(default_factory=list)

    def where(self, condition: Expr) -> None:
        self.conditions += conjuncts(condition)

    def _take_conditions(self, columns: frozenset[int]) -> list[Expr]:
        taken = [c for c in self.conditions if c.columns <= columns and all(p.op != "lookup" for p in c.walk())]
        self.conditions = [condition for condition in self.conditions if condition not in taken]
        return taken

    def take(self, columns: frozenset[int] | None = None) -> Relation:
        """Removes the items that have these columns, or all, and joins them under the conditions that they can test."""
        chosen = [item for item in self.items if columns is None or item.columns & columns]
        self.items = [item for item in self.items if item not in chosen]
        joined, *rest = (filtered(item, self._take_conditions(item.columns)) for item in chosen or [OneRow([])])
        while rest:
            keyed = (item for item in rest if any(_equal_pair(c, joined, item) for c in self.conditions))
            rest.remove(item := next(keyed, rest[0]))
            joined = join("inner", joined, item, self._take_conditions(joined.columns | item.columns))
        return joined
