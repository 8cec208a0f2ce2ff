"""The views, their compaction and their digests, on topics that the tests write, through the real driver."""

import base64
import json
import os
import random
import time
from collections import Counter
from dataclasses import dataclass

import pytest

from cdcctl.clients import postgres
from cdcctl.folder.jobs import Output, OutputColumn
from cdcctl.progress import Progress
from cdcctl.settings import Settings
from cdcctl.source import catalog
from cdcctl.tables import schema
from cdcctl.tables.types import TEXT, ColumnType
from cdcctl.topics import envelope
from cdcctl.topics.delivery import Delivery
from cdcctl.topics.markers import MARKER_HEADER, Marker
from cdcctl.verify import source_digest
from cdcctl.verify.comparison import Side, compare
from cdcctl.warehouses.snowflake import landing_updates, objects, provisioning, upkeep
from cdcctl.warehouses.snowflake.access import Access
from cdcctl.warehouses.snowflake.landings import Landing, Landings
from cdcctl.warehouses.snowflake.warehouse import Snowflake
from tests.support.samples import SAMPLES

ROUTE = schema.TableRoute(id=1, schema_name="public", name="t", topic="t", target_schema="public", target_name="t")
NATIVE = {"boolean": lambda t: t == "t", "int": int, "long": int, "float": float, "double": float}


@dataclass
class Message:
    at: int
    content: bytes | None
    marker: str | None = None
    row_key: bytes | None = None

    def topic(self):
        return "t"

    def offset(self):
        return self.at

    def key(self):
        return self.row_key

    def value(self):
        return self.content

    def headers(self):
        return self.marker and [(MARKER_HEADER, self.marker.encode())]


def as_sent(record):
    """As the connector spells values in RECORD_CONTENT."""
    text = json.dumps(record, default=lambda value: base64.b64encode(value).decode())
    return text.replace(": NaN", ': "NaN"').replace(": Infinity", ': "Inf"').replace(": -Infinity", ': "-Inf"')


class Topic:
    """Writes as the source connector does, lands as the sink does, and follows as the keeper does."""

    def __init__(self, account, access, source):
        self.account, self.access, self.source = account, access, source
        self.landing = Landing(topic="t", view="T", raw="T_1", delivery=Delivery(), attached=True)
        self.owner, self.warehouse = access.owner(), Snowflake(access.home, runtime=None)
        self.warehouse.access = access
        self.unread, self.unlanded, self.end = [], [], 0
        self.table_schema, self.serial, self.names = None, 0, {}
        for statement in objects.make_raw(self.landing, access.objects):
            self.owner.run(statement)

    def append(self, value, content, marker=None, key=None):
        metadata = {"offset": self.end, **({"headers": {MARKER_HEADER: marker}} if marker else {})}
        self.unlanded.append((json.dumps(metadata | ({"key": key} if key else {})), content and as_sent(content)))
        self.unread.append(Message(self.end, value, marker, key and key.encode()))
        self.end += 1

    def mark(self, kind):
        if kind != "end":
            (oid,) = self.source.execute("SELECT 't'::regclass::oid").fetchone()
            table = catalog.Catalog().read(self.source, [oid])[oid]
            self.names = schema.name_columns(table, self.names)
            generation = (self.table_schema.generation if self.table_schema else 0) + (kind == "begin")
            treatments = {column.number: "keep" for column in table.columns}
            self.table_schema = schema.describe(ROUTE, table, self.names, treatments, version=1, generation=generation)
        self.serial = 1 if kind == "begin" else self.serial + 1
        marker = Marker(type=kind, serial=self.serial, table_schema=self.table_schema).model_dump_json()
        self.append(*(self.encoded("t", None, None, self.serial) if kind == "begin" else (None, None)), marker)

    def encoded(self, op, before, after, serial):
        def native(column, text):
            return bytes.fromhex(text[2:]) if column.wire == "bytes" else NATIVE.get(column.wire, str)(text)

        def row(texts):
            pairs = zip(self.table_schema.copied, texts, strict=True)
            return {column.field: None if text is None else native(column, text) for column, text in pairs}

        source = {field["name"]: "" if field["type"] == "string" else 0 for field in envelope.SOURCE_FIELDS}
        record = {"before": before and row(before), "after": after and row(after), "op": op, "ts_ms": 0}
        record["source"] = source | {"generation": self.table_schema.generation, "serial": serial}
        return envelope.prefix(0) + envelope.write(envelope.value_schema(self.table_schema), record), record

    def change(self, op, before=None, after=None):
        self.serial += 1
        self.append(*self.encoded(op, before, after, self.serial))

    def texts(self, statement):
        """Postgres's own text for the rows that a statement returns."""
        result = self.source.execute(statement).pgresult
        cells = ([result.get_value(row, at) for at in range(result.nfields)] for row in range(result.ntuples))
        return [[None if cell is None else cell.decode() for cell in row] for row in cells]

    def copy(self):
        self.mark("begin")
        for row in self.texts("SELECT * FROM t"):
            self.change("r", after=row)
        self.mark("end")

    def land(self):
        self.account.append("CDC_PIPELINE.REALTIME_RAW.T_1", self.unlanded)
        self.unlanded = []

    def follow(self):
        self.land()
        unreadable, self.unread = landing_updates.read(self.landing, self.unread), []
        for statement in objects.make_view(self.landing, self.access.objects, 0):
            self.owner.run(statement)
            self.landing.applied = "yes"
        self.access.landings.save(Landings(destination=self.access.destination, topics={"t": self.landing}))
        return unreadable

    def shown(self):
        return Counter(map(tuple, self.warehouse.query("SELECT * FROM T").rows))

    def expected(self):
        return Counter(self.source.execute("SELECT * FROM t"))

    def compact(self):
        return upkeep.compact(self.access, dry_run=False).get("T")

    def raw_rows(self):
        return self.account.duckdb("SELECT count(*) FROM CDC_PIPELINE.REALTIME_RAW.T_1")[0][0]

    def differences(self):
        ours = Side(source_digest.of_table(self.table_schema, hex_floats=False), self.source.execute)
        theirs = Side(self.warehouse.digest(self.table_schema), lambda sql: self.warehouse.query(sql).rows)
        return compare(ours, theirs, lambda: None).differences


@pytest.fixture
def topic(account, access, server):
    provisioning.bootstrap(access, Progress(), replace_keys=False)
    with postgres.connect(postgres.resolve(server.url())) as source:
        source.execute("SET search_path = public")
        yield Topic(account, access, source)
        source.execute("DROP TABLE IF EXISTS t")


def random_step(topic, chance, keyed):
    columns = [column.name for column in topic.table_schema.copied]
    some_row = "ctid = (SELECT ctid FROM t ORDER BY t::text LIMIT 1 OFFSET %d)" % chance.randrange(3)  # noqa: UP031
    fresh, value = f"n{topic.end}", chance.choice(["NULL", "1", "2"])
    match chance.choices(["insert", "update", "delete", "truncate", "alter", "copy"], [12, 10, 5, 1, 3, 1])[0]:
        case "insert":
            (row,) = topic.texts(f"INSERT INTO t VALUES ({topic.end if keyed else 1}, {value}) RETURNING *")
            topic.change("c", after=row)
        case "update":
            for before in topic.texts(f"SELECT * FROM t WHERE {some_row}"):
                (after,) = topic.texts(f"UPDATE t SET {columns[-1]} = {value} WHERE {some_row} RETURNING *")
                topic.change("u", None if keyed else before, after)
        case "delete":
            for before in topic.texts(f"DELETE FROM t WHERE {some_row} RETURNING *"):
                topic.change("d", before[:1] + [None] * (len(before) - 1) if keyed else before)
                topic.append(None, None)
        case "truncate":
            topic.source.execute("TRUNCATE t")
            topic.change("t")
        case "alter":
            added = f"ADD {fresh} {chance.choice(['int', 'float8', 'text'])} DEFAULT {value}"
            dropped = [f"DROP {chance.choice(columns[1:])}"] * (len(columns) > 2)
            renamed = f"RENAME {chance.choice(columns)} TO {fresh}"
            topic.source.execute(f"ALTER TABLE t {chance.choice([added, renamed, *dropped])}")
            topic.mark("alter")
        case "copy":
            topic.copy()


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 8))])
@pytest.mark.parametrize("keyed", [True, False], ids=["keyed", "keyless"])
def test_a_view_follows_random_changes_and_compaction_changes_nothing(topic, keyed, seed):
    chance = random.Random(seed)
    topic.source.execute(f"CREATE TABLE t (id int {'PRIMARY KEY' * keyed}, n int); ALTER TABLE t REPLICA IDENTITY FULL")
    topic.copy()
    for _ in range(5):
        for _ in range(15):
            random_step(topic, chance, keyed)
        assert not topic.follow()
        assert topic.shown() == topic.expected()
        if chance.random() < 0.7:
            topic.compact()
            assert topic.shown() == topic.expected()
            assert topic.raw_rows() == topic.expected().total()


@pytest.fixture
def two_rows(topic):
    topic.source.execute("CREATE TABLE t (id int PRIMARY KEY, word text); INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    topic.copy()
    topic.follow()
    return topic


TWO_ROWS = Counter([(1, "a"), (2, "b")])


def test_the_old_rows_stay_until_a_new_copy_is_whole(two_rows):
    two_rows.mark("begin")
    two_rows.change("r", after=["3", "c"])
    two_rows.follow()
    two_rows.compact()
    assert two_rows.shown() == TWO_ROWS
    two_rows.mark("end")
    two_rows.follow()
    assert two_rows.shown() == Counter([(3, "c")])


def test_a_view_stands_still_at_a_schema_change_that_it_does_not_know(two_rows):
    two_rows.source.execute("ALTER TABLE t RENAME word TO term")
    two_rows.mark("alter")
    two_rows.change("u", after=["1", "z"])
    two_rows.land()
    assert two_rows.shown() == TWO_ROWS
    two_rows.follow()
    assert two_rows.shown() == Counter([(1, "z"), (2, "b")])


def test_repeated_and_spoilt_records_change_nothing(two_rows):
    two_rows.change("d", ["2", None])
    two_rows.follow()
    two_rows.compact()
    value, truncate = two_rows.encoded("t", None, None, 2**40)
    two_rows.append(value + b"trailing", truncate)
    two_rows.land()
    assert two_rows.shown() == Counter([(1, "a")])
    two_rows.append(*two_rows.encoded("r", None, ["2", "b"], 3))
    assert [why for _, why in two_rows.follow()] == ["bytes trail its end"]
    assert two_rows.shown() == Counter([(1, "a")])
    assert two_rows.landing.delivery.fault is None
    assert two_rows.warehouse.traffic()["t"].operations == {"copy": 2, "delete": 1}


def test_a_sound_record_that_the_sink_set_aside_is_a_fault(two_rows):
    two_rows.change("c", after=["3", "c"])
    two_rows.landing.set_aside.append(two_rows.end - 1)
    two_rows.unlanded.pop()
    two_rows.change("c", after=["4", "d"])
    two_rows.follow()
    assert two_rows.landing.delivery.fault and two_rows.shown() == TWO_ROWS
    two_rows.copy()
    two_rows.follow()
    assert two_rows.landing.delivery.fault is None


def test_a_value_that_its_type_cannot_hold_widens_only_its_column(topic):
    topic.source.execute("CREATE TABLE t (id int PRIMARY KEY, day date, amount numeric(4, 2))")
    topic.copy()
    topic.change("c", after=["1", "2024-02-29", "1.50"])
    topic.follow()
    assert topic.warehouse.query("SELECT day + 1, amount * 2 FROM T").numeric == [False, True]
    topic.change("c", after=["2", "infinity", None])
    topic.source.execute("ALTER TABLE t ADD closes time DEFAULT '24:00'")
    topic.mark("alter")
    topic.follow()
    assert topic.landing.delivery.widened == ["day", "closes"]
    assert topic.shown() == Counter([(1, "2024-02-29", "1.50", "24:00:00"), (2, "infinity", None, "24:00:00")])


def test_verify_spells_each_type_as_the_source_does(topic):
    floats = [repr(2.0**power * near) for power in (-126, -1, 0, 3, 49, 127) for near in (1, 1 - 2**-53, -1 - 2**-52)]
    typed = {"date": ["0001-01-01"], "time": ["10:00:00", "00:00:00.50"], "timestamp": ["2000-10-10 10:00"]}
    typed |= {"timestamptz": ["2024-03-31 02:30:00.25+02"], "float8[]": ["{0.1,NaN}"], "numeric(38, 38)": ["0.1"]}
    typed |= {"float4": floats, "float8": [*floats, "1.7976931348623157e308", "2.2250738585072014e-308"]}
    columns = [*SAMPLES.items(), *typed.items()]
    declared = ", ".join(f"v{at} {name}" for at, (name, _) in enumerate(columns))
    topic.source.execute(f"CREATE TABLE t (id int PRIMARY KEY, {declared})")
    for row in range(max(len(values) for _, values in columns) + 1):
        values = [values[row] if row < len(values) else None for _, values in columns]
        topic.source.execute(f"INSERT INTO t VALUES (%s{', %s' * len(values)})", [row, *values])
    topic.copy()
    topic.follow()
    assert topic.differences() == []

    last = f"v{len(columns) - 1}"
    topic.source.execute(f"UPDATE t SET {last} = 1.0000000000000002 WHERE {last} = 1")
    assert [difference.columns for difference in topic.differences()] == [[last]]


def test_a_jobs_view_keeps_each_keys_newest_row(topic):
    kinds = {
        "it's": TEXT,
        "total": ColumnType(kind="decimal", precision=9, scale=2),
        "localtime": ColumnType(kind="timestamptz"),
    }
    columns = [OutputColumn(name=name, flink_type="", type=type_) for name, type_ in kinds.items()]
    topic.landing.output = Output(name="t", topic="t", columns=columns, key=["it's"])
    for key, total in (("a", 1), (None, 2.5), ("b", 3), ("a", 4), ("b", None), ("a", "many")):
        value = total and json.dumps({"it's": key, "total": total, "localtime": "2024-01-02 03:04:05Z"})
        topic.append(value and value.encode(), {"json": value}, key=json.dumps({"it's": key}))
    assert [why for _, why in topic.follow()] == ["a value is not of its column's type"]
    assert topic.compact() == 4
    assert topic.warehouse.query("SELECT * FROM T").columns == ["it's", "TOTAL", "localtime"]
    assert topic.shown() == Counter(
        [("a", "4.00", "2024-01-02 03:04:05+00:00"), (None, "2.50", "2024-01-02 03:04:05+00:00")]
    )


def test_a_dynamic_table_is_made_only_when_asked_for(two_rows):
    dynamic = ("OBJECT", "CDC_PIPELINE.REALTIME.T_DYNAMIC")
    for minutes in (15, 0):
        assert (dynamic in two_rows.account.objects) == (minutes == 0)
        for statement in objects.make_view(two_rows.landing, two_rows.access.objects, minutes):
            two_rows.owner.run(statement)
    assert dynamic not in two_rows.account.objects


def test_compaction_runs_on_a_schedule_only_when_one_is_set(two_rows):
    home, all_rows = two_rows.access.home, two_rows.raw_rows()
    assert objects.landed_before(two_rows.owner, two_rows.landing, two_rows.access.objects) == all_rows
    account = {"snowflake_account": two_rows.access.account.url}
    scheduled = Access(home, Settings(snowflake_compact_hours=24, **account))
    for _ in range(2):
        upkeep.compact_if_due(scheduled)
    os.utime(home.path / "snowflake.compacted", (0, time.time() - 25 * 3600))
    upkeep.compact_if_due(Access(home, Settings(**account)))
    assert two_rows.raw_rows() == all_rows
    upkeep.compact_if_due(scheduled)
    assert two_rows.raw_rows() == 2 < all_rows
