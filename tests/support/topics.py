"""A table's topic, made by hand, for tests of its readers."""

from dataclasses import dataclass

from cdcctl.tables import schema
from cdcctl.tables.source_table import SourceColumn, SourcePart, SourceTable
from cdcctl.tables.types import ColumnType
from cdcctl.topics import envelope
from cdcctl.topics.markers import MARKER_HEADER, MARKER_PREFIX, Marker

TOPIC = "cdc.public.t"


@dataclass
class Message:
    """Stands in for confluent_kafka's."""

    name: str
    place: int
    content: bytes | None
    headed: dict[str, bytes]

    def topic(self):
        return self.name

    def offset(self):
        return self.place

    def value(self):
        return self.content

    def headers(self):
        return list(self.headed.items()) or None

    def error(self):
        return None

    def __len__(self):
        return len(self.content or b"")


def route_of(name):
    names = {"schema_name": "public", "name": name, "target_schema": "public", "target_name": name}
    return schema.TableRoute(id=ord(name), topic=f"cdc.public.{name}", **names)


def schema_of(columns: dict[str, ColumnType], *, keyed, generation=1, name="t"):
    described = [
        SourceColumn(
            number=number, name=name, type=type_, type_oid=0, type_modifier=-1, sql_type=type_.compared_as or type_.kind
        )
        for number, (name, type_) in enumerate(columns.items(), 1)
    ]
    oid, names, label = ord(name), {"schema_name": "public", "name": name}, f"public.{name}"
    part = SourcePart(oid=oid, sql_schema="public", sql_name=label, file=1, full_identity=True, identity=[])
    key = [described[0].name] if keyed else []
    table = SourceTable(
        oid=oid, **names, sql_name=label, columns=described, last_column_number=0, parts=[part], primary_key=key
    )
    kept = {column.number: "keep" for column in described}
    return schema.describe(
        route_of(name), table, schema.name_columns(table, {}), kept, version=generation, generation=generation
    )


class Topic:
    def __init__(self, name=TOPIC):
        self.name, self.messages = name, []

    def add(self, content, headers=None):
        self.messages.append(Message(self.name, len(self.messages), content, headers or {}))

    def begin(self, table_schema):
        self.table_schema, self.serial = table_schema, 0
        self.mark("begin")

    def mark(self, kind):
        self.serial += 1
        marker = Marker(type=kind, serial=self.serial, table_schema=self.table_schema)
        self.add(None, {MARKER_HEADER: MARKER_PREFIX + marker.model_dump_json().encode()})

    def change(self, op, before=None, after=None, *, lsn=0):
        self.serial += 1
        source = {field["name"]: "" if field["type"] == "string" else 0 for field in envelope.SOURCE_FIELDS}
        source |= {"generation": self.table_schema.generation, "serial": self.serial, "lsn": lsn}
        value = {"before": before, "after": after, "source": source, "op": op, "ts_ms": 0}
        self.add(
            envelope.prefix(self.table_schema.value_schema_id)
            + envelope.write(envelope.value_schema(self.table_schema), value)
        )
