"""The keys of the rows that a stretch of a table's topic has changed."""

import itertools
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from typing import Any

from cdcctl.clients.kafka import Kafka
from cdcctl.tables.schema import TableSchema
from cdcctl.topics import envelope, partial_rows

_FIRST_SPAN = 256


def _changes(kafka: Kafka, table_schema: TableSchema, start: int) -> Generator[tuple[tuple[int, int], Any], None, None]:
    """Each with its generation and serial."""
    reader = envelope.Reader(envelope.value_schema(table_schema))
    for content in filter(None, map(partial_rows.content, kafka.read(table_schema.topic, start))):
        with suppress(envelope.Unreadable):
            change = reader.read(content)
            yield (change["source"]["generation"], change["source"]["serial"]), change


def between(kafka: Kafka, table_schema: TableSchema, after: int, through: int) -> Iterator[tuple[str, ...]]:
    """By serials of the present generation, in which the columns must have stayed the same."""
    if through <= after:
        return
    topic, first, last = table_schema.topic, *((table_schema.generation, serial) for serial in (after + 1, through))
    oldest, end = kafka.starts([topic])[topic], kafka.ends([topic])[topic]
    # No offset follows from a serial, so it goes back ever further.
    for start in (max(oldest, end - _FIRST_SPAN * 8**power) for power in itertools.count()):
        with closing(_changes(kafka, table_schema, start)) as changes:
            if start == oldest or any(place <= first for place, _ in itertools.islice(changes, 1)):
                break
    for place, change in itertools.takewhile(lambda pair: pair[0] <= last, _changes(kafka, table_schema, start)):
        if place >= first and (row := change["after"] or change["before"]):
            yield tuple(envelope.as_text(row[column.field]) for column in table_schema.key_columns)
