"""What people build on the tables, and what they put in their way."""

import time

import psycopg
import pytest

from cdcctl.tables.state import TableState
from cdcctl.tables.types import TEXT, BaseType, ColumnType
from cdcctl.warehouses.loading import purging
from cdcctl.warehouses.loading.faults import Outage
from tests.support.command import eventually
from tests.support.topics import Topic, route_of, schema_of

INT = ColumnType(kind="int4")
COLUMNS = {"id": INT, "v": TEXT}
BUILT = """
    SELECT (SELECT count(*) FROM pg_indexes WHERE indexname = 'by_v'),
           has_table_privilege('pg_monitor', 't', 'SELECT')"""


def copy(topic, columns, rows, *, generation, keyed=True):
    topic.begin(schema_of(columns, keyed=keyed, generation=generation))
    for row in rows:
        topic.change("r", after=dict(zip(columns, row, strict=True)))
    topic.mark("end")


def alter(topic, table_schema):
    topic.table_schema = table_schema
    topic.mark("alter")


def with_column(table_schema, name, **changes):
    return table_schema.but(columns=[c.but(**changes) if c.name == name else c for c in table_schema.columns])


def once_released(warehouse, topic):
    eventually(warehouse.writer.holds.release)
    return warehouse.load(topic.messages, restart=False)


@pytest.fixture
def topic(warehouse):
    made = Topic()
    copy(made, COLUMNS, [(1, "a"), (2, "b")], generation=1)
    warehouse.load(made.messages)
    warehouse.sql("CREATE VIEW mine AS SELECT id, v FROM t; CREATE UNIQUE INDEX by_v ON t (v)")
    warehouse.sql("GRANT SELECT ON t TO pg_monitor")
    return made


def test_views_indexes_and_grants_survive_migrations_and_new_copies(warehouse, topic):
    topic.change("u", after={"id": 1, "v": "b"})
    topic.change("u", after={"id": 2, "v": "a"})
    alter(topic, with_column(schema_of({"id": INT, "w": TEXT, "100% new": INT}, keyed=True), "100% new", missing="7"))
    assert warehouse.load(topic.messages).fault is None
    assert warehouse.rows() == [(1, "b", 7), (2, "a", 7)]
    copy(topic, {"id": INT, "renamed": TEXT}, [(2, "c"), (3, "a")], generation=2)
    copy(topic, {"id": INT, "renamed": TEXT}, [(None, "d"), (3, "a")], generation=3, keyed=False)
    assert warehouse.load(topic.messages).fault is None
    assert warehouse.sql("SELECT * FROM mine ORDER BY id") == [(3, "a"), (None, "d")]
    assert warehouse.sql(BUILT) == [(1, True)]


def test_a_new_copy_waits_for_no_reader_and_leaves_equal_rows_alone(warehouse, topic, server):
    before = warehouse.sql("SELECT xmin FROM t WHERE id = 1")
    with server.connect("warehouse") as analyst:
        analyst.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; TABLE mine")
        copy(topic, COLUMNS, [(1, "a"), (3, "c")], generation=2)
        delivery = warehouse.load(topic.messages)
        assert (delivery.generation, delivery.staged, delivery.waits_for) == (2, False, None)
        assert analyst.execute("TABLE mine ORDER BY 1").fetchall() == [(1, "a"), (2, "b")]
    assert warehouse.rows() == [(1, "a"), (3, "c")]
    assert warehouse.sql("SELECT xmin FROM t WHERE id = 1") == before


@pytest.mark.parametrize("columns", [{"id": INT}, {"id": INT, "v": INT}], ids=["dropped", "retyped"])
def test_a_view_stops_the_table_until_it_is_gone(warehouse, topic, columns):
    copy(topic, columns, [(5,) * len(columns)], generation=2)
    assert "the view public.mine" in warehouse.load(topic.messages).blocked
    time.sleep(1.1)
    assert not warehouse.writer.holds.release()
    assert warehouse.sql("SELECT count(*) FROM mine") == [(2,)]
    warehouse.sql("DROP VIEW mine")
    assert once_released(warehouse, topic).blocked is None
    assert warehouse.rows() == [(5,) * len(columns)]


def test_a_migration_waits_for_a_long_query_without_a_fault(warehouse, topic, server):
    alter(topic, schema_of(COLUMNS | {"more": INT}, keyed=True))
    with server.connect("warehouse") as analyst:
        analyst.execute("BEGIN; TABLE mine")
        assert "holds a lock" in warehouse.load(topic.messages).waits_for
    assert once_released(warehouse, topic).waits_for is None
    assert warehouse.rows() == [(1, "a", None), (2, "b", None)]


def test_a_users_constraint_stops_the_table_and_its_message_has_no_value(warehouse, topic):
    topic.change("c", after={"id": 31337, "v": "a"})
    blocked = warehouse.load(topic.messages).blocked
    assert "by_v" in blocked and "31337" not in blocked
    warehouse.sql("DROP INDEX by_v")
    assert once_released(warehouse, topic).blocked is None
    assert len(warehouse.rows()) == 3


def test_a_table_that_cdcctl_did_not_make_is_left_alone(warehouse, topic):
    warehouse.sql("DROP TABLE t CASCADE; CREATE TABLE t AS SELECT 1 AS id, 'theirs' AS v")
    topic.change("d", before={"id": 1, "v": None})
    assert "did not make" in warehouse.load(topic.messages).blocked
    assert warehouse.rows() == [(1, "theirs")]
    warehouse.sql("DROP TABLE t")
    assert "gone" in once_released(warehouse, topic).fault
    copy(topic, COLUMNS, [(2, "b")], generation=2)
    assert warehouse.load(topic.messages).fault is None
    assert warehouse.rows() == [(2, "b")]


def test_a_purge_empties_a_column_that_a_view_depends_on(warehouse, topic):
    table_state = TableState(route=route_of("t"), table_schema=topic.table_schema)
    table_state.begin_purge([2])
    purging.purge(warehouse.writer, [table_state])
    assert warehouse.sql("SELECT * FROM mine ORDER BY id") == [(1, None), (2, None)]
    assert warehouse.store.purged() == {table_state.purge.id}


def test_two_loaders_never_both_write(warehouse, topic):
    with pytest.raises(Outage, match="Another loader"):
        warehouse.open()
    warehouse.sql("SELECT pg_terminate_backend(pid, 5000) FROM pg_locks WHERE locktype = 'advisory'")
    topic.change("c", after={"id": 3, "v": "c"})
    with pytest.raises(Outage, match="cannot be written"):
        warehouse.load(topic.messages, restart=False)
    assert len(warehouse.rows()) == 2
    warehouse.load(topic.messages)
    assert len(warehouse.rows()) == 3


@pytest.mark.parametrize(
    ("sql_type", "text", "stored"),
    [
        ("money", "$1,000.50", "money"),
        ("money", "1.000,50 €", "text"),
        ("point", "what only a later version reads", "text"),
        ("regclass", "orders", "text"),
        ("int); DROP SCHEMA public; --", "1", "text"),
    ],
)
def test_a_value_that_its_type_cannot_hold_here_is_kept_as_text(warehouse, sql_type, text, stored):
    topic = Topic()
    topic.begin(with_column(schema_of(COLUMNS, keyed=True), "v", sql_type=sql_type))
    topic.mark("end")
    warehouse.load(topic.messages)
    topic.change("c", after={"id": 1, "v": text})
    assert warehouse.load(topic.messages).widened == ["v"] * (stored == "text")
    assert warehouse.sql("SELECT v::text, pg_typeof(v)::text FROM t") == [(text, stored)]


def test_an_enum_gains_labels_in_their_order_within_one_transaction(warehouse):
    def moods(*labels):
        base = BaseType(sql="shop.mood", array=False, schema_name="shop", name="mood", labels=list(labels))
        return with_column(schema_of(COLUMNS, keyed=True), "v", base_type=base)

    topic = Topic()
    topic.begin(moods("sad", "glad"))
    topic.change("r", after={"id": 1, "v": "glad"})
    topic.mark("end")
    alter(topic, moods("sad", "it's ok", "glad"))
    topic.change("c", after={"id": 2, "v": "it's ok"})
    topic.change("c", after={"id": 3, "v": "not described yet"})
    assert warehouse.load(topic.messages).widened == []
    assert warehouse.sql("SELECT id FROM t ORDER BY v") == [(2,), (1,), (3,)]
    with pytest.raises(psycopg.DataError):
        warehouse.sql("SELECT FROM t WHERE v = 'no label'")
