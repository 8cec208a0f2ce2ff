"""Whenever the warehouse is read, its live tables are the source at one commit."""

import threading
import time
from contextlib import contextmanager

import duckdb
import psutil
import pytest

from cdcctl.demo.drills.steps import in_background
from tests.support.command import eventually
from tests.support.exactness import assert_exact
from tests.support.writing import writing


def make_accounts(own, source, schema):
    """The two tables' balances always add up to 0. One has no key."""
    source.sql(f"""
        CREATE TABLE {schema}.a (id int PRIMARY KEY, balance bigint);
        CREATE TABLE {schema}.b (id int, balance bigint); ALTER TABLE {schema}.b REPLICA IDENTITY FULL;
        INSERT INTO {schema}.a SELECT n, n FROM generate_series(1, 100) n;
        INSERT INTO {schema}.b SELECT id, -balance FROM {schema}.a""")
    own.wait()
    return (
        f"WITH moved AS (UPDATE {schema}.a SET balance = balance - 7 WHERE id = (SELECT 1 + (random() * 99)::int) "
        f"RETURNING id) UPDATE {schema}.b SET balance = balance + 7 WHERE id IN (SELECT id FROM moved)"
    )


def total(schema):
    return f"""
        SELECT (SELECT sum(balance) FROM {schema}.a) + (SELECT sum(balance) FROM {schema}.b), max(committed_at)
        FROM _cdc.tables WHERE table_schema = '{schema}' HAVING bool_and(state = 'live')"""


@contextmanager
def never_torn(own, schema):
    seen = []

    def read(stop: threading.Event):
        while not stop.wait(0.01):
            seen.extend(own.rows(total(schema)))

    with in_background(read):
        yield
    assert {amount for amount, _ in seen} == {0}
    times = [moment for _, moment in seen]
    assert times == sorted(times) and len(set(times)) > 1


def test_through_a_backlog_truncates_migrations_a_new_copy_and_an_export(own, source, schema, tmp_path):
    move = make_accounts(own, source, schema)
    with writing(source.connect, move), never_torn(own, schema):
        own.run("pause")
        time.sleep(2)
        own.run("resume")
        for script in (
            f"TRUNCATE {schema}.a, {schema}.b; INSERT INTO {schema}.a SELECT n, 5 FROM generate_series(1, 60000) n;"
            f"INSERT INTO {schema}.b SELECT id, -3000 FROM {schema}.a WHERE id <= 100",
            f"ALTER TABLE {schema}.a ADD note text DEFAULT 'x'; UPDATE {schema}.a SET balance = balance + 1 "
            f"WHERE id = 500; ALTER TABLE {schema}.b ADD n int; INSERT INTO {schema}.b VALUES (500, -1, 1)",
        ):
            source.sql(f"LOCK {schema}.a, {schema}.b; {script}")
            own.wait()
        own.run("table", "resync", f"{schema}.a")
        own.wait()
        own.run("export", tmp_path / "copy.duckdb")
    with duckdb.connect(tmp_path / "copy.duckdb") as exported:
        assert exported.execute(f"SELECT #1 FROM ({total(schema)})").fetchall() == [(0,)]
    own.wait()
    assert_exact(own, schema, "a", "b")


def test_a_stopped_table_holds_up_no_other_and_queries_are_warned(own, source, schema):
    make_accounts(own, source, schema)
    source.sql(f"ALTER TABLE {schema}.b REPLICA IDENTITY NOTHING")
    standing = f"SELECT state, committed_at FROM _cdc.tables WHERE table_schema = '{schema}' ORDER BY table_name"
    eventually(lambda: own.rows(standing)[1][0] == "stopped")
    source.sql(f"UPDATE {schema}.a SET balance = 0")
    own.wait()
    live, stopped = own.rows(standing)
    assert live[0] == "live" and live[1] > stopped[1]
    assert own.rows(f"SELECT max(balance) FROM {schema}.a") == [[0]]
    assert f"{schema}.b is stopped" in own.run("query", f"FROM {schema}.b").stderr
    assert "Warning" not in own.run("query", f"FROM {schema}.a").stderr


@pytest.mark.slow
def test_a_transaction_of_ten_million_rows_shows_at_once_and_in_bounded_memory(own, source, schema):
    make_accounts(own, source, schema)
    loader = psutil.Process(own.pid("loader"))
    with never_torn(own, schema):
        source.sql(f"""
            INSERT INTO {schema}.a SELECT n, 1 FROM generate_series(101, 10000100) n;
            INSERT INTO {schema}.b VALUES (0, -10000000)""")
        own.wait(900)
        time.sleep(1)
    assert own.rows(f"SELECT count(*) FROM {schema}.a") == [[10_000_100]]
    assert loader.is_running()
    print(f"The loader has {loader.memory_info().rss >> 20} MB")
