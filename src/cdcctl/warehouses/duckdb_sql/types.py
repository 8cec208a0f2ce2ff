"""DuckDB's type for each column, and SQL that turns Postgres's text into it and back.

A value fits its type if the way there and back gives the same text, so nothing is ever rounded or nulled.
"""

from cdcctl.tables.types import ColumnType, Kind
from cdcctl.warehouses.digests import ITEM_SEPARATOR, NULL_ITEM, Cell
from cdcctl.warehouses.duckdb_sql import numerics

_NAMES: dict[Kind, str] = {
    "bool": "BOOLEAN",
    "int2": "SMALLINT",
    "int4": "INTEGER",
    "int8": "BIGINT",
    "float4": "FLOAT",
    "float8": "DOUBLE",
    "text": "VARCHAR",
    "bytea": "BLOB",
}
_FLOATS = ("float4", "float8")
_DATED = ("date", "timestamp", "timestamptz")
_ARRAY_ITEM = r"""'"(?:[^"\\]|\\.)*"|[^{},]+'"""
_NEEDS_QUOTES = r"""'(?i)^(null)?$|[{},"\\ \t\n\r\v\f]'"""
_MICROS_PER_HOUR = 3_600_000_000
_DATE, _TIME = r"[0-9]{4}-[0-9]{2}-[0-9]{2}", r"[0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]{1,6})?"
_ORDINARY: dict[Kind, str] = {
    "date": _DATE,
    "time": _TIME,
    "timestamp": f"{_DATE} {_TIME}",
    "timestamptz": rf"{_DATE} {_TIME}\+00",
    "uuid": "[0-9a-f-]{36}",
}


def sql_type(type_: ColumnType) -> str:
    name = _NAMES.get(type_.kind, type_.kind.upper())
    digits = f"({type_.precision},{type_.scale})" if type_.kind == "decimal" else ""
    return name + digits + ("[]" if type_.array else "")


def from_topic(value: str, type_: ColumnType) -> str:
    """NULL where the value cannot be read as the type."""
    return parse(value, type_) if type_.wire == "string" else value


def fits(value: str, type_: ColumnType) -> str | None:
    """A condition on a value from the topic; None if every value fits."""
    if type_.wire != "string" or (type_.kind == "text" and not type_.array):
        return None
    if type_.array and type_.kind in _FLOATS:
        return f"{value} IS NULL OR NOT ({value} LIKE '{{{{%' OR {value} LIKE '[%')"
    return f"{render(parse(value, type_), type_)} IS NOT DISTINCT FROM {value}"


def ordinary(type_: ColumnType) -> str | None:
    """A pattern for Postgres's text of everyday values. Those fit for sure, which saves asking DuckDB."""
    pattern = _ORDINARY.get(type_.kind)
    if type_.kind == "decimal" and type_.precision > type_.scale:
        fraction = rf"\.[0-9]{{{type_.scale}}}" if type_.scale else ""
        pattern = f"-?[0-9]{{1,{type_.precision - type_.scale}}}{fraction}"
    return None if pattern is None or type_.array else f"^{pattern}$"


def parse(text: str, type_: ColumnType) -> str:
    if type_.array:
        unquoted = r"""regexp_replace(item[2:-2], '\\(.)', '\1', 'gs')"""
        item = f"""CASE WHEN item = 'NULL' THEN NULL WHEN item LIKE '"%' THEN {unquoted} ELSE item END"""
        items = f"list_transform(regexp_extract_all({text}, {_ARRAY_ITEM}, 0, 's'), lambda item: {item})"
        return f"list_transform({items}, lambda text: {parse('text', type_.element)})"
    if type_.kind == "text":
        return text
    if type_.kind == "bytea":
        return f"unhex({text}[3:])"
    if type_.kind == "interval":
        return _parse_interval(text)
    if type_.kind in _DATED:
        era = rf"regexp_replace({text}, '^(\S+)(.*) BC$', '\1 (BC)\2')"
        text = f"CASE WHEN suffix({text}, 'BC') THEN {era} ELSE {text} END"
    return f"TRY_CAST({text} AS {sql_type(type_)})"


def _parse_interval(text: str) -> str:
    def number(pattern: str) -> str:
        return f"coalesce(TRY_CAST(regexp_extract({text}, '{pattern}', 1) AS BIGINT), 0)"

    years, months, days = (number(rf"([+-]?\d+) {unit}") for unit in ("year", "mon", "day"))
    hours, minutes, seconds = (number(pattern) for pattern in (r"(\d+):", r":(\d+):", r":\d+:(\d+)"))
    fraction = rf"rpad(regexp_extract({text}, '\.(\d+)', 1), 6, '0')::BIGINT"
    sign = rf"CASE WHEN regexp_matches({text}, '-\d+:') THEN -1 ELSE 1 END"
    micros = f"{sign} * ((({hours} * 60 + {minutes}) * 60 + {seconds}) * 1000000 + {fraction})"
    return f"TRY(to_months(({years} * 12 + {months})::INT) + to_days({days}::INT) + to_microseconds({micros}))"


def render(value: str, type_: ColumnType) -> str:
    """Postgres's text for a value."""
    if type_.array:
        escaped = r"""'"' || regexp_replace(text, '(["\\])', '\\\1', 'g') || '"'"""
        item = (
            "CASE WHEN text IS NULL THEN 'NULL' WHEN regexp_matches(text, "
            f"{_NEEDS_QUOTES}) THEN {escaped} ELSE text END"
        )
        texts = f"list_transform({value}, lambda element: {render('element', type_.element)})"
        return f"'{{' || array_to_string(list_transform({texts}, lambda text: {item}), ',') || '}}'"
    text = f"CAST({value} AS VARCHAR)"
    if type_.kind == "bool":
        return f"{text}[1]"
    if type_.kind == "bytea":
        return rf"'\x' || lower(hex({value}))"
    if type_.kind == "interval":
        return _render_interval(value)
    if type_.kind in _FLOATS:
        return rf"replace(regexp_replace(regexp_replace({text}, '\.0$', ''), '-?nan', 'NaN'), 'inf', 'Infinity')"
    if type_.kind == "decimal" and type_.precision == type_.scale:
        return rf"regexp_replace({text}, '^(-?)\.', '\10.')"
    if type_.kind == "timestamptz":
        # Without the time zone library, which is slow and keeps another calendar.
        plain = render(f"make_timestamp(epoch_us({value}))", ColumnType(kind="timestamp"))
        zoned = f"replace({plain} || '+00', ' BC+00', '+00 BC')"
        return f"CASE WHEN isfinite({value}) THEN {zoned} ELSE {text} END"
    if type_.kind in _DATED:
        return f"CASE WHEN contains({text}, '(BC)') THEN replace({text}, ' (BC)', '') || ' BC' ELSE {text} END"
    return text


def _render_interval(value: str) -> str:
    years, months, days = (f"datepart('{unit}', {value})" for unit in ("year", "month", "day"))
    micros = (
        f"(datepart('hour', {value}) * {_MICROS_PER_HOUR} + datepart('minute', {value}) * 60000000"
        f" + datepart('microsecond', {value}))"
    )

    # Postgres writes a plus where a positive part follows a negative one.
    def part(amount: str, unit: str, follows_negative: str) -> str:
        plus = f"CASE WHEN {amount} > 0 AND {follows_negative} THEN '+' END"
        return (
            f"CASE WHEN {amount} <> 0 THEN concat({plus}, {amount}, "
            f"' {unit}', CASE WHEN {amount} <> 1 THEN 's' END) END"
        )

    early = f"({years} < 0 OR {months} < 0)"
    sign = f"CASE WHEN {micros} < 0 THEN '-' WHEN {days} < 0 OR ({days} = 0 AND {early}) THEN '+' END"
    clock = f"concat({sign}, CAST(to_microseconds(abs({micros})) AS VARCHAR))"
    time = f"CASE WHEN {micros} <> 0 OR ({years} = 0 AND {months} = 0 AND {days} = 0) THEN {clock} END"
    parts = [part(years, "year", "false"), part(months, "mon", "false"), part(days, "day", early), time]
    return f"CASE WHEN {value} IS NOT NULL THEN concat_ws(' ', {', '.join(parts)}) END"


def unpadded(text: str, type_: ColumnType) -> str:
    """Postgres's text without what its own comparisons pass over."""
    if type_.compared_as == "numeric":
        return numerics.trimmed(text)
    return f"rtrim({text}, ' ')" if type_.compared_as == "bpchar" else text


def has_equal_spellings(type_: ColumnType) -> bool:
    """Whether DuckDB's = holds for values that differ, like 0 and -0, or 1 month and 30 days."""
    return type_.kind in (*_FLOATS, "interval", "timetz")


def cell_by_value(value: str, type_: ColumnType, *, widened: bool) -> Cell | None:
    """For a column that is not held as Postgres's text, nor could be turned back into it with certainty."""
    if type_.compared_as:
        text = numerics.trimmed(f"{value}::VARCHAR") if type_.compared_as == "numeric" else value
        return Cell(text, text)
    if not type_.array or widened or type_.kind in _FLOATS:
        return None
    texts = f"list_transform({value}, lambda element: coalesce({render('element', type_.element)}, {NULL_ITEM}))"
    bounds = f"CASE WHEN len({value}) = 0 THEN '' ELSE '[1:' || len({value}) || ']' END"
    return Cell(f"{bounds} || coalesce(array_to_string({texts}, {ITEM_SEPARATOR}), '')", render(value, type_))


def cell(value: str, type_: ColumnType, *, widened: bool) -> Cell:
    text = value if widened else render(value, type_)
    if type_.kind not in _FLOATS:
        return Cell(text, text, None if widened else (value, type_))
    if not type_.array:
        return Cell(_bits(value), text)
    numbers = f"regexp_extract_all(regexp_replace({text}, '^.*=', ''), '[^{{}},]+')"
    bits = f"coalesce({_bits(parse('item', type_.element))}, 'NULL')"
    items = f"array_to_string(list_transform({numbers}, lambda item: {bits}), ',')"
    return Cell(f"regexp_replace({text}, '[^{{}},]', '', 'g') || {items}", text)


def _bits(value: str) -> str:
    return f"CASE WHEN isnan({value}) THEN 'NaN' ELSE lower(hex({value}::BIT::BLOB)) END"
