"""Markers: headers on a table's topic, at which a copy begins or ends, or the table's schema changes."""

from typing import Literal, Self

from confluent_kafka import Message
from pydantic import Field, ValidationError

from cdcctl.clients.kafka import header
from cdcctl.tables.schema import TableSchema
from cdcctl.value import Value

MARKER_HEADER = "cdcctl.marker"
# Before a marker's JSON, from format 2. Connect would parse bare JSON into a map, which sinks cannot handle.
MARKER_PREFIX = b"json:"


class Marker(Value):
    """In a header on a table's topic: a copy begins or ends here, or the schema changes."""

    type: Literal["begin", "end", "alter"]
    serial: int
    table_schema: TableSchema = Field(alias="shape")

    @classmethod
    def of_header(cls, header: bytes) -> Self:
        return cls.model_validate_json(header.removeprefix(MARKER_PREFIX))


def marker_of(message: Message) -> Marker | None:
    """None if it has none, or one that is not for its topic."""
    try:
        marker = Marker.of_header(header(message, MARKER_HEADER) or b"")
    except ValidationError:
        return None
    return marker if marker.table_schema.topic == message.topic() else None
