"""The search for differing rows, between two DuckDB tables."""

from dataclasses import replace

import duckdb
import pytest

from cdcctl.verify import comparison
from cdcctl.verify.comparison import Difference, Side, Sums, compare
from cdcctl.warehouses.digests import Cell, Digest


@pytest.fixture
def database():
    connection = duckdb.connect()
    connection.execute(
        "CREATE TABLE source AS SELECT range AS id, 'a' AS v FROM range(20000); CREATE TABLE copy AS FROM source"
    )
    return connection


def sides(database, key):
    cells = {name: Cell(f"{name}::VARCHAR", f"{name}::VARCHAR") for name in ("id", "v")}
    return (
        Side(
            Digest(name, cells, key, "('0x' || left({}, 15))::BIGINT"),
            lambda sql: database.cursor().execute(sql).fetchall(),
        )
        for name in ("source", "copy")
    )


def compared(database, key, catch_up=lambda: None):
    return compare([Sums(*sides(database, key))], catch_up)


def test_null_is_not_the_empty_text(database):
    database.execute("UPDATE source SET v = '' WHERE id = 7; UPDATE copy SET v = NULL WHERE id = 7")
    assert compared(database, ["id"]).differences == [Difference("changed", {"id": "7"}, ["v"])]


def test_a_doubled_row_without_a_key(database):
    database.execute("INSERT INTO copy VALUES (7, 'a')")
    assert compared(database, []).differences == [Difference("extra", {"id": "7", "v": "a"}, [])]


def test_writes_in_flight_raise_no_alarm(database):
    def catch_up():
        database.execute("CREATE OR REPLACE TABLE copy AS FROM source; UPDATE source SET v = v || 'x' WHERE id < 50")

    database.execute("DELETE FROM source WHERE id > 19000")
    result = compared(database, ["id"], catch_up)
    assert (result.differences, result.rows) == ([], 19001)


def test_when_everything_differs_it_looks_at_a_bounded_part(database, monkeypatch):
    monkeypatch.setattr(comparison, "_MOST_RANGE_DIGITS", 1)
    monkeypatch.setattr(comparison, "_ROWS_AT_ONCE", 2000)
    monkeypatch.setattr(comparison, "_KEYS_AT_ONCE", 1200)
    database.execute("UPDATE copy SET v = 'b'")
    assert len(compared(database, ["id"]).differences) == comparison.MOST_DIFFERENCES


def test_a_busy_table_is_scanned_twice_and_its_rows_are_then_found_by_key(database):
    database.execute("UPDATE copy SET v = 'b' WHERE id % 50 = 0")
    source, copy = sides(database, ["id"])
    asked, by_key = [], lambda keys: f"id IN ({', '.join(text for (text,) in keys)})"
    watched = Side(replace(source.digest, locate=by_key), lambda sql: asked.append(sql) or source.run(sql))
    assert len(compare([Sums(watched, copy)], lambda: None).differences) == 400
    assert len([sql for sql in asked if "id IN" not in sql]) == 2


def test_where_rows_are_kept_only_those_of_the_source_count(database):
    database.execute("DELETE FROM source WHERE id > 9; UPDATE copy SET v = 'b' WHERE id IN (3, 30)")
    found = Sums(*sides(database, ["id"]), allows_extra=True).suspects()
    assert [suspect.key for suspect in found] == [("3",)]
