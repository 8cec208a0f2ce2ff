"""The Avro schemas of a table's topic: Debezium's envelope. Envelopes.java writes by them."""

import io
from typing import Any

import fastavro

from cdcctl.tables.names import avro_name
from cdcctl.tables.schema import Column, TableSchema
from cdcctl.tables.types import Wire

Schema = dict[str, Any]
PREFIX_BYTES = 5
# What each letter in `op` is called.
OPERATIONS = {"c": "insert", "u": "update", "d": "delete", "t": "truncate", "r": "copy"}

SOURCE_FIELDS: list[Schema] = [
    *({"name": name, "type": "string"} for name in ("version", "connector", "name", "db", "schema", "table")),
    {"name": "ts_ms", "type": "long"},
    {"name": "snapshot", "type": "string"},
    {"name": "txId", "type": ["null", "long"], "default": None},
    {"name": "lsn", "type": ["null", "long"], "default": None},
    {"name": "generation", "type": "int"},
    {"name": "serial", "type": "long"},
]


def prefix(schema_id: int) -> bytes:
    """What starts a record in Confluent's wire format."""
    return b"\0" + schema_id.to_bytes(4)


def key_schema(table_schema: TableSchema) -> Schema:
    return _record(
        table_schema, "Key", [{"name": column.field, "type": _type(column)} for column in table_schema.key_columns]
    )


def marker_key_schema(table_schema: TableSchema) -> Schema:
    """A marker has no value, so sinks take it for a delete and need a key. All NULL, this one is no row's."""
    return _record(table_schema, "Key", [_optional(column) for column in table_schema.key_columns])


def _optional(column: Column) -> Schema:
    return {"name": column.field, "type": ["null", _type(column)], "default": None}


def value_schema(table_schema: TableSchema) -> Schema:
    # Always optional, and never with the column's default, which converters would put in place of NULL.
    row = [_optional(column) for column in table_schema.copied]
    source = {"type": "record", "name": "Source", "namespace": "io.debezium.connector.postgresql"}
    return {"connect.version": table_schema.schema_version} | _record(
        table_schema,
        "Envelope",
        [
            {"name": "before", "type": ["null", _record(table_schema, "Value", row)], "default": None},
            {"name": "after", "type": ["null", "Value"], "default": None},
            {"name": "source", "type": source | {"fields": SOURCE_FIELDS}},
            {"name": "op", "type": "string"},
            {"name": "ts_ms", "type": "long"},
        ],
    )


def _record(table_schema: TableSchema, name: str, fields: list[Schema]) -> Schema:
    namespace = ".".join(avro_name(part or "_") for part in table_schema.topic.split("."))
    return {"type": "record", "name": name, "namespace": namespace, "fields": fields}


def _type(column: Column) -> Schema:
    # The key under which Debezium itself passes on a column's type.
    return {"type": column.wire, "connect.parameters": {"__debezium.source.column.type": _source_type(column)}}


def _source_type(column: Column) -> str:
    return "text" if column.treatment == "hash" else column.sql_type


class Unreadable(Exception):
    """Says why a record cannot be read."""


def schema_id(record: bytes) -> int:
    if not record:
        raise Unreadable("its value is empty")
    if record[0] != 0:
        raise Unreadable("it does not start with Avro's magic byte")
    if len(record) < PREFIX_BYTES:
        raise Unreadable("it is cut short")
    return int.from_bytes(record[1:PREFIX_BYTES])


class Reader:
    """Reads one record at a time, strictly."""

    def __init__(self, schema: Any) -> None:
        self._schema = fastavro.parse_schema(schema)

    def read(self, record: bytes) -> Any:
        body = io.BytesIO(record[PREFIX_BYTES:])
        try:
            value = fastavro.schemaless_reader(body, self._schema)
        except (EOFError, ValueError, IndexError, OverflowError, MemoryError) as error:
            raise Unreadable("it is cut short, or does not follow its schema") from error
        if body.read(1):
            raise Unreadable("bytes trail its end")
        return value


def write(schema: Any, value: object) -> bytes:
    """Avro's bytes for a value, without the prefix."""
    body = io.BytesIO()
    fastavro.schemaless_writer(body, schema, value)
    return body.getvalue()


def as_text(value: object) -> str:
    """Text that Postgres reads as a value from a topic."""
    if isinstance(value, bool):
        return "t" if value else "f"
    return "\\x" + value.hex() if isinstance(value, bytes) else str(value)


def from_text(text: str | None, wire: Wire) -> Any:
    """Of Postgres's own text."""
    if text is None or wire == "string":
        return text
    if wire in ("boolean", "bytes"):
        return text == "t" if wire == "boolean" else bytes.fromhex(text[2:])
    return int(text) if wire in ("int", "long") else float(text)
