"""Applies a job's results to its table in the warehouse."""

import base64
import json
from collections.abc import Sequence
from typing import Any

import polars as pl
from confluent_kafka import Message

from cdcctl.folder.jobs import Output
from cdcctl.tables.names import JOBS_SCHEMA
from cdcctl.tables.patterns import quote
from cdcctl.topics.reader import offset_of
from cdcctl.warehouses.duckdb import types
from cdcctl.warehouses.duckdb.table import Target, upsert
from cdcctl.warehouses.duckdb.table_writer import TopicWriter


class OutputWriter(TopicWriter):
    """A job's topic holds its whole result, so a new topic starts a new table."""

    output: Output

    @property
    def _name(self) -> str:
        return quote(JOBS_SCHEMA, self.output.name)

    def create(self) -> None:
        columns = ", ".join(f"{quote(column.name)} {types.sql_type(column.type)}" for column in self.output.columns)
        self.batch.connection.execute(f"CREATE OR REPLACE TABLE {self._name} ({columns})")

    def read(self, messages: Sequence[Message]) -> None:
        columns = self.output.columns
        readable, rows = [], []
        for message in messages:
            try:
                rows.append(self._row(message))
                readable.append(message)
            except (ValueError, KeyError, TypeError, RecursionError):
                self.batch.set_aside(message, "it is not a JSON object with this job's columns")
        values = [
            f"unhex(c{index})"
            if column.type.kind == "bytea"
            else f"TRY_CAST(c{index} AS {types.sql_type(column.type)})"
            for index, column in enumerate(columns)
        ]
        schema = pl.Schema({**{f"c{index}": pl.String() for index in range(len(columns))}, "gone": pl.Boolean()})
        frame = pl.DataFrame(rows, schema, orient="row")
        self.batch.connection.register("_cdc_batch", frame.to_arrow())
        check = " AND ".join(f"(c{index} IS NULL OR {value} IS NOT NULL)" for index, value in enumerate(values))
        fitting = [fits for (fits,) in self.batch.connection.execute(f"SELECT {check} FROM _cdc_batch").fetchall()]
        for message in (message for message, fits in zip(readable, fitting, strict=True) if not fits):
            self.batch.set_aside(message, "a value is not of its column's type")
        if any(fitting):
            names = [column.name for column in columns]
            target = Target(self._name, list(map(quote, names)), values, list(map(names.index, self.output.key)))
            upsert(self.batch.connection, target, frame.filter(fitting))
        self.passed(offset_of(messages[-1]))

    def _row(self, message: Message) -> list[Any]:
        # The key's columns come from the key alone, so that a row and its tombstone spell them alike.
        key, value = self._texts(message.key() or b""), message.value()
        fields = dict.fromkeys(column.name for column in self.output.columns) if value is None else self._texts(value)
        row: list[Any] = []
        for column in self.output.columns:
            text = (key if column.name in self.output.key else fields)[column.name]
            row.append(text and base64.b64decode(text).hex() if column.type.kind == "bytea" else text)
        return [*row, value is None]

    def _texts(self, content: bytes) -> dict[str, str | None]:
        fields = json.loads(content, parse_float=_Number, parse_int=_Number)
        if not isinstance(fields, dict):
            raise TypeError
        return {name: None if value is None else _text(value) for name, value in fields.items()}


class _Number(str):
    """Stays text, since a float would round a decimal."""


def _text(value: object) -> str:
    return str(value) if isinstance(value, str) else _json(value)


def _json(value: object) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_json, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{_json(name)}:{_json(item)}" for name, item in value.items()) + "}"
    return value if isinstance(value, _Number) else json.dumps(value, ensure_ascii=False)
