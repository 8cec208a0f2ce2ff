"""The casts that a job can make."""

import re
from collections.abc import Sequence
from dataclasses import replace

from cdcctl.jobs.dialect.postgres import overloads
from cdcctl.jobs.dialect.postgres.catalog import Catalog, digits
from cdcctl.jobs.dialect.postgres.expression import (
    FLOATS,
    INT4,
    INTEGERS,
    STRINGS,
    TEXT,
    UNKNOWN,
    Expr,
    SqlType,
    call,
    comparison,
    constant,
    make,
    negation,
    when,
)
from cdcctl.jobs.dialect.postgres.refusal import unrepeatable, unsupported

_NUMBERS = (*INTEGERS, *FLOATS, "numeric")
_DATED = ("date", "timestamp", "timestamptz")
_ALLOWED = [
    (_NUMBERS, _NUMBERS),
    (("int4",), ("bool",)),
    (("bool",), ("int4",)),
    (_DATED, _DATED),
    (("timestamp", "timestamptz"), ("time",)),
    (STRINGS, (*_NUMBERS, *_DATED, "bpchar", "bool", "uuid", "json", "jsonb")),
    (("json",), ("jsonb",)),
    (("jsonb",), (*_NUMBERS, "bool", "json")),
]
_CLOCK_WORDS = re.compile(r"(?i)\b(now|today|tomorrow|yesterday)\b")
_ZONE = re.compile(r"(?i)UTC|GMT|(?!posix/|right/)[a-z]+/[\w/+-]+")
_UTC_ALIASES = ("UTC", "Etc/UTC", "GMT", "Etc/GMT", "UCT", "Universal", "Zulu", "GMT0", "Greenwich")


def zone_named(catalog: Catalog, name: str) -> Expr:
    name = "UTC" if name in _UTC_ALIASES else name
    listed = "SELECT FROM pg_timezone_names WHERE lower(name) = lower(%s)"
    if name != "UTC" and not (_ZONE.fullmatch(name) and catalog.rows(listed, name)):
        raise unsupported(f"the time zone {name}", "Write AT TIME ZONE with UTC, or with a name such as Europe/Paris.")
    return constant(name)


def zone_for(catalog: Catalog, *types: SqlType) -> Expr:
    """The source's own, if one of the types has to do with it."""
    is_zoned = any((type_.element or type_).name == "timestamptz" for type_ in types)
    catalog.is_zone_used |= is_zoned
    return zone_named(catalog, catalog.zone) if is_zoned else constant("UTC")


def constant_of(catalog: Catalog, sql: str, type_: SqlType) -> Expr:
    """Postgres works it out."""
    base = (type_.element or type_).name
    if base == "other":
        raise unsupported(f"a constant of type {type_.shown}", "Cast the other value to text.")
    if base in (*_DATED, "time") and (word := _CLOCK_WORDS.search(sql)):
        raise unrepeatable(f"'{word[0]}'")
    text = catalog.evaluate(sql)
    catalog.is_zone_used |= base == "timestamptz"
    if text and ((base == "interval" and "infinity" in text) or (type_.element and text.startswith(("{{", "[")))):
        raise unsupported(f"the constant {text}")
    return constant(text, type_)


def _is_allowed(catalog: Catalog, source: SqlType, target: SqlType) -> bool:
    listed = catalog.casts.get((source.oid, target.oid))
    if listed and listed.computed and {source.name, target.name} & {"other", "enum", "array"}:
        return False
    if source.element and target.element:
        return source.element.name == target.element.name or _is_allowed(catalog, source.element, target.element)
    if target.name == "text":
        return has_known_text(catalog, source)
    return any(source.name in sources and target.name in targets for sources, targets in _ALLOWED)


def has_known_text(catalog: Catalog, type_: SqlType) -> bool:
    """A range or a composite may hold a time, which the stream spells in UTC."""
    return (type_.element or type_).name != "other" or catalog.zone in _UTC_ALIASES


def cast(catalog: Catalog, value: Expr, target: SqlType) -> Expr:
    """To the type, without regard to its modifier."""
    source, target = value.type, target.plain(0 if value.type.name in INTEGERS and target.name == "numeric" else None)
    if source == UNKNOWN:
        if target.name in STRINGS or value.detail is None:
            return replace(constant(value.detail, target), collation=value.collation)
        return constant_of(catalog, catalog.spelt(value.detail, target), target)
    if source.oid == target.oid:
        return value
    if source.name == target.name == "text":
        return replace(value, type=target)
    if target.name == "bpchar" and source.name not in STRINGS:
        return cast(catalog, cast(catalog, value, TEXT), target)
    if not _is_allowed(catalog, source, target):
        raise unsupported(f"a cast from {source.shown} to {target.shown}")
    if source.element and target.element and source.element.name == target.element.name:
        return replace(value, type=target)
    if source.name == "jsonb" and target.name not in ("json", "text") and catalog.version >= 180000:
        value = when(negation(comparison("=", value, constant("null", source))), value)
    return make("cast", target, value, detail=zone_for(catalog, source, target).detail)


def cast_as_declared(catalog: Catalog, value: Expr, target: SqlType) -> Expr:
    value, modifier = cast(catalog, value, target), (target.element or target).modifier
    if modifier < 0:
        return replace(value, type=value.type.plain(value.type.scale))
    if target.name == "numeric":
        return call("Numeric.declaredAs", target, value, *(constant(str(each), INT4) for each in digits(modifier)))
    if target.name not in STRINGS:
        raise unsupported(
            f"a cast to {target.shown} with a length or a precision", "Leave that out, or use date_trunc."
        )
    length = constant(str(modifier - 4), INT4)
    if target.name == "text":
        return call("Texts.left", target, value, length)
    return call("Texts.padEnd", target, value, length, constant(" "))


def unified(catalog: Catalog, values: Sequence[Expr]) -> tuple[list[Expr], SqlType]:
    """The values as their common type, and that type with all that holds of each of them."""
    common = overloads.common_type(catalog, values)
    values = [cast(catalog, value, common) for value in values]
    types = {value.type for value in values if value.op != "constant" or value.detail is not None} or {common}
    if len(types) == 1:
        return values, types.pop()
    scales = [type_.scale for type_ in types if type_.scale is not None]
    return values, catalog.type(common.oid).plain(max(scales) if len(scales) == len(types) else None)
