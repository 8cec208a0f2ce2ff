"""Typed expressions. Flink's `Expressions` class works them out."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from cdcctl.jobs.dialect.postgres.refusal import Refusal

INTEGERS = ("int2", "int4", "int8")
FLOATS = ("float4", "float8")
STRINGS = ("text", "bpchar")
# Equal values of these can have different texts, as 1.5 and 1.50 do.
_LOOSELY_SPELT = (*FLOATS, "numeric", "bpchar", "interval", "jsonb")
_column_ids = itertools.count()


@dataclass(frozen=True)
class SqlType:
    oid: int
    # The catalog's name where jobs compute with the type; or else "array", "enum", "unknown" or "other".
    name: str
    shown: str = field(default="", compare=False)
    element: "SqlType | None" = None
    labels: tuple[str, ...] = field(default=(), compare=False)
    modifier: int = -1
    # Of a numeric: the most digits that can follow its point, where that is known.
    scale: int | None = None

    @property
    def has_one_spelling(self) -> bool:
        if self.element:
            return self.element.has_one_spelling
        return self.name not in _LOOSELY_SPELT or (self.name in ("numeric", "bpchar") and self.modifier >= 0)

    @property
    def is_collatable(self) -> bool:
        return (self.element or self).name in STRINGS

    def plain(self, scale: int | None = None) -> "SqlType":
        return replace(self, modifier=-1, scale=scale)


BOOL = SqlType(16, "bool", "boolean")
INT4 = SqlType(23, "int4", "integer")
INT8 = SqlType(20, "int8", "bigint")
TEXT = SqlType(25, "text", "text")
FLOAT8 = SqlType(701, "float8", "double precision")
NUMERIC = SqlType(1700, "numeric", "numeric")
TIMESTAMP = SqlType(1114, "timestamp", "timestamp")
TIMESTAMPTZ = SqlType(1184, "timestamptz", "timestamptz")
TEXTS = SqlType(1009, "array", "text[]", TEXT)
# Of a literal, until its use decides.
UNKNOWN = SqlType(705, "unknown", "unknown")


@dataclass(frozen=True)
class Collation:
    name: str
    explicit: bool = False


@dataclass(frozen=True)
class Expr:
    op: str
    type: SqlType
    args: tuple["Expr", ...] = ()
    detail: Any = None
    # None is the database's.
    collation: Collation | None = None

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.op, self.args, self.detail))

    def walk(self) -> Iterator["Expr"]:
        yield self
        for arg in self.args:
            yield from arg.walk()

    @cached_property
    def columns(self) -> frozenset[int]:
        own = frozenset([self.detail] if self.op == "column" else [])
        return own.union(*(arg.columns for arg in self.args))

    def rewritten(self, rewrite: Callable[["Expr"], "Expr | None"]) -> "Expr":
        """From the top down. A part for which `rewrite` gives None stays, with its own parts rewritten."""
        return rewrite(self) or replace(self, args=tuple(arg.rewritten(rewrite) for arg in self.args))


def collation_of(exprs: Iterable[Expr]) -> Collation | None:
    found = {expr.collation for expr in exprs if expr.collation}
    strongest = {each for each in found if each.explicit} or found
    if len(strongest) > 1:
        raise Refusal("these texts have different collations", 'Give them one, as with COLLATE "C".')
    return next(iter(strongest), None)


def make(op: str, type_: SqlType, *args: Expr, detail: Any = None) -> Expr:
    return Expr(op, type_, args, detail, collation_of(args) if type_.is_collatable else None)


def call(method: str, type_: SqlType, *args: Expr) -> Expr:
    return make("call", type_, *args, detail=method)


def constant(text: str | None, type_: SqlType = TEXT) -> Expr:
    if type_.name == "numeric" and type_.modifier < 0:
        type_ = type_.plain(len((text or "").partition(".")[2]))
    return Expr("constant", type_, detail=text)


def texts(items: Iterable[str]) -> Expr:
    quoted = ('"' + item.replace("\\", "\\\\").replace('"', '\\"') + '"' for item in items)
    return constant("{" + ",".join(quoted) + "}", TEXTS)


TRUE = constant("t", BOOL)
FALSE = constant("f", BOOL)


def new_column(type_: SqlType, collation: Collation | None = None) -> Expr:
    return Expr("column", type_, detail=next(_column_ids), collation=collation and Collation(collation.name))


def column_like(expr: Expr) -> Expr:
    return new_column(expr.type, expr.collation)


def packed(*args: Expr) -> Expr:
    """Several values as one, which is never NULL."""
    return Expr("row", TEXT, args)


def junction(op: str, parts: Iterable[Expr]) -> Expr:
    flat = [each for part in parts for each in (part.args if part.op == op else [part])]
    return flat[0] if len(flat) == 1 else make(op, BOOL, *flat)


def conjuncts(condition: Expr) -> list[Expr]:
    """With what all arms of an OR share taken out in front, since a join's key often hides there."""
    if condition.op == "and":
        return [each for part in condition.args for each in conjuncts(part)]
    arms = [conjuncts(arm) for arm in condition.args] if condition.op == "or" else [[]]
    return [*(part for part in arms[0] if all(part in arm for arm in arms)), condition]


def negation(condition: Expr) -> Expr:
    return make("not", BOOL, condition)


def is_null(value: Expr) -> Expr:
    return make("is_null", BOOL, value)


def when(condition: Expr, value: Expr, otherwise: Expr | None = None) -> Expr:
    return make("case", value.type, condition, value, otherwise or Expr("constant", value.type))


def comparison(operator: str, left: Expr, right: Expr) -> Expr:
    """Of values that are known to be comparable."""
    return make("compare", BOOL, left, right, detail=operator)


def key_of(value: Expr) -> Expr:
    """Has the same text for two values of its type exactly when they are equal."""
    return value if value.type.has_one_spelling else Expr("key", TEXT, (value,))


def join_keys(left: Expr, right: Expr) -> tuple[Expr, Expr]:
    """Like `key_of`, for values whose types may have different lengths or scales."""
    is_alike = left.type == right.type or (left.type.plain().has_one_spelling and not left.type.element)
    if is_alike and left.type.has_one_spelling:
        return left, right
    return Expr("key", TEXT, (left,)), Expr("key", TEXT, (right,))
