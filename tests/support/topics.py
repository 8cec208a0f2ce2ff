"""A table's topic, made by hand, for tests of its readers."""

from dataclasses import dataclass

from cdcctl.tables import schema
from cdcctl.tables.source_table import SourceColumn, SourcePart, SourceTable
from cdcctl.tables.types import ColumnType
from cdcctl.topics import envelope
from cdcctl.topics.counting import TrafficCounter
from cdcctl.topics.markers import MARKER_HEADER, MARKER_PREFIX, Marker
from cdcctl.warehouses.duckdb import database
from cdcctl.warehouses.duckdb.batch_writer import BatchWriter

TOPIC = "cdc.public.t"


@dataclass
class Message:
    """Stands in for confluent_kafka's."""

    place: int
    content: bytes | None
    marker: bytes | None = None

    def topic(self):
        return TOPIC

    def offset(self):
        return self.place

    def value(self):
        return self.content

    def headers(self):
        return self.marker and [(MARKER_HEADER, self.marker)]


def schema_of(columns: dict[str, ColumnType], *, keyed, generation=1):
    described = [
        SourceColumn(number=number, name=name, type=type_, type_oid=0, type_modifier=-1, sql_type=type_.kind)
        for number, (name, type_) in enumerate(columns.items(), 1)
    ]
    part = SourcePart(oid=1, sql_schema="public", sql_name="public.t", file=1, full_identity=True, identity=[])
    names = {"schema_name": "public", "name": "t"}
    key = [described[0].name] if keyed else []
    table = SourceTable(
        oid=1, **names, sql_name="public.t", columns=described, last_column_number=0, parts=[part], primary_key=key
    )
    route = schema.TableRoute(id=1, **names, topic=TOPIC, target_schema="public", target_name="t")
    kept = {column.number: "keep" for column in described}
    return schema.describe(
        route, table, schema.name_columns(table, {}), kept, version=generation, generation=generation
    )


class Topic:
    def __init__(self):
        self.messages = []

    def add(self, content, marker=None):
        self.messages.append(Message(len(self.messages), content, marker))

    def begin(self, table_schema):
        self.table_schema, self.serial = table_schema, 0
        self.mark("begin")

    def mark(self, kind):
        self.serial += 1
        marker = Marker(type=kind, serial=self.serial, table_schema=self.table_schema)
        self.add(None, MARKER_PREFIX + marker.model_dump_json().encode())

    def change(self, op, before=None, after=None):
        self.serial += 1
        source = {field["name"]: "" if field["type"] == "string" else 0 for field in envelope.SOURCE_FIELDS}
        source |= {"generation": self.table_schema.generation, "serial": self.serial}
        value = {"before": before, "after": after, "source": source, "op": op, "ts_ms": 0}
        self.add(
            envelope.prefix(self.table_schema.value_schema_id)
            + envelope.write(envelope.value_schema(self.table_schema), value)
        )


class Warehouse:
    def __init__(self, folder):
        self.connection = database.open_file(folder, 256, read_only=False)
        self.set_aside = []
        self.counting = TrafficCounter()

    def load(self, messages):
        """As a loader that has just started."""
        loading = BatchWriter(
            self.connection.cursor(),
            lambda found: self.set_aside.extend(m.offset() for m, _ in found),
            self.counting.add,
        )
        loading.follow({TOPIC: "id"}, [], [])
        loading.load(messages, {})
        return loading.deliveries[TOPIC]

    def rows(self):
        return self.connection.execute("FROM public.t ORDER BY ALL").fetchall()
