"""Turns Postgres's texts into Python's values, and a result's rows into messages."""

import base64
import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from decimal import Decimal
from functools import partial
from typing import Any
from uuid import UUID

Row = dict[str, Any]
_SERIAL_BITS, _PLACE_BITS = 40, 32
_MOST_DIGITS = 38
_PARSERS: dict[str, Callable[[str], object]] = {
    "bool": "t".__eq__,
    **dict.fromkeys(("int2", "int4", "int8"), int),
    **dict.fromkeys(("float4", "float8"), float),
    **dict.fromkeys(("decimal", "numeric"), Decimal),
    "bytea": lambda text: bytes.fromhex(text[2:]),
    "uuid": UUID,
    "json": partial(json.loads, parse_float=Decimal),
    "date": date.fromisoformat,
    **dict.fromkeys(("time", "timetz"), time.fromisoformat),
    **dict.fromkeys(("timestamp", "timestamptz"), datetime.fromisoformat),
}
# By the name that a result's column is given: its kind, and the classes that it takes.
_RESULT_TYPES: dict[str, tuple[str, tuple[type, ...]]] = {
    "boolean": ("bool", (bool,)),
    "integer": ("int4", (int,)),
    "bigint": ("int8", (int,)),
    "double precision": ("float8", (float, int)),
    "numeric": ("numeric", (Decimal, int)),
    "text": ("text", (str,)),
    "bytea": ("bytea", (bytes,)),
    "uuid": ("uuid", (UUID,)),
    "date": ("date", (date,)),
    "timestamp": ("timestamp", (datetime,)),
    "timestamptz": ("timestamptz", (datetime,)),
    "json": ("json", (dict, list, str, int, float, bool)),
}


@dataclass(frozen=True)
class Change:
    """An insert has no `before`, and a delete no `after`."""

    before: Row | None = None
    after: Row | None = None
    # It rises with each change of one table, and is the same when a change is read again.
    position: int = 0

    @property
    def row(self) -> Row:
        """As it is now, or as it last was."""
        return self.after or self.before or {}


def _parsed(kind: str, text: object) -> object:
    if isinstance(text, list):
        return [_parsed(kind, item) for item in text]
    try:
        return _PARSERS.get(kind, str)(text) if isinstance(text, str) else None
    except ValueError:  # Such as the date `infinity`.
        return text


def read_change(kinds: Mapping[str, str], message: str) -> Change:
    *rows, generation, serial, place = json.loads(message)
    before, after = (
        texts and {name: _parsed(kind, text) for (name, kind), text in zip(kinds.items(), texts, strict=True)}
        for texts in rows
    )
    return Change(before, after, (((generation << _SERIAL_BITS) + serial) << _PLACE_BITS) + place)


def _plain(value: object) -> str:
    if isinstance(value, Decimal):
        return f"{value:f}"
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, UUID):
        return str(value)
    raise TypeError(f"JSON cannot hold a {type(value).__name__}")


def to_bytes(value: object) -> bytes | None:
    """Bytes and text go as they are, and all else as JSON, with decimals and dates as strings."""
    if value is None or isinstance(value, bytes):
        return value
    return (value if isinstance(value, str) else json.dumps(value, default=_plain, separators=(",", ":"))).encode()


@dataclass(frozen=True)
class ResultColumn:
    name: str
    sql_type: str
    kind: str
    precision: int = 0
    scale: int = 0

    @classmethod
    def of(cls, name: str, sql_type: str) -> "ResultColumn":
        spelt = " ".join(str(sql_type).lower().split())
        if digits := re.fullmatch(r"numeric ?\((\d+), ?(\d+)\)", spelt):
            precision, scale = map(int, digits.groups())
            if not max(scale, 1) <= precision <= _MOST_DIGITS:
                raise ValueError(f"{spelt} must have 1 to {_MOST_DIGITS} digits, and no more than that after the point")
            return cls(name, spelt, "decimal", precision, scale)
        if spelt not in _RESULT_TYPES:
            raise ValueError(f"{name} has the type {sql_type!r}, and not numeric(p, s), {', '.join(_RESULT_TYPES)}")
        return cls(name, spelt, _RESULT_TYPES[spelt][0])

    def spelt(self, value: Any, *, in_key: bool) -> object:
        if value is None:
            return None
        if not self._takes(value):
            raise TypeError(f"the result's column {self.name} is {self.sql_type}, and was given {type(value).__name__}")
        if self.kind == "decimal" and Decimal(value).is_finite():
            return f"{Decimal(value):.{self.scale}f}"
        if self.kind in ("decimal", "numeric"):
            # A warehouse takes 1.5 for 1.50, so a message's key must too.
            return re.sub(r"(\.\d*[1-9])0+$|\.0+$", r"\1", _plain(Decimal(value))) if in_key else Decimal(value)
        if self.kind == "timestamptz":
            return f"{value.astimezone(UTC).replace(tzinfo=None)}+00"
        if self.kind == "json":
            return json.dumps(value, default=_plain, allow_nan=False)
        if self.kind == "bytea":
            return base64.b64encode(value).decode()
        return repr(float(value)) if self.kind == "float8" else value

    def _takes(self, value: object) -> bool:
        if isinstance(value, datetime):
            return self.kind == ("timestamptz" if value.tzinfo else "timestamp")
        if isinstance(value, bool):
            return self.kind in ("bool", "json")
        if isinstance(value, int) and (bits := {"int4": 31, "int8": 63}.get(self.kind)):
            return -(1 << bits) <= value < 1 << bits
        return isinstance(value, _RESULT_TYPES[self.sql_type.partition("(")[0].strip()][1])


def result_messages(
    columns: Sequence[ResultColumn], key: Sequence[str], change: Change | Row
) -> list[tuple[bytes | None, bytes | None]]:
    """Keys and values. A row that is gone has no value."""

    def fields(row: Row, *, in_key: bool) -> bytes | None:
        chosen = [column for column in columns if not in_key or column.name in key]
        if lacking := [column.name for column in chosen if column.name not in row]:
            raise KeyError(f"a row of the result lacks {', '.join(lacking)}")
        return to_bytes({column.name: column.spelt(row[column.name], in_key=in_key) for column in chosen})

    change = change if isinstance(change, Change) else Change(after=change)
    messages = {} if change.before is None else {fields(change.before, in_key=True): None}
    if change.after is not None:
        return list((messages | {fields(change.after, in_key=True): fields(change.after, in_key=False)}).items())
    return list(messages.items())
