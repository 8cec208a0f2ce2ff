"""Tables that are added or copied again while they are written."""

import os
import signal
import time
from contextlib import ExitStack, contextmanager

import pytest

from tests.support import large_copies
from tests.support.command import eventually
from tests.support.exactness import assert_exact
from tests.support.writing import writing

ROWS = 12_000
RANDOM_ID = f"(SELECT (random() * {ROWS})::int)"


@pytest.fixture(scope="module")
def slow_copies(own):
    own.run("up", CDCCTL_COPY_ROWS_PER_SECOND="3000")
    yield
    own.run("up", CDCCTL_COPY_ROWS_PER_SECOND="0")


@pytest.mark.slow
@pytest.mark.parametrize("keyed", [True, False])
def test_a_large_copy_goes_on_through_changes_and_kills(own, source, keyed):
    name = "large_keyed" if keyed else "large_keyless"
    table = f"left_out.{name}"
    # A limit, which other tests here set, would keep the connector from reading ahead.
    limit = own.pipeline.home.settings.copy_rows_per_second
    own.run("up", CDCCTL_COPY_ROWS_PER_SECOND="0")
    large_copies.create(own, table, 3_000_000, keyed=keyed)
    own.run("table", "add", table)
    kafka, topic = own.pipeline.runtime.kafka, f"cdc.{table}"
    eventually(lambda: topic in kafka.topic_names())
    for records, interrupt in {
        400_000: lambda: source.sql(f"UPDATE {table} SET note = 'newer' WHERE id % 1000 = 0"),
        900_000: lambda: os.kill(own.pid("connect"), signal.SIGKILL),
        1_400_000: lambda: source.sql(f"SET lock_timeout = '5s'; ALTER TABLE {table} ADD tier int DEFAULT 3"),
        1_900_000: lambda: os.kill(own.pid("loader"), signal.SIGKILL),
        2_400_000: lambda: source.sql(f"DELETE FROM {table} WHERE id % 1000 = 1"),
    }.items():
        eventually(lambda records=records: kafka.ends([topic])[topic] > records)
        interrupt()
    large_copies.assert_loaded_in_bulk(own, "left_out", name)
    own.run("table", "remove", table)
    source.sql(f"DROP TABLE {table}")
    own.run("up", CDCCTL_COPY_ROWS_PER_SECOND=str(limit))


def interrupt_halfway(own, name, interrupt):
    eventually(lambda: ROWS / 4 < (own.table("left_out", name).rows_copied or 0) < ROWS)
    interrupt()


@pytest.mark.usefixtures("slow_copies")
@pytest.mark.parametrize("name", ["keyed", pytest.param("keyless", marks=pytest.mark.slow)])
def test_added_then_resynced_under_writes_and_interrupted(own, source, name):
    table = f"left_out.{name}"
    source.sql(f"""
        CREATE TABLE {table} (id int {"PRIMARY KEY" if name == "keyed" else ""}, n int, big text);
        CREATE INDEX ON {table} (id); ALTER TABLE {table} ALTER big SET STORAGE EXTERNAL;
        ALTER TABLE {table} REPLICA IDENTITY {"DEFAULT" if name == "keyed" else "FULL"};
        INSERT INTO {table}
        SELECT n, 0, CASE WHEN n % 20 = 0 THEN repeat(n::text, 3000) END FROM generate_series(1, {ROWS}) n""")
    with writing(
        source.connect,
        f"UPDATE {table} SET n = n + 1 WHERE id = {RANDOM_ID}",
        f"UPDATE {table} SET id = -id WHERE id = {RANDOM_ID} AND NOT EXISTS "
        f"(SELECT FROM {table} o WHERE o.id = -{name}.id)",
        f"DELETE FROM {table} WHERE id = {RANDOM_ID}",
        f"INSERT INTO {table} SELECT {RANDOM_ID}, 0 ON CONFLICT DO NOTHING",
        pause=0.01,
    ):
        own.run("table", "add", table)
        interrupt_halfway(own, name, lambda: os.kill(own.pid("connect"), signal.SIGKILL))
        own.wait()
    own.wait()
    assert_exact(own, "left_out", name)

    with writing(source.connect, f"UPDATE {table} SET n = n + 1 WHERE id = {RANDOM_ID}", pause=0.01):
        (before,) = own.rows(f"SELECT count(*) FROM {table}")
        own.run("table", "resync", table)
        interrupt_halfway(own, name, lambda: own.pipeline.runtime.connect.restart("postgres-source"))
        assert own.rows(f"SELECT count(*) FROM {table}") == [before]
        source.sql("INSERT INTO hidden.people VALUES ((SELECT count(*) + 1000 FROM hidden.people))")
        own.run("wait", "--table", "hidden.people")
        assert_exact_count(own, source, "hidden.people")
        own.wait()
    own.wait()
    assert_exact(own, "left_out", name)
    assert own.table("left_out", name).copies == 2

    own.run("table", "remove", table)
    assert name not in [listed["name"] for listed in own.json("table", "list")["tables"]]
    assert not source.sql(f"SELECT FROM pg_publication_tables WHERE tablename = '{name}'")
    assert own.rows(f"SELECT count(*) FROM {table}") == [before]


def copying(own, source, schema, columns):
    """Returns once part of the table is copied."""
    source.sql(f"""
        CREATE TABLE {schema}.t ({columns}); ALTER TABLE {schema}.t REPLICA IDENTITY FULL;
        INSERT INTO {schema}.t SELECT n, n FROM generate_series(1, {2 * ROWS}) n""")
    own.run("table", "add", f"{schema}.t")
    eventually(lambda: own.table(schema, "t").rows_copied)


@pytest.mark.usefixtures("slow_copies")
def test_a_copy_goes_on_through_added_and_dropped_columns(own, source, schema):
    copying(own, source, schema, "id int PRIMARY KEY, n int, spare text DEFAULT 'x'")
    with writing(source.connect, f"UPDATE {schema}.t SET n = n + 1 WHERE id = {RANDOM_ID}", pause=0.01):
        source.sql(f"ALTER TABLE {schema}.t ADD tier text DEFAULT 'basic'")
        source.sql(f"UPDATE {schema}.t SET tier = 'gold' WHERE id % 100 = 0")
        eventually(lambda: "tier" in own.table(schema, "t").columns)
        source.sql(f"ALTER TABLE {schema}.t DROP spare")
        assert own.table(schema, "t").state == "copying"
    own.wait()
    assert_exact(own, schema)
    assert own.pipeline.home.pipeline_state.read().find([f"{schema}.t"])[0].life.generation == 1


@pytest.mark.slow
def test_changes_that_were_held_at_a_restart_are_streamed_again_and_no_others(own, source, schema):
    source.sql(f"""
        CREATE TABLE {schema}.held (id int); CREATE TABLE {schema}.other (id int);
        ALTER TABLE {schema}.held REPLICA IDENTITY FULL; ALTER TABLE {schema}.other REPLICA IDENTITY FULL""")
    own.wait()
    write = f"INSERT INTO {schema}.held VALUES (1), (2); INSERT INTO {schema}.other VALUES (3)"
    # Only the keeper can describe the new column, so the connector holds what follows it.
    with frozen(own.pid("keeper")):
        source.sql(f"{write}; ALTER TABLE {schema}.held ADD n int; {write}")
        for count in (3, 4, 5):
            source.sql(write)
            eventually(lambda rows=count: own.rows(f"SELECT count(*) FROM {schema}.other") == [[rows]])
            if count < 5:
                own.pipeline.runtime.connect.restart("postgres-source")
    own.wait()
    assert_exact(own, schema)
    assert [own.table(schema, name).copies for name in ("held", "other")] == [1, 1]


@pytest.mark.usefixtures("slow_copies")
def test_a_keyless_copy_gives_way_to_an_alter_table(own, source, schema):
    copying(own, source, schema, "id int, n int")
    # So that the copy cannot end by itself.
    with frozen(own.pid("kafka")):
        source.sql(f"SET lock_timeout = '4s'; ALTER TABLE {schema}.t ADD note text")
    own.wait()
    assert_exact(own, schema)


@pytest.mark.usefixtures("slow_copies")
@pytest.mark.slow
def test_a_retype_during_a_copy_leaves_the_task_running(own, source, schema):
    def crashes():
        return own.run("logs", "connect", "-n", "100000").stdout.count("uncaught and unrecoverable")

    before = crashes()
    copying(own, source, schema, "id int PRIMARY KEY, code int")
    source.sql(f"ALTER TABLE {schema}.t ALTER code TYPE text USING 'part-' || code")
    own.wait()
    assert_exact(own, schema)
    assert crashes() == before


@contextmanager
def frozen(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def test_a_column_that_is_filled_between_the_look_and_the_copy_is_not_missed(own, source, schema):
    table = f"{schema}.t"
    source.sql(f"CREATE TABLE {table} AS SELECT 1 AS id; ALTER TABLE {table} REPLICA IDENTITY FULL")
    own.wait()
    ((sender,),) = source.sql("SELECT active_pid FROM pg_replication_slots")
    with ExitStack() as until_copied:
        with frozen(sender):
            own.run("table", "resync", table)
            eventually(
                lambda: (
                    not (table_state := own.pipeline.home.pipeline_state.read().find([table])[0]).life.copy_reason
                    and not table_state.before_command
                )
            )
            until_copied.enter_context(frozen(own.pid("keeper")))
            source.sql(f"ALTER TABLE {table} ADD n int; UPDATE {table} SET n = 7")
        time.sleep(2)
    own.wait()
    assert_exact(own, schema)


def assert_exact_count(own, source, table):
    assert own.rows(f"SELECT count(*) FROM {table}") == [list(source.sql(f"SELECT count(*) FROM {table}")[0])]


def test_a_write_that_began_before_the_table_was_published_is_not_missed(own, source):
    with source.connect() as application, application.transaction():
        application.execute("INSERT INTO left_out.first VALUES (1)")
        own.run("table", "add", "left_out.first")
        whose = f"pid {application.info.backend_pid}, user {application.info.user}"
        assert f"still open ({whose})" in own.fails("wait", "--timeout", "2", code=4)
    own.wait()
    assert own.rows("FROM left_out.first") == [[1]]


def test_a_wait_for_nothing_that_is_live_is_no_success(own, source, schema):
    source.sql(f"CREATE TABLE {schema}.keyless (n int)")
    assert f"{schema}.keyless is stopped" in own.run("wait", "--table", f"{schema}.*", code=4).stdout
    source.sql(f"CREATE TABLE {schema}.keyed (n int PRIMARY KEY)")
    assert own.json("wait", "--table", f"{schema}.*")["live"] == [f"{schema}.keyed"]


def test_a_pattern_that_matches_nothing_is_refused(own):
    for command in (("table", "add"), ("table", "remove"), ("table", "resync"), ("verify",), ("wait", "--table")):
        assert "no_such" in own.fails(*command, "no_such", code=2)
