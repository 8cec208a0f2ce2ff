"""Reads a message on a job's topic, as the values that a table's topic would carry."""

import base64
import json
import re
from decimal import Context, Decimal
from typing import Any

from confluent_kafka import Message

from cdcctl.folder.jobs import Output
from cdcctl.tables.types import MAX_DECIMAL_DIGITS, ColumnType

_DAY = r"\d{4,7}-\d\d-\d\d"
_CLOCK = r"\d\d:\d\d:\d\d(\.\d+)?"
_NUMBER = r"-?\d+(\.\d+)?([eE][+-]?\d\d?)?|NaN|-?Infinity"
_FORMS = {
    "decimal": _NUMBER,
    "numeric": _NUMBER,
    "date": rf"{_DAY}( BC)?|-?infinity",
    "time": _CLOCK,
    "timestamp": rf"{_DAY}[ T]{_CLOCK}( BC)?|-?infinity",
    "timestamptz": rf"{_DAY}[ T]{_CLOCK}(\+00|Z)( BC)?|-?infinity",
}
_BITS = {"int2": 15, "int4": 31, "int8": 63}


class Unreadable(Exception):
    pass


class _Number(str):
    """Stays text, since a float would round a decimal."""


def read(output: Output, message: Message) -> tuple[list[Any], bool]:
    """The row's values, and whether it is gone. Of a row that is gone, only the key's are known."""
    try:
        key, value = _fields(message.key() or b""), message.value()
        # The key's columns come from the key alone, so that a row and its tombstone spell them alike.
        fields = dict.fromkeys(column.name for column in output.columns) if value is None else _fields(value)
        texts = [(key if column.name in output.key else fields)[column.name] for column in output.columns]
        if key.keys() != set(output.key):
            raise KeyError
    except (ValueError, KeyError, AttributeError, RecursionError):
        raise Unreadable("it is not a JSON object with this job's columns") from None
    try:
        values = [None if text is None else _value(text, c.type) for text, c in zip(texts, output.columns, strict=True)]
    except (ValueError, KeyError, ArithmeticError):
        raise Unreadable("a value is not of its column's type") from None
    return values, value is None


def _fields(content: bytes) -> dict[str, str | None]:
    fields = json.loads(content, parse_float=_Number, parse_int=_Number)
    return {name: v if v is None else str(v) if isinstance(v, str) else _json(v) for name, v in fields.items()}


def _json(value: object) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_json, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{_json(name)}:{_json(item)}" for name, item in value.items()) + "}"
    return value if isinstance(value, _Number) else json.dumps(value, ensure_ascii=False)


def _value(text: str, type_: ColumnType) -> object:
    if type_.wire in ("int", "long"):
        if not -(1 << _BITS[type_.kind]) <= int(text) < 1 << _BITS[type_.kind]:
            raise ValueError
        return int(text)
    if type_.wire != "string":
        readers = {"boolean": {"true": True, "false": False}.__getitem__, "bytes": base64.b64decode}
        return readers.get(type_.wire, float)(text)  # type: ignore[operator]
    form = None if type_.array else _FORMS.get(type_.compared_as or type_.kind)
    if form and not re.fullmatch(form, text):
        raise ValueError
    return _as_postgres_spells(text, type_) if form else text


def _as_postgres_spells(text: str, type_: ColumnType) -> str:
    """Flink's own SQL drops a decimal's zeros, and has other marks in a time."""
    if type_.kind == "decimal" and text[-1].isdigit():
        exact = Context(prec=len(text) + 4 * MAX_DECIMAL_DIGITS)
        return f"{Decimal(text).quantize(Decimal(1).scaleb(-type_.scale), context=exact):f}"
    if type_.kind.startswith("time"):
        return re.sub(r"(\.\d*[1-9])0+\b|\.0+\b", r"\1", text.replace("T", " ").replace("Z", "+00"))
    return text
