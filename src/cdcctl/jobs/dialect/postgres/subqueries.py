"""Subqueries in expressions. Each becomes a lookup: a left join to one row that sums the subquery up."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from cdcctl.jobs.dialect.postgres import aggregates
from cdcctl.jobs.dialect.postgres.expression import (
    BOOL,
    FALSE,
    INT8,
    TRUE,
    Expr,
    column_like,
    comparison,
    constant,
    is_null,
    join_keys,
    junction,
    make,
    negation,
    when,
)
from cdcctl.jobs.dialect.postgres.refusal import unsupported
from cdcctl.jobs.dialect.postgres.relations import Group, Join, Relation
from cdcctl.jobs.dialect.postgres.scopes import Correlation, Query


@dataclass(eq=False)
class _Lookup:
    correlation: Correlation
    rows: Group
    # What the expression's arguments must equal.
    keys: list[Expr]
    result: Expr


def _lookup(
    correlation: Correlation,
    query: Query,
    kept: Sequence[Expr],
    result: Callable[..., Expr],
    equal: Sequence[tuple[Expr, Expr]] = (),
) -> Expr:
    """`result` is given a column that is NULL where the subquery has no row, and one for each `kept` aggregate."""
    pairs = [*([(correlation.captured, query.outer_values)] if query.outer_values else []), *equal]
    by = {column_like(inner): inner for _, inner in pairs}
    found, columns = column_like(TRUE), {column_like(aggregate): aggregate for aggregate in kept}
    lookup = _Lookup(
        correlation, Group([query.relation], by | {found: TRUE}, columns), list(by), result(found, *columns)
    )
    return replace(lookup.result, op="lookup", args=tuple(outer for outer, _ in pairs), detail=lookup)


def exists(correlation: Correlation, query: Query, equal: Sequence[tuple[Expr, Expr]] = ()) -> Expr:
    return _lookup(correlation, query, [], lambda found: negation(is_null(found)), equal)


def scalar(correlation: Correlation, query: Query) -> Expr:
    def result(_found: Expr, rows: Expr, value: Expr) -> Expr:
        failure = Expr("fail", value.type, detail="more than one row returned by a subquery used as an expression")
        return when(comparison(">", rows, constant("1", INT8)), failure, value)

    return _lookup(correlation, query, [aggregates.count(), aggregates.any_value(query.columns[0][1])], result)


def contains(correlation: Correlation, query: Query, equalities: Sequence[Expr], *, null_is_false: bool) -> Expr:
    """IN. Each of the `equalities` compares an outer value with one of the subquery's."""
    pairs = [join_keys(*each.args) for each in equalities]
    found = exists(correlation, query, pairs)
    if null_is_false:
        return found
    if len(equalities) > 1:
        raise unsupported("IN on several columns, other than as a condition of WHERE", "Write it with EXISTS.")
    outer, inner = equalities[0].args
    nulls = aggregates.count(condition=is_null(inner))
    has_null = _lookup(correlation, query, [nulls], lambda _, count: comparison(">", count, constant("0", INT8)))
    is_unknown = junction("or", [has_null, junction("and", [is_null(outer), exists(correlation, query)])])
    return make("case", BOOL, found, TRUE, is_unknown, constant(None, BOOL), FALSE)


def attach(relation: Relation, exprs: Sequence[Expr]) -> tuple[Relation, list[Expr]]:
    """Joins what the expressions look up, and rewrites them to read that."""

    def resolve(part: Expr) -> Expr | None:
        nonlocal relation
        if part.op != "lookup":
            return None
        lookup: _Lookup = part.detail
        if not lookup.rows.columns <= relation.columns:
            keys = [arg.rewritten(resolve) for arg in part.args]
            if keys:
                lookup.correlation.bind(relation, keys[0])
            joined = Join([relation, lookup.rows], "left", list(zip(keys, lookup.keys, strict=True)))
            joined.keys, relation = relation.keys, joined
        return replace(lookup.result, type=part.type, collation=part.collation)

    rewritten = [expr.rewritten(resolve) for expr in exprs]
    return relation, rewritten
