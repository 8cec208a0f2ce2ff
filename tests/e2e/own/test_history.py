"""Tables named kept_* have a history."""

import os
import random
import signal

import pytest

from tests.support.command import eventually
from tests.support.exactness import assert_exact
from tests.support.traces import traces

# The trigger notes each state of a row. Of those in one transaction, only the last was ever committed.
AUDITED = """
    CREATE TABLE {0}.kept_rows (id int PRIMARY KEY, n int, big text);
    ALTER TABLE {0}.kept_rows ALTER big SET STORAGE EXTERNAL;
    CREATE TABLE left_out.audit (place serial PRIMARY KEY, xid bigint DEFAULT txid_current(), id int, n int, big text);
    CREATE FUNCTION {0}.audit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        IF TG_OP = 'TRUNCATE' THEN INSERT INTO left_out.audit (id) SELECT id FROM {0}.kept_rows; END IF;
        IF TG_OP IN ('UPDATE', 'DELETE') THEN INSERT INTO left_out.audit (id) VALUES (OLD.id); END IF;
        IF TG_OP IN ('UPDATE', 'INSERT') THEN
            INSERT INTO left_out.audit (id, n, big) VALUES (NEW.id, NEW.n, md5(NEW.big));
        END IF;
        RETURN NULL; END $$;
    CREATE TRIGGER rows AFTER INSERT OR UPDATE OR DELETE ON {0}.kept_rows FOR EACH ROW EXECUTE FUNCTION {0}.audit();
    CREATE TRIGGER whole BEFORE TRUNCATE ON {0}.kept_rows EXECUTE FUNCTION {0}.audit()"""
AUDIT = """
    SELECT id, n, big, coalesce(is_next_gone, false), is_next_gone IS NULL FROM (
        SELECT *, lead(n IS NULL) OVER (PARTITION BY id ORDER BY place) AS is_next_gone
        FROM (SELECT DISTINCT ON (id, xid) * FROM left_out.audit ORDER BY id, xid, place DESC) AS committed
    ) AS states WHERE n IS NOT NULL ORDER BY id, place"""
CHANGES = {
    "INSERT INTO {table} VALUES ({id}, {n}, repeat('{n} ', 4000)) ON CONFLICT DO NOTHING": 30,
    "UPDATE {table} SET n = {n} WHERE id = {id}": 40,
    "UPDATE {table} SET big = repeat('{n},', 4000) WHERE id = {id}": 10,
    "UPDATE {table} SET id = {other} WHERE id = {id} AND NOT EXISTS (SELECT FROM {table} WHERE id = {other})": 15,
    "DELETE FROM {table} WHERE id = {id}": 15,
    "TRUNCATE {table}": 1,
}


def write(source, table, chance, transactions):
    with source.connect() as connection:
        for _ in range(transactions):
            with connection.transaction():
                for change in chance.choices(list(CHANGES), list(CHANGES.values()), k=chance.randint(1, 4)):
                    keys = {"id": chance.randrange(12), "other": chance.randrange(12)}
                    connection.execute(change.format(table=table, n=chance.randrange(10**6), **keys))


def now(source):
    with source.connect() as connection:
        return connection.execute("SELECT clock_timestamp()").fetchone()[0].isoformat()


def as_of(own, moment, sql):
    return own.json("query", "--as-of", moment, sql)["rows"]


def test_it_equals_an_audit_table_through_large_values_a_backlog_and_kills(own, source, schema):
    chance, table = random.Random(1), f"{schema}.kept_rows"
    source.sql(AUDITED.format(schema))
    own.wait()
    write(source, table, chance, 100)
    own.run("pause")
    write(source, table, chance, 400)
    own.run("resume")
    for service in ("loader", "connect"):
        write(source, table, chance, 150)
        os.kill(own.pid(service), signal.SIGKILL)
        write(source, table, chance, 100)
        own.wait()
    assert_exact(own, schema, "kept_rows")
    history = f"_cdc_history_{table}"
    versions = own.rows(
        f"SELECT id, n, md5(big), _cdc_deleted, _cdc_valid_to IS NULL FROM {history} ORDER BY id, _cdc_valid_from"
    )
    with source.connect() as connection:
        assert list(map(tuple, versions)) == connection.execute(AUDIT).fetchall()
    assert len(versions) > 500
    assert not own.rows(f"""
        FROM {history} WINDOW later AS (PARTITION BY id ORDER BY _cdc_valid_from)
        QUALIFY _cdc_valid_to <= _cdc_valid_from OR lead(_cdc_valid_from) OVER later < _cdc_valid_to
            OR NOT _cdc_deleted AND lead(_cdc_valid_from) OVER later IS DISTINCT FROM _cdc_valid_to""")
    source.sql("DROP TABLE left_out.audit CASCADE")


def test_as_of_goes_through_migrations_and_a_new_copy(own, source, schema):
    table, before = f"{schema}.kept_items", now(source)
    source.sql(f"""
        CREATE TABLE {table} (id int PRIMARY KEY, name text, price numeric(5, 2), old int);
        CREATE TABLE {schema}.plain (id int PRIMARY KEY);
        INSERT INTO {table} VALUES (1, 'a', 1.25, 7), (2, 'b', 2.5, 8)""")
    moments = []
    for script in (
        "SELECT",
        f"UPDATE {table} SET name = 'A' WHERE id = 1; DELETE FROM {table} WHERE id = 2",
        f"ALTER TABLE {table} DROP old, ADD new int DEFAULT 3; ALTER TABLE {table} RENAME name TO title",
        f"INSERT INTO {table} VALUES (3, 'c', 3, 4)",
        f"ALTER TABLE {table} ALTER price TYPE numeric(9, 1)",
    ):
        source.sql(script)
        own.wait()
        moments.append(now(source))
    own.wait()
    query = f"SELECT i.id, title, price::double FROM {table} AS i ORDER BY id"
    assert as_of(own, moments[0], query) == [[1, "a", 1.25], [2, "b", 2.5]]
    assert as_of(own, moments[1], f"WITH t AS (FROM {table}) SELECT title, old FROM t") == [["A", 7]]
    assert as_of(own, moments[4], query) == [[1, "A", 1.3], [3, "c", 3]]
    assert "begins at" in own.fails("query", "--as-of", before, query, code=1)
    assert "reaches only until" in own.fails("query", "--as-of", "2999-01-01", query, code=1)
    assert "no timestamp" in own.fails("query", "--as-of", "last week", query, code=2)
    assert "has no history" in own.fails("query", "--as-of", moments[4], f"FROM {schema}.plain", code=1)

    count = f"SELECT count(*) FROM _cdc_history_{table}"
    versions = own.rows(count)
    own.run("table", "resync", table)
    own.wait()
    assert own.rows(count) == versions
    ((inside,),) = own.rows(f"""
        SELECT (max(ends_at) - INTERVAL 1 MICROSECOND)::VARCHAR FROM _cdc.history_gaps
        WHERE table_schema = '{schema}'""")
    assert "was not observed from" in own.fails("query", "--as-of", inside, query, code=1)


@pytest.mark.slow
def test_a_row_is_forgotten_and_a_hidden_column_leaves_the_history(own, source, schema):
    table = f"{schema}.kept_people"
    gone, secret = "Forgettable Person", "card-4111-secret"
    source.sql(f"CREATE TABLE {table} (id int PRIMARY KEY, name text, card text)")
    own.wait()
    source.sql(f"INSERT INTO {table} VALUES (1, '{gone}', NULL), (2, 'Stays', '{secret}')")
    source.sql(f"UPDATE {table} SET card = 'new'")
    assert "still has that row" in own.fails("table", "forget", table, "--key", "id=1", "--yes", code=2)
    assert "--key id=VALUE" in own.fails("table", "forget", table, "--key", "name=x", "--yes", code=2)
    source.sql(f"DELETE FROM {table} WHERE id = 1")
    own.wait()
    assert traces(own, gone)
    own.run("table", "forget", table, "--key", "id=01", "--yes")
    own.wait()
    assert not traces(own, gone)
    assert own.rows(f"SELECT id, card FROM _cdc_history_{table} ORDER BY _cdc_valid_from") == [[2, secret], [2, "new"]]

    own.run("up", CDCCTL_EXCLUDE_COLUMNS=f"hidden.*.ssn,{table}.card")
    own.wait()
    assert not traces(own, secret)
    assert own.rows(f"SELECT DISTINCT id, name FROM _cdc_history_{table}") == [[2, "Stays"]]
    source.sql(f"DROP TABLE {table}")
    own.run("up", "--yes", CDCCTL_EXCLUDE_COLUMNS="hidden.*.ssn")
    own.wait()
    assert own.rows(f"SELECT DISTINCT id FROM _cdc_history_{table}") == [[2]]


@pytest.mark.slow
def test_versions_that_ended_long_ago_are_deleted(own, source, schema):
    table = f"{schema}.kept_counts"
    source.sql(f"CREATE TABLE {table} (id int PRIMARY KEY, n int); INSERT INTO {table} VALUES (1, 0), (2, 0)")
    own.wait()
    first = now(source)
    source.sql(f"UPDATE {table} SET n = 1 WHERE id = 1")
    own.run("up", "--yes", CDCCTL_HISTORY_DAYS="0.00002")
    try:
        versions = f"SELECT id, n FROM _cdc_history_{table} ORDER BY ALL"
        eventually(lambda: own.wait() and own.rows(versions) == [[1, 1], [2, 0]])
        assert "begins at" in own.fails("query", "--as-of", first, f"FROM {table}", code=1)
    finally:
        own.run("up", CDCCTL_HISTORY_DAYS="0")
