"""One file, so that pytest runs all of it on one version before it starts the next."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psycopg
import pytest

from tests.support import cases, samples
from tests.support.command import eventually
from tests.support.exactness import assert_exact
from tests.support.migrations import assert_random_migrations_are_exact
from tests.support.writing import writing


def test_the_cases(own, source):
    with cases.replicating(own, source):
        for case in cases.EXACT:
            for schema in cases.schemas_of(case):
                assert_exact(own, schema)
        assert list(own.wait().stopped) == ["case_no_replica_identity.notes"]
        assert cases.copied_again(own) <= cases.COPIED_AGAIN
        verdicts = own.json("verify", "case_*.*", code=4)["tables"]
        assert {v["table"] for v in verdicts if v["state"] != "equal"} == {"case_no_replica_identity.notes"}


def test_the_postgres_warehouse_has_the_sources_types_and_key(own, source, schema):
    source.sql("CREATE EXTENSION IF NOT EXISTS citext", "warehouse")
    types = samples.assert_every_type_and_its_array_are_exact(own, source, schema)
    source.sql(f"""
        CREATE TYPE {schema}.mood AS ENUM ('sad', 'glad'); CREATE DOMAIN {schema}.moods AS {schema}.mood[];
        CREATE TABLE {schema}.t (word {schema}.citext PRIMARY KEY, feelings {schema}.moods, "Word" varchar(3));
        INSERT INTO {schema}.t VALUES ('a', '{{glad}}', 'b')""")
    own.wait()
    source.sql(f"UPDATE {schema}.t SET word = 'A'")
    own.wait()
    assert_exact(own, schema, "t")
    described = f"""
        SELECT attname, format_type(atttypid, atttypmod), attnum = ANY (indkey) FROM pg_attribute
        JOIN pg_index ON indrelid = attrelid WHERE attrelid = '{schema}.{{}}'::regclass AND attnum > 0
        ORDER BY attnum"""
    assert source.sql(described.format("t"), "warehouse") == [
        ("word", "citext", True),
        ("feelings", f"{schema}.mood[]", False),
        ("Word", "character varying(3)", False),
    ]
    theirs, ours = (source.sql(described.format("keyed"), database) for database in ("postgres", "warehouse"))
    differing = {name: type_ for name, type_, _ in set(ours) - set(theirs)}
    assert {types[int(name[1:])].rpartition(".")[2]: type_ for name, type_ in differing.items() if "c" in name} == {
        "regclass": "text",
        "hstore": "text",
        "citext": "citext",
        "price": "numeric(8,2)",
        "ints": "integer[]",
    }


def test_some_random_migrations(own, source, schema):
    assert_random_migrations_are_exact(own, source.connect, schema, seed=source.major, tables=20, rounds=3)


@pytest.mark.slow
def test_many_random_migrations(own, source, schema):
    assert_random_migrations_are_exact(own, source.connect, schema, seed=100 * source.major, tables=40, rounds=10)


def test_generated_columns_have_their_stored_values(own, source, schema):
    source.psql(f"""
        SET search_path = {schema}; CREATE EXTENSION citext;
        CREATE TABLE keyed (id int PRIMARY KEY, word citext, size float8,
            other bool GENERATED ALWAYS AS (word IS DISTINCT FROM 'same') STORED,
            spelt text GENERATED ALWAYS AS (size::text) STORED);
        CREATE TABLE plain (n int, label text GENERATED ALWAYS AS ('no. ' || n::text) STORED);
        CREATE TABLE unsure (size float8, spelt text GENERATED ALWAYS AS (size::text) STORED);
        CREATE FUNCTION half(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT $1 / 2';
        CREATE TABLE replaceable (n int, half int GENERATED ALWAYS AS (half(n)) STORED);
        ALTER TABLE plain REPLICA IDENTITY FULL; ALTER TABLE unsure REPLICA IDENTITY FULL;
        ALTER TABLE replaceable REPLICA IDENTITY FULL""")
    own.wait()
    source.psql(f"""
        SET search_path = {schema}; SET extra_float_digits = -10;
        INSERT INTO keyed VALUES (1, 'SAME', 1 / 3.0), (2, 'other', 2); UPDATE keyed SET id = 3 WHERE id = 2;
        INSERT INTO plain VALUES (1), (1), (2); UPDATE plain SET n = 3 WHERE n = 2;
        INSERT INTO unsure VALUES (1 / 3.0); INSERT INTO replaceable VALUES (4)""")
    stopped = own.wait().stopped
    assert_exact(own, schema, "keyed", "plain")
    assert [own.table(schema, name).copies for name in ("keyed", "plain")] == [1, 1]
    if source.major >= 18:
        assert_exact(own, schema)
    else:
        assert all("generated column" in stopped[f"{schema}.{name}"] for name in ("unsure", "replaceable"))


@contextmanager
def key_being_rebuilt(source, table):
    """Drops the key, and with no moment between, begins an index whose build lasts as long as the block."""
    with (
        source.connect() as old_reader,
        source.connect() as dropping,
        source.connect() as indexing,
        ThreadPoolExecutor(1) as pool,
    ):
        old_reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        dropping.execute(f"BEGIN; ALTER TABLE {table} DROP CONSTRAINT t_pkey")
        building = pool.submit(indexing.execute, f"CREATE UNIQUE INDEX CONCURRENTLY ON {table} (id)")
        try:
            eventually(
                lambda: source.sql(f"SELECT FROM pg_locks WHERE pid = {indexing.info.backend_pid} AND NOT granted")
            )
            dropping.execute("COMMIT")
            yield
        finally:
            old_reader.execute("COMMIT")
        building.result()


def can_update(source, table):
    try:
        source.sql(f"UPDATE {table} SET id = id")
    except (psycopg.errors.ObjectNotInPrerequisiteState, psycopg.errors.InvalidColumnReference):
        return False
    return True


def test_a_table_without_key_is_unpublished_while_its_new_index_is_built(own, source, schema):
    source.sql(f"""
        CREATE TABLE {schema}.t (id int PRIMARY KEY); INSERT INTO {schema}.t VALUES (1);
        CREATE TABLE {schema}.busy (id serial PRIMARY KEY)""")
    own.wait()
    with source.connect() as spanning, writing(source.connect, f"INSERT INTO {schema}.busy DEFAULT VALUES"):
        spanning.execute(f"BEGIN; INSERT INTO {schema}.busy DEFAULT VALUES")
        with key_being_rebuilt(source, f"{schema}.t"):
            eventually(lambda: can_update(source, f"{schema}.t"), seconds=15)
            spanning.execute(f"ANALYZE {schema}.busy; INSERT INTO {schema}.busy DEFAULT VALUES; COMMIT")
    source.sql(f"ALTER TABLE {schema}.t ADD PRIMARY KEY (id); INSERT INTO {schema}.busy DEFAULT VALUES")
    assert not own.wait().stopped
    assert_exact(own, schema)
    assert own.table(schema, "busy").copies == 1


def test_status_tells_of_updates_that_fail_while_nothing_can_be_unpublished(own, source, schema):
    source.sql(f"CREATE TABLE {schema}.t (id int PRIMARY KEY); CREATE TABLE {schema}.locked (id int PRIMARY KEY)")
    own.wait()
    with source.connect() as other, other.transaction():
        other.execute(f"LOCK {schema}.locked IN SHARE UPDATE EXCLUSIVE MODE")
        with key_being_rebuilt(source, f"{schema}.t"):
            told = eventually(lambda: [p for p in own.json("status", code=None)["problems"] if "fail:" in p["message"]])
            assert f"UPDATE and DELETE of {schema}.t fail" in told[0]["message"]
            assert "Cancel that session" in told[0]["fix"]
    eventually(lambda: can_update(source, f"{schema}.t"))


@pytest.fixture
def newest(source):
    if source.major < 18:
        pytest.skip("This came with Postgres 18.")


@pytest.mark.usefixtures("newest")
def test_an_identity_that_may_hold_nulls_is_no_key(own, source, schema):
    source.psql(f"""
        CREATE TABLE {schema}.t (id int); INSERT INTO {schema}.t VALUES (NULL), (NULL);
        CREATE UNIQUE INDEX t_id ON {schema}.t (id); ALTER TABLE {schema}.t ADD NOT NULL id NOT VALID""")
    try:
        source.sql(f"ALTER TABLE {schema}.t REPLICA IDENTITY USING INDEX t_id")
    except psycopg.Error:
        pytest.skip("This release of Postgres refuses such an identity itself.")
    source.sql(own.wait().stopped[f"{schema}.t"].partition("Fix: ")[2])
    own.wait()
    assert_exact(own, schema)


@pytest.mark.usefixtures("newest")
def test_a_key_without_order_is_copied_in_one_scan(own, source, schema):
    source.psql(f"""
        CREATE TABLE {schema}.t (room int4range, stay int4range, n int, PRIMARY KEY (room, stay WITHOUT OVERLAPS));
        INSERT INTO {schema}.t SELECT '[1,2)', int4range(n, n + 1), 0 FROM generate_series(1, 8000) n""")
    move = f"UPDATE {schema}.t SET n = n + 1 WHERE room = '[1,2)' AND stay @> (SELECT (random() * 8000)::int)"
    with writing(source.connect, move):
        own.wait()
    own.wait()
    assert_exact(own, schema)
    (table_state,) = own.pipeline.home.pipeline_state.read().find([f"{schema}.t"])
    assert table_state.table_schema.key and table_state.table_schema.unordered_key


@pytest.mark.usefixtures("newest")
def test_publications_from_before_an_upgrade_do_not_break_updates(own, source, schema):
    source.sql(f"""
        CREATE TABLE {schema}.t (id int, twice int GENERATED ALWAYS AS (id * 2) STORED);
        ALTER TABLE {schema}.t REPLICA IDENTITY FULL; CREATE PUBLICATION another FOR TABLE {schema}.t""")
    own.wait()
    (check,) = [check for check in own.json("source", "check")["checks"] if check["name"] == "generated columns"]
    source.sql(
        f"ALTER PUBLICATION {own.pipeline.home.config.read().publication} SET (publish_generated_columns = none)"
    )
    assert not can_update(source, f"{schema}.t")
    source.sql(check["fix"])
    eventually(lambda: can_update(source, f"{schema}.t"), seconds=15)
    source.sql("DROP PUBLICATION another")


@pytest.mark.usefixtures("newest")
@pytest.mark.slow
def test_a_transaction_timeout_ends_no_copy_and_no_verify(own, source, schema):
    source.sql(f"""
        CREATE TABLE {schema}.t AS SELECT n, md5(n::text) FROM generate_series(1, 400000) n;
        ALTER TABLE {schema}.t REPLICA IDENTITY FULL""")
    own.wait()
    with source.connect() as administrator:
        administrator.execute("ALTER ROLE postgres SET transaction_timeout = '200ms'")
        try:
            own.run("table", "resync", f"{schema}.t")
            assert own.json("verify", f"{schema}.t", "--timeout", "60")["tables"][0]["rows"] == 400000
        finally:
            administrator.execute("ALTER ROLE postgres RESET transaction_timeout")
