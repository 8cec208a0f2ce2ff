"""Snowflake's type for each column, and SQL that turns a raw value into it and back into Postgres's text."""

from cdcctl.tables.types import MAX_DECIMAL_DIGITS, TEXT, ColumnType, Kind
from cdcctl.warehouses.digests import FLOAT_LAYOUTS, Cell
from cdcctl.warehouses.snowflake.account import literal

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
_MOST_SCALE = 37
_DATE, _TIME = r"\d{4}-\d\d-\d\d", r"([01]\d|2[0-3]):\d\d:\d\d(\.\d+)?"
# What the types can hold: no NaN, no infinity, no year outside 1 to 9999, and no 24:00.
FITTING: dict[Kind, str] = {
    "decimal": r"-?\d+(\.\d+)?",
    "date": _DATE,
    "time": _TIME,
    "timestamp": f"{_DATE} {_TIME}",
    "timestamptz": rf"{_DATE} {_TIME}(\+00|Z)",
}
# Hex digits to a number, without a format model.
NUMBER = "(" + " + ".join(f"POSITION(SUBSTR({{0}}, {15 - n}, 1), '123456789abcdef') * {16**n}" for n in range(15)) + ")"


def held_as(type_: ColumnType) -> ColumnType:
    """JSON and arrays stay text: a VARIANT would round long numbers, and drop repeated keys and arrays' bounds."""
    native = type_.kind in _NAMES or (type_.kind == "decimal" and type_.scale <= _MOST_SCALE)
    return type_ if native and not type_.array else TEXT


def held_in_result(type_: ColumnType) -> ColumnType:
    """A job's averages and quotients have no fixed scale, and seldom more than 20 places."""
    return (
        ColumnType(kind="decimal", precision=MAX_DECIMAL_DIGITS, scale=20)
        if type_.compared_as == "numeric"
        else held_as(type_)
    )


def fitting_in_result(type_: ColumnType) -> str | None:
    held = held_in_result(type_)
    if held.kind != "decimal":
        return FITTING.get(held.kind)
    return rf"-?(0|\d{{0,{held.precision - held.scale}}})(\.\d{{0,{held.scale}}}0*)?"


def _sql_type(type_: ColumnType) -> str:
    if type_.kind == "decimal":
        return f"NUMBER({max(type_.precision, type_.scale + 1)}, {type_.scale})"
    return _NAMES.get(type_.kind, "VARCHAR")


def from_variant(variant: str, type_: ColumnType) -> str:
    """The value, where the topic holds it natively; else its text, for `typed`."""
    text = f"{variant}::VARCHAR"
    if type_.wire == "string":
        return text
    if type_.kind == "bytea":
        return f"BASE64_DECODE_BINARY({text})"
    if type_.kind in FLOAT_LAYOUTS:
        # A VARIANT keeps 0.1 as a decimal, whose text is exact, and 1e300 as a double, whose text is not.
        return f"IFF(CONTAINS(LOWER({text}), 'e'), {variant}::FLOAT, ({text})::FLOAT)"
    return f"{variant}::{_sql_type(type_)}"


def from_text(text: str, type_: ColumnType) -> str:
    """Like `from_variant`, for a constant in Postgres's text."""
    if type_.wire == "string":
        return literal(text)
    if type_.kind == "bytea":
        return f"TO_BINARY({literal(text[2:])}, 'HEX')"
    return f"{literal(text.replace('Infinity', 'inf'))}::{_sql_type(type_)}"


def typed(value: str, type_: ColumnType) -> str:
    """Never a TRY_CAST: in the seconds before a column is widened, an error is better than a false NULL."""
    if type_.kind == "timestamptz":
        value = f"(REPLACE(REPLACE({value}, '+00', ''), 'Z', '') || '+00:00')"
    return f"{value}::{_sql_type(type_)}" if type_.kind in FITTING else value


def _clock(timestamp: str, layout: str = "YYYY-MM-DD HH24:MI:SS.FF6") -> str:
    return f"REGEXP_REPLACE(TO_CHAR({timestamp}::TIMESTAMP_NTZ, '{layout}'), '[.]?0+$', '')"


def _render(value: str, type_: ColumnType) -> str:
    spellings: dict[Kind, str] = {
        "bool": f"CASE WHEN {value} THEN 't' WHEN NOT {value} THEN 'f' END",
        "bytea": rf"'\\x' || HEX_ENCODE({value}, 0)",
        "date": f"TO_CHAR({value}, 'YYYY-MM-DD')",
        "time": _clock(f"TIMESTAMP_NTZ_FROM_PARTS('2000-01-01'::DATE, {value})", "HH24:MI:SS.FF6"),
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
        return Cell(text, text)
    special = {"NaN": "NaN", "inf": "Infinity", "-inf": "-Infinity", "0": "0"}
    cases = " ".join(f"WHEN {value} = '{given}'::FLOAT THEN '{spelt}'" for given, spelt in special.items())
    signed = f"IFF({value} < 0, '-', '') || {_magnitude_bits(value, type_.kind)}"
    return Cell(f"CASE {cases} WHEN {value} IS NOT NULL THEN {signed} END", text)


def cell_by_value(value: str) -> Cell:
    """Of a number, without the zeros that end its fraction."""
    spelt = f"{value}::VARCHAR"
    text = f"IFF(CONTAINS({spelt}, '.'), RTRIM(RTRIM({spelt}, '0')::VARCHAR, '.'), {spelt})"
    return Cell(text, text)
