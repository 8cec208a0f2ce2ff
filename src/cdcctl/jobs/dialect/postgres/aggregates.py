"""The aggregates that a job can keep. Until a query is grouped, each is an expression whose argument is its item."""

from collections.abc import Sequence
from dataclasses import dataclass

from cdcctl.jobs.dialect.postgres import calls, collations
from cdcctl.jobs.dialect.postgres.expression import (
    FLOATS,
    INT8,
    INTEGERS,
    TEXT,
    TRUE,
    Expr,
    SqlType,
    collation_of,
    constant,
    packed,
    when,
)
from cdcctl.jobs.dialect.postgres.functions import Call
from cdcctl.jobs.dialect.postgres.refusal import Refusal, unsupported

_SPREADS = ("var_samp", "var_pop", "stddev_samp", "stddev_pop")
_ALIASES = {"every": "bool_and", "variance": "var_samp", "stddev": "stddev_samp"}
_TOTALS = {
    **dict.fromkeys(("sum", "avg"), (*INTEGERS, "numeric", "interval")),
    **dict.fromkeys(_SPREADS, (*INTEGERS, "numeric")),
    **dict.fromkeys(("bool_and", "bool_or"), ("bool",)),
}
_UNORDERED = constant("")


@dataclass(frozen=True)
class Aggregate:
    function: str
    type: str = ""
    distinct: bool = False


def _aggregate(aggregate: Aggregate, type_: SqlType, item: Sequence[Expr], condition: Expr | None = None) -> Expr:
    """`item` is a sort key, a value, and perhaps a delimiter."""
    argument = when(condition, packed(*item)) if condition else packed(*item)
    return Expr("aggregate", type_, (argument,), aggregate, collation_of(item[1:]) if type_.is_collatable else None)


def count(value: Expr = TRUE, condition: Expr | None = None) -> Expr:
    return _aggregate(Aggregate("count"), INT8, [_UNORDERED, value], condition)


def any_value(value: Expr) -> Expr:
    return _aggregate(Aggregate("first"), value.type, [_UNORDERED, value])


def build(call: Call, order: Expr | None, condition: Expr | None, *, distinct: bool) -> Expr:
    name, catalog = _ALIASES.get(call.name, call.name), call.catalog
    value = call.args[0] if call.args else TRUE
    if name == "count":
        counted = collations.equality_key(catalog, value) if distinct else value
        return _aggregate(Aggregate(name, distinct=distinct), INT8, [_UNORDERED, counted], condition)
    if name in ("min", "max"):
        key = collations.sort_key(catalog, value, descending=name == "max")
        return _aggregate(Aggregate("first"), value.type, [key, value], condition)
    if distinct and collations.equality_key(catalog, value) is not value:
        raise unsupported(f"{name}(DISTINCT) of {value.type.shown}", "Cast it to text, or to a numeric with a scale.")
    if value.type.name in _TOTALS.get(name, ()):
        scale = (0 if value.type.name in INTEGERS else value.type.scale) if name == "sum" else None
        result = call.result.plain(scale) if call.result.name == "numeric" else call.result
        return _aggregate(Aggregate(name, value.type.name, distinct), result, [_UNORDERED, value], condition)
    if name in _TOTALS and value.type.name in FLOATS:
        cause = f"Postgres's {call.name} of floats depends on the order in which it meets the rows"
        raise Refusal(cause, f"Write {call.name}(value::numeric).")
    if (name, value.type.name) == ("string_agg", "text") or (name == "array_agg" and not value.type.element):
        if order is None and not distinct:
            raise Refusal(f"{name} without an order has no one answer", f"Write {name}(... ORDER BY ...).")
        if distinct and any(arg.op != "constant" for arg in call.args[1:]):
            raise unsupported("string_agg(DISTINCT) with a delimiter that is no constant", "Write it in quotes.")
        result = TEXT if name == "string_agg" else catalog.array_of(value.type)
        item = [order or collations.sort_key(catalog, value), *call.args]
        return _aggregate(Aggregate(name, distinct=distinct), result, item, condition)
    raise calls.not_listed(call.name, call.args)
