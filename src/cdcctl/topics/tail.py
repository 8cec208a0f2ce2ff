"""`tail`: a topic's changes, decoded as any consumer would, through the schema registry."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import cache
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Message

from cdcctl.clients.kafka import Kafka
from cdcctl.clients.registry import Registry
from cdcctl.errors import UsageError
from cdcctl.folder.home import Home
from cdcctl.tables.names import JOBS_SCHEMA
from cdcctl.tables.patterns import matches
from cdcctl.topics import envelope


@dataclass(frozen=True)
class Event:
    offset: int
    time: float
    op: str
    before: dict[str, Any] | None = None
    after: dict[str, Any] | None = None
    error: str | None = None


def tail(
    home: Home, kafka: Kafka, registry: Registry, name: str, *, from_beginning: bool, follow: bool
) -> Iterator[Event]:
    table_states = home.pipeline_state.read().tables
    tables = (
        [e for e in table_states if matches(name, e.route.schema_name, e.route.name)]
        if name.count(".") < 2 or '"' in name
        else []
    )
    tables = [e for e in tables if e.status != "removed"] or [e for e in table_states if e.route.topic == name]
    # A script may name its topic after a table, which its schema then tells from it.
    runs = [state.run for state in home.job_states.read().jobs.values() if state.run]
    if any(name in run.design.topics and not run.output for run in runs):
        tables = []
    if len(tables) > 1:
        raise UsageError(
            f"{name} matches more than one table.", f"Name one of {', '.join(e.route.label for e in tables[:8])}."
        )
    topic = tables[0].route.topic if tables else _job_topic(home, name) or name
    if topic not in kafka.topic_names():
        raise UsageError(
            f"No table, job or topic of this pipeline is named {name}.",
            "`cdcctl table list` names the tables, and `cdcctl flink list` the jobs and their topics.",
        )
    start = OFFSET_BEGINNING if from_beginning else kafka.ends([topic])[topic]
    messages = kafka.read(topic, start, follow=follow)
    if not tables:
        return map(_json_event, messages)
    return _change_events(registry, messages, {names.field: column for column, names in tables[0].column_names.items()})


def _job_topic(home: Home, name: str) -> str | None:
    state = home.job_states.read().jobs.get(name.removeprefix(f"{JOBS_SCHEMA}."))
    topics = list(state.run.design.topics) if state and state.run else []
    if len(topics) > 1 and name not in topics:
        raise UsageError(f"The job {name} writes more than one topic.", f"Name one of {', '.join(topics)}.")
    return topics[0] if len(topics) == 1 else None


def _change_events(registry: Registry, messages: Iterator[Message], names: dict[str, str]) -> Iterator[Event]:
    @cache
    def reader(schema_id: int) -> envelope.Reader:
        if (schema := registry.schema(schema_id)) is None:
            raise envelope.Unreadable(f"its schema id, {schema_id}, is not in the registry")
        return envelope.Reader(schema)

    def row(fields: dict[str, Any] | None) -> dict[str, Any] | None:
        return fields and {names.get(field, field): _plain(value) for field, value in fields.items()}

    for message in messages:
        if (value := message.value()) is None:
            continue
        try:
            change = reader(envelope.schema_id(value)).read(value)
            when, operation = change["source"]["ts_ms"] / 1000, envelope.OPERATIONS[change["op"]]
            yield Event(message.offset() or 0, when, operation, row(change["before"]), row(change["after"]))
        except (envelope.Unreadable, KeyError) as error:
            yield Event(message.offset() or 0, message.timestamp()[1] / 1000, "unreadable", error=str(error))


def _plain(value: object) -> object:
    """JSON has no bytes, NaN or infinity."""
    if isinstance(value, float) and not math.isfinite(value):
        return str(Decimal(value))
    return envelope.as_text(value) if isinstance(value, bytes) else value


def _json_event(message: Message) -> Event:
    offset, when, value = message.offset() or 0, message.timestamp()[1] / 1000, message.value()
    try:
        fields = json.loads((message.key() or b"") if value is None else value, parse_float=str, parse_constant=str)
    except ValueError:
        if value is not None:
            return Event(offset, when, "unreadable", error="it is not JSON")
        fields = (message.key() or b"").decode(errors="replace")
    fields = fields if isinstance(fields, dict) else {"key" if value is None else "value": fields}
    if value is None:
        return Event(offset, when, "delete", before=fields)
    if fields.keys() >= {"before", "after", "op"} and str(fields["op"]) in envelope.OPERATIONS:
        return Event(offset, when, envelope.OPERATIONS[fields["op"]], fields["before"], fields["after"])
    return Event(offset, when, "upsert", after=fields)
