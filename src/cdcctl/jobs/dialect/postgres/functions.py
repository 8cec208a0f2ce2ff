"""The functions and operators that are known to give Postgres's answer, each with how it is worked out."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from cdcctl.jobs.dialect.postgres import casts, collations, formats, regexes
from cdcctl.jobs.dialect.postgres.catalog import Catalog
from cdcctl.jobs.dialect.postgres.expression import (
    BOOL,
    FLOAT8,
    FLOATS,
    INT8,
    INTEGERS,
    NUMERIC,
    TEXT,
    TEXTS,
    TIMESTAMP,
    TIMESTAMPTZ,
    Expr,
    SqlType,
    call,
    comparison,
    constant,
    key_of,
    make,
    negation,
    texts,
)
from cdcctl.jobs.dialect.postgres.refusal import unsupported

COMPARISONS = ("=", "<>", "<", "<=", ">", ">=")
# The list has each as a function that gives an array.
SET_RETURNING = ("unnest", *(f"{kind}_array_elements{end}" for kind in ("json", "jsonb") for end in ("", "_text")))
_CLOCK_FIELDS = ("epoch", "hour", "minute", "second", "milliseconds", "microseconds")
_DATE_FIELDS = ("epoch", "year", "isoyear", "quarter", "month", "week", "day", "doy", "dow", "isodow")
_FIELDS = {
    "date": _DATE_FIELDS,
    "time": _CLOCK_FIELDS,
    "timestamp": (*_DATE_FIELDS, *_CLOCK_FIELDS[1:]),
    "interval": ("year", "month", "day", *_CLOCK_FIELDS),
}
_UNITS = ("year", "quarter", "month", "week", "day", *_CLOCK_FIELDS[1:])


@dataclass(frozen=True)
class Call:
    catalog: Catalog
    name: str
    # Cast to the parameters' types.
    args: Sequence[Expr]
    result: SqlType

    def to(self, method: str, *args: Expr) -> Expr:
        return call(method, self.result, *args)

    def literal(self, at: int, what: str) -> str:
        if self.args[at].op != "constant" or self.args[at].detail is None:
            raise unsupported(f"{self.name} with a {what} that is no constant", "Write it in quotes.")
        return str(self.args[at].detail)

    def choice(self, at: int, what: str, choices: Sequence[str]) -> Expr:
        given = self.literal(at, what).lower()
        for choice in (choice for choice in choices if choice.removesuffix("s") == given.removesuffix("s")):
            return constant(choice)
        raise unsupported(f"{self.name} with the {what} {given}", f"Use one of {', '.join(choices)}.")

    @property
    def zone(self) -> Expr:
        return casts.zone_for(self.catalog, *(arg.type for arg in self.args))


Build = Callable[[Call], Expr]


def family(name: str) -> str:
    """As the list names a parameter's type."""
    return "int" if name in INTEGERS else "float" if name in FLOATS else name


def compare(catalog: Catalog, operator: str, left: Expr, right: Expr) -> Expr:
    names = {left.type.name, right.type.name}
    if len(names) > 1:
        wider = INT8 if names <= set(INTEGERS) else FLOAT8 if names <= set(FLOATS) else None
        wider = wider or (TIMESTAMPTZ if "timestamptz" in names else TIMESTAMP if "timestamp" in names else None)
        if wider is None:
            raise unsupported(f"a comparison of {left.type.shown} with {right.type.shown}", "Cast both to one type.")
        left, right = (side if wider == INT8 else casts.cast(catalog, side, wider) for side in (left, right))
    if operator in ("=", "<>"):
        collations.require_equality(catalog, [left, right])
        return comparison("=", left, right) if operator == "=" else negation(comparison("=", left, right))
    collations.require_order(catalog, [left, right])
    return comparison(operator, left, right)


def _method(method: str, *defaults: str) -> Build:
    return lambda c: c.to(method, *c.args, *map(constant, defaults))


def _swapped(build: Build) -> Build:
    return lambda c: build(replace(c, args=c.args[::-1]))


def _negated(build: Build) -> Build:
    return lambda c: negation(build(c))


def _on_text(build: Build) -> Build:
    return lambda c: build(replace(c, args=[casts.cast(c.catalog, arg, TEXT) for arg in c.args]))


def _numeric(method: str, scale: Callable[[list[int]], int]) -> Build:
    def build(c: Call) -> Expr:
        scales = [arg.type.scale for arg in c.args if arg.type.scale is not None]
        return call(f"Numeric.{method}", NUMERIC.plain(scale(scales) if len(scales) == len(c.args) else None), *c.args)

    return build


def _rounding(method: str) -> Build:
    def build(c: Call) -> Expr:
        places = c.args[1] if len(c.args) > 1 else constant("0")
        scale = max(0, int(places.detail or 0)) if places.op == "constant" else None
        return call(f"Numeric.{method}", NUMERIC.plain(scale), *c.args)

    return build


def _numbers() -> Iterator[tuple[str, Build]]:
    for sign, method in {"+": "add", "-": "subtract", "*": "multiply", "/": "divide"}.items():
        yield f"{sign} int int", _method(f"Integers.{method}")
        yield f"{sign} float float", _method(f"Floats.{method}")
        scale = {"+": max, "-": max, "*": sum}.get(sign)
        yield f"{sign} numeric numeric", _numeric(method, scale) if scale else _method("Numeric.divide")  # type: ignore[arg-type]
    for name, method in {"%": "remainder", "mod": "remainder", "&": "and", "|": "or"}.items():
        yield f"{name} int int", _method(f"Integers.{method}")
    yield from ((f"{name} numeric numeric", _numeric("remainder", max)) for name in ("%", "mod"))
    for name, method in {"-": "negate", "abs": "abs"}.items():
        yield f"{name} int", _method(f"Integers.{method}")
        yield f"{name} float", _method(f"Floats.{method}")
        yield f"{name} numeric", _numeric(method, max)
    for name in ("round", "trunc", "floor", "ceil", "ceiling", "sign"):
        yield f"{name} float", _method(f"Floats.{name.removesuffix('ing')}")
        yield f"{name} numeric", _rounding(name.removesuffix("ing"))
    yield from ((f"{name} numeric int", _rounding(f"{name}To")) for name in ("round", "trunc"))
    yield "sqrt float", _method("Floats.sqrt")
    yield "sqrt numeric", _method("Numeric.sqrt")
    yield "trim_scale numeric", _numeric("trimScale", max)
    yield from ((f"to_char {number} text", _number_to_char) for number in ("numeric", "int"))


def _number_to_char(c: Call) -> Expr:
    formats.require_number_format(c.literal(1, "format"))
    return c.to("Formats.number", casts.cast(c.catalog, c.args[0], NUMERIC), c.args[1])


def _changed_case(c: Call) -> Expr:
    return collations.change_case(c.catalog, c.name, c.args[0], collations.name_of(c.args))


def _ilike(c: Call) -> Expr:
    return c.to(
        "Texts.like", *(collations.change_case(c.catalog, "lower", a, collations.name_of(c.args)) for a in c.args)
    )


def _concat(c: Call) -> Expr:
    for arg in (arg for arg in c.args if not casts.has_known_text(c.catalog, arg.type)):
        raise unsupported(f"{c.name} of a value of type {arg.type.shown}")
    shown = [make("output", TEXT, arg, detail=casts.zone_for(c.catalog, arg.type).detail) for arg in c.args]
    return make("concat", TEXT, *([constant("")] if c.name == "concat" else []), *shown)


def _md5(c: Call) -> Expr:
    collations.require_utf8(c.catalog, "md5")
    return c.to("Texts.md5", *c.args)


def _matching(method: str, *, any_case: bool = False, flags_at: int = 2) -> Build:
    def build(c: Call) -> Expr:
        flags = c.literal(flags_at, "flag") if len(c.args) > flags_at else ""
        if set(flags) - set("gi" if method == "replace" else "i"):
            raise unsupported(f"{c.name} with the flags '{flags}'", "Use only i, and g for regexp_replace.")
        pattern = regexes.translate(c.catalog, c.args, any_case=any_case or "i" in flags, extracts=method != "matches")
        rest = [c.args[2], constant("t" if "g" in flags else "f", BOOL)] if method == "replace" else []
        return replace(
            c.to(f"Regexes.{method}", c.args[0], pattern, *rest), collation=make("", c.result, *c.args).collation
        )

    return build


def _texts() -> Iterator[tuple[str, Build]]:
    for operands in ("text text", "anynonarray text", "text anynonarray"):
        yield f"|| {operands}", _on_text(_method("Texts.concatenate"))
    yield from ((f"{name} any", _concat) for name in ("concat", "concat_ws text"))
    yield from ((f"{name} text", _changed_case) for name in ("lower", "upper"))
    for text in ("text", "bpchar"):
        yield from (
            (f"{n} {text}", _on_text(_method("Texts.length"))) for n in ("length", "char_length", "character_length")
        )
        for sign, build in {
            "~~": _method("Texts.like"),
            "~~*": _ilike,
            "~": _matching("matches"),
            "~*": _matching("matches", any_case=True),
        }.items():
            yield f"{sign} {text} text", build
            yield f"!{sign} {text} text", _negated(build)
    for name, method in {
        "btrim": "trim",
        "ltrim": "trimStart",
        "rtrim": "trimEnd",
        "lpad": "padStart",
        "rpad": "padEnd",
    }.items():
        start = f"{name} text int" if name.endswith("pad") else f"{name} text"
        yield start, _method(f"Texts.{method}", " ")
        yield f"{start} text", _method(f"Texts.{method}")
    for signature, method in {
        "substr text int": "from",
        "substring text int": "from",
        "substr text int int": "substring",
        "substring text int int": "substring",
        "left text int": "left",
        "right text int": "right",
        "strpos text text": "position",
        "position text text": "position",
        "starts_with text text": "startsWith",
        "replace text text text": "replace",
        "split_part text text int": "splitPart",
        "repeat text int": "repeat",
        "reverse text": "reverse",
    }.items():
        yield signature, _method(f"Texts.{method}")
    yield "string_to_array text text", lambda c: c.to("Texts.split", c.args[0], constant(c.literal(1, "delimiter")))
    yield "md5 text", _md5
    yield "substring text text", _matching("firstGroup")
    for flags in ("", " text"):
        yield f"regexp_like text text{flags}", _matching("matches")
        yield f"regexp_match text text{flags}", _matching("groups")
        yield f"regexp_replace text text text{flags}", _matching("replace", flags_at=3)


def _shifted(method: str) -> Build:
    return lambda c: c.to(method, casts.cast(c.catalog, c.args[0], c.result), c.args[1], c.zone)


def _truncated(c: Call) -> Expr:
    return c.to("Timestamps.truncate", c.choice(0, "unit", _UNITS), c.args[1], _zone(c, 2) if c.args[2:] else c.zone)


def _zone(c: Call, at: int) -> Expr:
    given = c.args[at]
    return casts.zone_named(c.catalog, given.detail) if given.op == "constant" and given.detail is not None else given


def _extracted(c: Call) -> Expr:
    value = c.args[1]
    if c.name == "date_part" and value.type.name == "date":
        value = casts.cast(c.catalog, value, TIMESTAMP)
    kind = value.type.name.removesuffix("tz")
    field = c.choice(0, "field", _FIELDS[kind])
    if (c.name, kind, field.detail) == ("date_part", "interval", "epoch"):
        return c.to("Fields.epochAsFloat", value)
    scale = 0 if kind == "date" else {"epoch": 6, "second": 6, "milliseconds": 3}.get(field.detail, 0)
    exact = call(f"Fields.of{kind.title()}", NUMERIC.plain(scale), field, value, *[c.zone] * (kind == "timestamp"))
    return exact if c.name == "extract" else c.to("Fields.asFloat", field, exact)


def _timestamp_to_char(c: Call) -> Expr:
    return c.to("Formats.timestamp", c.args[0], texts(formats.timestamp_parts(c.literal(1, "format"))), c.zone)


def _times() -> Iterator[tuple[str, Build]]:
    for dated in ("date", "timestamp", "timestamptz"):
        yield f"+ {dated} interval", _shifted("Timestamps.add")
        yield f"+ interval {dated}", _swapped(_shifted("Timestamps.add"))
        yield f"- {dated} interval", _shifted("Timestamps.subtract")
        yield f"- {dated} {dated}", _method("Timestamps.daysBetween" if dated == "date" else "Timestamps.between")
        yield f"isfinite {dated}", _method("Timestamps.isFinite")
    for stamp in ("timestamp", "timestamptz"):
        yield f"date_trunc text {stamp}", _truncated
        yield f"date_bin interval {stamp} {stamp}", _method("Timestamps.bin")
        yield f"to_char {stamp} text", _timestamp_to_char
        yield f"date {stamp}", lambda c: casts.cast(c.catalog, c.args[0], c.result)
    for kind in ("date", "time", "timestamp", "timestamptz", "interval"):
        yield from ((f"{name} text {kind}", _extracted) for name in ("extract", "date_part"))
    yield "date_trunc text timestamptz text", _truncated
    yield "timezone text timestamptz", lambda c: c.to("Timestamps.toLocal", c.args[1], _zone(c, 0))
    yield "timezone text timestamp", lambda c: c.to("Timestamps.toInstant", c.args[1], _zone(c, 0))
    yield "+ int date", _swapped(_method("Timestamps.addDays"))
    yield "* float interval", _swapped(_method("Interval.multiply"))
    for signature, method in {
        "+ date int": "Timestamps.addDays",
        "- date int": "Timestamps.subtractDays",
        "make_date int int int": "Timestamps.makeDate",
        "to_timestamp float": "Timestamps.ofEpoch",
        "+ interval interval": "Interval.add",
        "- interval interval": "Interval.subtract",
        "- interval": "Interval.negate",
        "* interval float": "Interval.multiply",
        "/ interval float": "Interval.divide",
    }.items():
        yield signature, _method(method)


def _unquoted(build: Build) -> Build:
    return lambda c: call("Json.unquoted", TEXT, build(replace(c, result=c.args[0].type)))


def _json() -> Iterator[tuple[str, Build]]:
    for kind, item in {"json": "Json.item", "jsonb": "Json.binaryItem"}.items():
        for sign, operand, method in (("->", "text", "Json.member"), ("->", "int", item), ("#>", "_text", "Json.at")):
            yield f"{sign} {kind} {operand}", _method(method)
            yield f"{sign}> {kind} {operand}", _unquoted(_method(method))
        yield f"{kind}_typeof {kind}", _method("Json.typeOf")
        yield f"{kind}_array_length {kind}", _method("Json.length")
        yield f"{kind}_array_elements {kind}", lambda c: call("Json.items", c.catalog.array_of(c.result), *c.args)
        yield f"{kind}_array_elements_text {kind}", lambda c: call("Json.unquotedItems", TEXTS, *c.args)
    yield "? jsonb text", _method("Json.has")
    yield "@> jsonb jsonb", _method("Json.contains")
    yield "<@ jsonb jsonb", _swapped(_method("Json.contains"))


def _by_keys(method: str) -> Build:
    def build(c: Call) -> Expr:
        collations.require_equality(c.catalog, c.args)
        return c.to(method, *(make("reread", TEXTS, key_of(arg)) for arg in c.args))

    return build


def _joined(c: Call) -> Expr:
    shown = _concat(replace(c, name="array_to_string", args=c.args[:1])).args[0]
    return c.to("Lists.join", make("reread", TEXTS, shown), c.args[1])


def _arrays() -> Iterator[tuple[str, Build]]:
    yield "unnest anyarray", lambda c: c.args[0]
    yield "cardinality anyarray", _method("Lists.cardinality")
    yield "array_length anyarray int", _method("Lists.length")
    yield "array_to_string anyarray text", _joined
    yield "@> anyarray anyarray", _by_keys("Lists.contains")
    yield "<@ anyarray anyarray", _swapped(_by_keys("Lists.contains"))
    yield "&& anyarray anyarray", _by_keys("Lists.overlaps")


# By the name, and the families of the parameters' types.
KNOWN: dict[str, Build] = dict([*_numbers(), *_texts(), *_times(), *_json(), *_arrays()])
