"""A publication that does not list a table lets it leave the stream unseen."""

import pytest

from tests.support.exactness import assert_exact
from tests.support.migrations import assert_random_migrations_are_exact

TABLES = {"toasted": "id int PRIMARY KEY, note text", "plain": "id int PRIMARY KEY"}


@pytest.fixture
def on_both(own, source, schema):
    def run(script):
        for name in TABLES:
            source.psql(script.format(t=f"{schema}.{name}"))
        own.wait()
        assert_exact(own, schema)
        return [own.table(schema, name).copies for name in TABLES]

    for name, columns in TABLES.items():
        source.sql(f"CREATE TABLE {schema}.{name} ({columns}); INSERT INTO {schema}.{name} VALUES (1), (2)")
    own.wait()
    return run


@pytest.mark.parametrize(
    "script",
    [
        "BEGIN; {reload}; COMMIT",
        "BEGIN; TRUNCATE {t}; {reload}; COMMIT",
        "BEGIN; {reload}; COMMIT; VACUUM FULL FREEZE {t}",
    ],
    ids=["alone", "after a truncate", "before a vacuum"],
)
def test_rows_written_while_unlogged_arrive(on_both, script):
    reload = "ALTER TABLE {t} SET UNLOGGED; INSERT INTO {t} VALUES (3); ALTER TABLE {t} SET LOGGED"
    assert on_both(script.replace("{reload}", reload)) == [2, 2]


def test_vacuum_full_and_truncate_cost_no_copy(on_both):
    assert on_both("VACUUM FULL {t}") == [1, 1]
    assert on_both("TRUNCATE {t}; INSERT INTO {t} VALUES (5)") == [1, 1]


def test_a_table_that_was_a_partition_for_a_while(own, source, schema):
    source.sql(f"""
        CREATE TABLE {schema}.root (id int PRIMARY KEY) PARTITION BY RANGE (id);
        CREATE TABLE {schema}.first PARTITION OF {schema}.root FOR VALUES FROM (0) TO (10);
        CREATE TABLE {schema}.guest (id int PRIMARY KEY)""")
    own.wait()
    source.sql(f"""
        ALTER TABLE {schema}.root ATTACH PARTITION {schema}.guest DEFAULT; INSERT INTO {schema}.root VALUES (1), (11);
        ALTER TABLE {schema}.root DETACH PARTITION {schema}.guest""")
    own.wait()
    assert_exact(own, schema)


def test_some_random_migrations(own, source, schema):
    assert_random_migrations_are_exact(own, source.connect, schema, seed=1, tables=20, rounds=3, unlisted=True)


@pytest.mark.slow
def test_many_random_migrations(own, source, schema):
    assert_random_migrations_are_exact(own, source.connect, schema, seed=2, tables=40, rounds=10, unlisted=True)
