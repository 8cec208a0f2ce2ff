"""Topics that a test writes as the connector does, lands as the sink does, and follows with the keeper's own parts."""

import base64
import json
from collections import Counter
from dataclasses import dataclass

from cdcctl.source import catalog
from cdcctl.tables import schema
from cdcctl.topics import envelope
from cdcctl.topics.delivery import Delivery
from cdcctl.topics.markers import MARKER_HEADER, Marker
from cdcctl.verify import source_digest
from cdcctl.verify.comparison import Side, Sums, compare
from cdcctl.warehouses.snowflake import shared_views
from cdcctl.warehouses.snowflake.follower import LandingFollower
from cdcctl.warehouses.snowflake.landings import Landing
from cdcctl.warehouses.snowflake.merge_schedule import MergeSchedule
from cdcctl.warehouses.snowflake.owner import Owner
from cdcctl.warehouses.snowflake.warehouse import Snowflake
from cdcctl.warehouses.snowflake.watermarks import Watermarks
from cdcctl.warehouses.sources import TableSource
from tests.support import topics

NATIVE = {"boolean": lambda t: t == "t", "int": int, "long": int, "float": float, "double": float}
# The time of the first commit. Each later one is a second after the last.
START_MICROS = 1_700_000_000_000_000


@dataclass
class Message(topics.Message):
    row_key: bytes | None = None

    def key(self):
        return self.row_key


def as_sent(record):
    """As the connector spells values in RECORD_CONTENT."""
    text = json.dumps(record, default=lambda value: base64.b64encode(value).decode())
    return text.replace(": NaN", ': "NaN"').replace(": Infinity", ': "Inf"').replace(": -Infinity", ': "-Inf"')


class Topic:
    def __init__(self, keeper, name):
        self.keeper, self.name, self.source = keeper, name, keeper.source
        self.unread, self.unlanded, self.end = [], [], 0
        self.table_schema, self.serial, self.names, self.state = None, 0, {}, "copying"

    @property
    def landing(self):
        return self.keeper.owner.state.all_topics[self.name]

    def append(self, value, content, headers=None, key=None):
        metadata = {"offset": self.end, **({"headers": headers} if headers else {}), **({"key": key} if key else {})}
        self.unlanded.append((json.dumps(metadata), content and as_sent(content)))
        encoded = {name: text.encode() for name, text in (headers or {}).items()}
        self.unread.append(Message(self.name, self.end, value, encoded, key and key.encode()))
        self.end += 1
        return self.end - 1

    def mark(self, kind):
        if kind != "end":
            (oid,) = self.source.execute("SELECT %s::regclass::oid", [self.name]).fetchone()
            table = catalog.Catalog().read(self.source, [oid])[oid]
            self.names = schema.name_columns(table, self.names)
            generation = (self.table_schema.generation if self.table_schema else 0) + (kind == "begin")
            treatments = {column.number: "keep" for column in table.columns}
            route = topics.route_of(self.name).but(topic=self.name)
            self.table_schema = schema.describe(route, table, self.names, treatments, version=1, generation=generation)
        self.serial = 1 if kind == "begin" else self.serial + 1
        self.state = {"begin": "copying", "end": "live"}.get(kind, self.state)
        marker = Marker(type=kind, serial=self.serial, table_schema=self.table_schema).model_dump_json()
        row = self.encoded("t", None, None, self.serial) if kind == "begin" else (None, None)
        self.append(*row, {MARKER_HEADER: marker})

    def encoded(self, op, before, after, serial):
        def native(column, text):
            return bytes.fromhex(text[2:]) if column.wire == "bytes" else NATIVE.get(column.wire, str)(text)

        def row(texts):
            pairs = zip(self.table_schema.copied, texts, strict=True)
            return {column.field: None if text is None else native(column, text) for column, text in pairs}

        source = {field["name"]: "" if field["type"] == "string" else 0 for field in envelope.SOURCE_FIELDS}
        source |= {"generation": self.table_schema.generation, "serial": serial, "lsn": self.keeper.lsn}
        record = {"before": before and row(before), "after": after and row(after), "op": op, "ts_ms": 0}
        record["source"] = source
        return envelope.prefix(0) + envelope.write(envelope.value_schema(self.table_schema), record), record

    def change(self, op, before=None, after=None, unchanged=None):
        self.serial += 1
        self.append(*self.encoded(op, before, after, self.serial), unchanged and {"cdcctl.unchanged": unchanged})

    def texts(self, statement):
        """Postgres's own text for the rows that a statement returns."""
        result = self.source.execute(statement).pgresult
        cells = ([result.get_value(row, at) for at in range(result.nfields)] for row in range(result.ntuples))
        return [[None if cell is None else cell.decode() for cell in row] for row in cells]

    def copy(self):
        self.mark("begin")
        self.keeper.commit()
        for row in self.texts(f"SELECT * FROM {self.name}"):
            self.change("r", after=row)
        self.mark("end")

    def alter(self, change):
        self.source.execute(f"ALTER TABLE {self.name} {change}")
        self.mark("alter")

    def land(self):
        self.keeper.account.append(f"CDC_PIPELINE.REALTIME_RAW.{self.landing.raw}", self.unlanded)
        self.unlanded = []

    def shown(self):
        return self.keeper.rows(f"SELECT * FROM {self.name}")

    def expected(self):
        return Counter(self.source.execute(f"SELECT * FROM {self.name}"))

    def raw_rows(self):
        return self.keeper.account.duckdb(f"SELECT count(*) FROM CDC_PIPELINE.REALTIME_RAW.{self.landing.raw}")[0][0]

    def differences(self):
        warehouse = self.keeper.warehouse
        copy = warehouse.digest(self.table_schema)
        ours = source_digest.of_table(self.table_schema, hex_floats=False, by_value=copy.by_value)
        theirs = Side(copy, lambda sql: warehouse.query_digest(sql).rows)
        return compare([Sums(Side(ours, self.source.execute), theirs)], lambda: None).differences


class Keeper:
    def __init__(self, account, access, source):
        self.account, self.access, self.source = account, access, source
        self.warehouse = Snowflake(access.home, runtime=None)
        self.warehouse.access = access
        self.topics, self.histories, self.commits, self.set_aside, self.lsn = {}, set(), [], [], 1
        self.restart()
        self.watermark_topic = Topic(self, "watermarks")
        self.owner.state.watermarks = self._landing("watermarks")
        shared_views.show(self.owner)

    def restart(self):
        """From what was saved."""
        self.owner = Owner.of_pipeline(self.access)
        self.follower = LandingFollower(self.owner, lambda _, found: self.set_aside.extend(why for _, why in found))
        self.merges = MergeSchedule(self.owner)
        self.watermarks = Watermarks(self.owner, self._send)
        self.watermarks.add(self.commits[self.owner.state.commits.restart[0] :])

    def _send(self, records):
        return [self.watermark_topic.append(r.value, {"json": r.value.decode()}, key=r.key.decode()) for r in records]

    def _landing(self, name):
        raw = self.owner.name_table(name)
        self.owner.make_raw(raw)
        return Landing(topic=name, view=name.upper(), raw=raw, delivery=Delivery(topic_id=name), attached=True)

    def topic(self, name):
        self.owner.state.topics[name], self.topics[name] = self._landing(name), Topic(self, name)
        return self.topics[name]

    @property
    def sources(self):
        tables = (name for name, topic in self.topics.items() if topic.table_schema)
        return {name: TableSource(topics.route_of(name), name, history=name in self.histories) for name in tables}

    def commit(self):
        """Ends a transaction, and returns its time."""
        micros, tables = START_MICROS + self.lsn * 10**6, {}
        for name, topic in ((name, topic) for name, topic in self.topics.items() if topic.table_schema):
            serial = topic.serial if topic.state == "live" else None
            tables[name] = {"state": topic.state, "generation": topic.table_schema.generation, "serial": serial}
        record = {"transactions": [[self.lsn, micros]], "tables": tables, "complete": self.lsn % 5 == 0}
        self.commits.append(Message("commits", len(self.commits), json.dumps(record).encode(), {}))
        self.watermarks.add(self.commits[-1:])
        self.lsn += 1
        return micros

    def turn(self, *landing, watermarks_land=True):
        """These topics land, and the keeper sees it."""
        for topic in landing:
            topic.land()
            if topic.unread:
                self.follower.read(topic.name, topic.unread, 0)
                topic.unread = [message for message in topic.unread if message.place >= topic.landing.delivery.position]
        self.watermarks.advance()
        for name, each in list(self.owner.state.topics.items()):
            if (serial := self.watermarks.swap_serial(each)) is not None and not self.merges.holds(name):
                self.follower.swap(name, serial)
        self.watermarks.publish(self.sources, is_awaited=True)
        if watermarks_land:
            self.watermark_topic.land()
            self.watermarks.note_landed(self.watermark_topic.end)
        self.merges.run(self.sources)
        self.merges.finish(wait=True)
        shared_views.show(self.owner)
        self.owner.drop_needless()
        self.owner.save()

    def settle(self):
        """Commits, and follows until all is shown. Returns the commit's time."""
        micros = self.commit()
        for _ in range(3):
            self.turn(*self.topics.values())
        self._require_no_problem()
        return micros

    def _require_no_problem(self):
        problems = [problem.message for problem in (*self.follower.problems(), *self.merges.problems())]
        assert not problems, problems

    def merge(self):
        self.merges.run(self.sources, f"request after {self.owner.state.last_merge.request}")
        self.merges.finish(wait=True)
        self._require_no_problem()
        self.turn()
        return self.owner.state.last_merge.deleted

    def rows(self, sql):
        return Counter(map(tuple, self.warehouse.query(sql).rows))
