"""Snowflake's type for each column, and SQL that turns a raw value into it and back into Postgres's text."""

from typing import TYPE_CHECKING

from cdcctl.tables.types import MAX_DECIMAL_DIGITS, TEXT, ColumnType, Kind
from cdcctl.value import Value
from cdcctl.warehouses.digests import FLOAT_LAYOUTS, Cell
from cdcctl.warehouses.snowflake.account import literal

if TYPE_CHECKING:
    import polars as pl

_NAMES: dict[Kind, str] = {
    "bool": "BOOLEAN",
    "int2": "SMALLINT",
    "int4": "INTEGER",
    "int8": "BIGINT",
    "float4": "FLOAT",
    "float8": "FLOAT",
    "bytea": "BINARY",
    "date": "DATE",
    "time": "TIME(6)",
    "timestamp": "TIMESTAMP_NTZ(6)",
    "timestamptz": "TIMESTAMP_TZ(6)",
}
# Without a length, a table's column holds an eighth of what a raw row can.
_LONGEST = {"VARCHAR": "VARCHAR(134217728)", "BINARY": "BINARY(67108864)"}
_INTEGER_DIGITS = {"int2": 5, "int4": 10, "int8": 19}
_MOST_SCALE = 37
# Trailing zeros count up to here, so that 9.50 shows as it was written. More would take room from large values.
_PADDED_SCALE = 8
_NUMERIC_TEXT = ColumnType(kind="text", compared_as="numeric")
_DATE, _TIME = r"\d{4}-\d\d-\d\d", r"([01]\d|2[0-3]):\d\d:\d\d(\.\d+)?"
_FITTING: dict[Kind, str] = {
    "date": _DATE,
    "time": _TIME,
    "timestamp": f"{_DATE} {_TIME}",
    "timestamptz": rf"{_DATE} {_TIME}(\+00|Z)",
}
# Hex digits to a number, without a format model.
NUMBER = "(" + " + ".join(f"POSITION(SUBSTR({{0}}, {15 - n}, 1), '123456789abcdef') * {16**n}" for n in range(15)) + ")"
# The Digits of the numbers in a column `spelt`, and how many are not finite.
MEASURES = (
    "MAX(LENGTH(LTRIM(SPLIT_PART(spelt, '.', 1), '-0'))) AS whole, "
    "MAX(LENGTH(RTRIM(SPLIT_PART(spelt, '.', 2), '0'))) AS needed, MAX(LENGTH(SPLIT_PART(spelt, '.', 2))) AS written, "
    "COUNT_IF(spelt IN ('NaN', 'Infinity', '-Infinity')) AS misfits"
)


class Digits(Value):
    """The most that some numbers have before the point, and after it without and with their trailing zeros."""

    whole: int = 0
    needed: int = 0
    written: int = 0

    @classmethod
    def of_texts(cls, texts: "pl.Series") -> "Digits":
        whole, fraction = texts.str.split_exact(".", 1).struct.unnest().iter_columns()
        parts = whole.str.strip_chars_start("-0"), fraction.str.strip_chars_end("0"), fraction
        return cls(
            **{name: part.str.len_bytes().max() or 0 for name, part in zip(cls.model_fields, parts, strict=True)}
        )

    @classmethod
    def of_type(cls, type_: ColumnType) -> "Digits | None":
        if type_.kind == "decimal":
            return cls(whole=type_.precision - type_.scale, needed=type_.scale, written=type_.scale)
        return cls(whole=_INTEGER_DIGITS[type_.kind]) if type_.kind in _INTEGER_DIGITS else None

    def __or__(self, other: "Digits") -> "Digits":
        return Digits(**{name: max(count, getattr(other, name)) for name, count in self})


def holding(digits: Digits | None) -> ColumnType:
    """A NUMBER for values of these digits, which takes 1.50 for 1.5 as Postgres does. If there is none, text."""
    if digits is None or digits.whole + digits.needed > MAX_DECIMAL_DIGITS or digits.needed > _MOST_SCALE:
        return _NUMERIC_TEXT
    scale = min(max(digits.needed, min(digits.written, _PADDED_SCALE)), MAX_DECIMAL_DIGITS - digits.whole)
    return ColumnType(kind="decimal", precision=MAX_DECIMAL_DIGITS, scale=scale, compared_as="numeric")


def is_number(type_: ColumnType) -> bool:
    return type_ == _NUMERIC_TEXT or Digits.of_type(type_) is not None


def held_as(type_: ColumnType, digits: Digits | None) -> ColumnType:
    """For a column whose values have these digits, or with None, one that has had a value which did not fit.

    JSON and arrays stay text: a VARIANT would round long numbers, and drop repeated keys and arrays' bounds.
    """
    if type_.compared_as == "numeric":
        return holding(digits)
    native = type_.kind in _NAMES or (type_.kind == "decimal" and type_.scale <= _MOST_SCALE)
    return type_ if native and digits and not type_.array else TEXT


def fitting(type_: ColumnType) -> str | None:
    """A pattern of what its type can hold: no NaN, no infinity, no year outside 1 to 9999, and no 24:00."""
    if type_.compared_as == "numeric":
        return r"-?\d+(\.\d+)?"
    held = held_as(type_, Digits())
    if held.kind == "decimal":
        return rf"-?(0|\d{{0,{held.precision - held.scale}}})(\.\d+)?"
    return _FITTING.get(held.kind)


def sql_type(type_: ColumnType) -> str:
    if type_.kind == "decimal":
        return f"NUMBER({max(type_.precision, type_.scale + 1)}, {type_.scale})"
    return _NAMES.get(type_.kind, "VARCHAR")


def stored_type(type_: ColumnType) -> str:
    return _LONGEST.get(sql_type(type_), sql_type(type_))


def are_alike(former: ColumnType, type_: ColumnType) -> bool:
    """Whether values need no conversion."""
    return sql_type(former) == sql_type(type_) and (type_ != _NUMERIC_TEXT or former == type_)


def from_variant(variant: str, type_: ColumnType) -> str:
    """The value, where the topic holds it natively; else its text, for `typed`."""
    text = f"{variant}::VARCHAR"
    if type_.wire == "string":
        return text
    if type_.kind == "bytea":
        return f"BASE64_DECODE_BINARY({text})"
    if type_.kind in FLOAT_LAYOUTS:
        # A VARIANT keeps 0.1 as a decimal, whose text is exact, and 1e-5 as a double, whose text is not.
        return f"IFF(TYPEOF({variant}) = 'DOUBLE', {variant}::FLOAT, ({text})::FLOAT)"
    return f"{variant}::{sql_type(type_)}"


def from_text(text: str | None, type_: ColumnType) -> str:
    """Like `from_variant`, for a constant in Postgres's text."""
    if text is None:
        return "NULL"
    if type_.wire == "string":
        return literal(text)
    if type_.kind == "bytea":
        return f"TO_BINARY({literal(text[2:])}, 'HEX')"
    return f"{literal(text.replace('Infinity', 'inf'))}::{sql_type(type_)}"


def constant(text: str | None, source_type: ColumnType, type_: ColumnType) -> str:
    if text is None:
        return f"NULL::{sql_type(type_)}"
    value = from_text(text, source_type)
    return typed(value, type_) if source_type.wire == "string" else converted(value, source_type, type_)


def _padded(text: str, length: int) -> str:
    return f"RPAD({text} || IFF(CONTAINS({text}, '.'), '', '.'), {length}, '0')"


def typed(value: str, type_: ColumnType) -> str:
    """Each format is spelt out, since a cast would go by the reader's own DATE_INPUT_FORMAT and its kin."""
    if type_.kind == "decimal":
        return f"({value})::{sql_type(type_)}"
    if type_.kind == "date":
        return f"TO_DATE({value}, 'YYYY-MM-DD')"
    if type_.kind == "time":
        return f"TO_TIME({_padded(value, 15)}, 'HH24:MI:SS.FF6')::{sql_type(type_)}"
    if type_.kind == "timestamp":
        return f"TO_TIMESTAMP_NTZ({_padded(value, 26)}, 'YYYY-MM-DD HH24:MI:SS.FF6')::{sql_type(type_)}"
    if type_.kind == "timestamptz":
        clock = _padded(f"RTRIM(SPLIT_PART({value}, '+', 1), 'Z')", 26)
        return f"TO_TIMESTAMP_TZ({clock} || ' +00:00', 'YYYY-MM-DD HH24:MI:SS.FF6 TZH:TZM')::{sql_type(type_)}"
    return _trimmed(value) if type_ == _NUMERIC_TEXT else value


def converted(value: str, former: ColumnType, type_: ColumnType) -> str:
    """To a type that holds every value of the former."""
    if are_alike(former, type_):
        return value
    if Digits.of_type(former) and Digits.of_type(type_):
        return f"({value})::{sql_type(type_)}"
    return typed(_render(value, former), type_)


def moment(micros: str) -> str:
    return f"TO_TIMESTAMP_TZ({micros}, 6)"


def _trimmed(text: str) -> str:
    """Of a number, without the zeros that end its fraction."""
    return f"IFF(CONTAINS({text}, '.'), RTRIM(RTRIM({text}, '0'), '.'), {text})"


def _clock(timestamp: str, layout: str = "YYYY-MM-DD HH24:MI:SS.FF6") -> str:
    return f"REGEXP_REPLACE(TO_CHAR({timestamp}::TIMESTAMP_NTZ, '{layout}'), '[.]?0+$', '')"


def _render(value: str, type_: ColumnType) -> str:
    spellings: dict[Kind, str] = {
        "bool": f"CASE WHEN {value} THEN 't' WHEN NOT {value} THEN 'f' END",
        "bytea": rf"'\\x' || HEX_ENCODE({value}, 0)",
        "date": f"TO_CHAR({value}, 'YYYY-MM-DD')",
        "time": _clock(f"TIMESTAMP_NTZ_FROM_PARTS(DATE_FROM_PARTS(2000, 1, 1), {value})", "HH24:MI:SS.FF6"),
        "timestamp": _clock(value),
        "timestamptz": _clock(f"CONVERT_TIMEZONE('UTC', {value})") + " || '+00'",
    }
    return f"({spellings.get(type_.kind, f'{value}::VARCHAR')})"


def _magnitude_bits(value: str, kind: Kind) -> str:
    """Snowflake cannot show a float's bits, so they are worked out. Scaling by powers of two is exact."""
    digits, largest = FLOAT_LAYOUTS[kind]
    size, smallest = f"ABS({value})", 1 - largest
    # The logarithm may be off by one next to a power of two.
    guess = f"LEAST(GREATEST(FLOOR(LOG(2, NULLIF({size}, 0))), {smallest}), {largest})"
    slip = f"IFF({size} < POWER(2, {guess}), -1, IFF({size} / 2 >= POWER(2, {guess}), 1, 0))"
    exponent = f"GREATEST({guess} + {slip}, {smallest})"
    significand = f"ROUND({size} / POWER(2, {exponent}) * POWER(2, {digits}))::NUMBER(38, 0)"
    return f"(({exponent} + {-smallest})::NUMBER(38, 0) * {2**digits} + {significand})::VARCHAR"


def cell(value: str, type_: ColumnType) -> Cell:
    text = _render(value, type_)
    if type_.kind not in FLOAT_LAYOUTS:
        return Cell(text, text, (value, type_))
    special = {"NaN": "NaN", "inf": "Infinity", "-inf": "-Infinity", "0": "0"}
    cases = " ".join(f"WHEN {value} = '{given}'::FLOAT THEN '{spelt}'" for given, spelt in special.items())
    signed = f"IFF({value} < 0, '-', '') || {_magnitude_bits(value, type_.kind)}"
    return Cell(f"CASE {cases} WHEN {value} IS NOT NULL THEN {signed} END", text)


def cell_by_value(value: str) -> Cell:
    text = _trimmed(f"{value}::VARCHAR")
    return Cell(text, text)


def spelling_by_value(value: str, type_: ColumnType) -> str:
    """It stays the same when a number's scale changes."""
    return (cell_by_value(value) if type_.kind == "decimal" else cell(value, type_)).spelling
