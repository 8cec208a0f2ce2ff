import pytest

from tests.support.command import eventually
from tests.support.exactness import assert_exact
from tests.support.writing import writing

TABLE = """
    CREATE TABLE {s}.t (id int PRIMARY KEY, label varchar(10), price numeric(6, 2), spare int);
    INSERT INTO {s}.t SELECT n, 'row ' || n, n / 4.0, n FROM generate_series(1, 200) n"""
PARTITIONED = """
    CREATE TABLE {s}.t (id int, part int {key}) PARTITION BY LIST (part);
    CREATE TABLE {s}.p1 PARTITION OF {s}.t FOR VALUES IN (1); ALTER TABLE {s}.p1 REPLICA IDENTITY FULL;
    CREATE TABLE {s}.p2 PARTITION OF {s}.t FOR VALUES IN (2); ALTER TABLE {s}.p2 REPLICA IDENTITY FULL;
    INSERT INTO {s}.t SELECT n, 1 + n % 2 FROM generate_series(1, 50) n"""


@pytest.fixture
def step(own, source, schema):
    """Runs a script in the test's schema, and waits for it to arrive."""

    def run(script):
        source.psql(script.replace("{s}", schema))
        own.wait()

    return run


def test_changes_with_a_plain_meaning_need_no_new_copy(own, source, schema, step):
    step(TABLE)
    with writing(source.connect, f"UPDATE {schema}.t SET id = id WHERE id = 1 + (random() * 199)::int"):
        for change in [
            "ADD tier text DEFAULT 'it''s basic', ADD since date DEFAULT '2024-02-29', "
            "ADD odd numeric(4, 1) DEFAULT 'NaN'",
            "ADD tags text[] DEFAULT '{a,\"b c\"}', ADD raw bytea DEFAULT '\\x00ff', ADD flag bool DEFAULT false",
            "RENAME label TO title",
            "ALTER title TYPE text, ALTER price TYPE numeric(12, 2)",
            "DROP spare",
            "ADD spare text",
            "ALTER price TYPE numeric",
        ]:
            step(f"ALTER TABLE {{s}}.t {change}")
    step("VACUUM {s}.t; UPDATE {s}.t SET spare = 'new', price = 1 / 3.0 WHERE id < 5")
    assert_exact(own, schema)
    assert own.table(schema, "t").copies == 1


def test_vacuum_full_and_truncate_are_not_taken_for_rewrites(own, schema, step):
    step(TABLE)
    step("VACUUM FULL {s}.t; TRUNCATE {s}.t; INSERT INTO {s}.t VALUES (1, 'again')")
    assert_exact(own, schema)
    assert own.table(schema, "t").copies == 1


def test_changes_made_during_a_pause_are_put_in_their_place(own, source, schema, step):
    step(TABLE)
    own.run("pause")
    try:
        assert "paused" in own.fails("wait", code=4)
        source.psql(f"""
            UPDATE {schema}.t SET label = 'before' WHERE id < 50;
            ALTER TABLE {schema}.t RENAME label TO title;
            UPDATE {schema}.t SET title = 'between' WHERE id < 20;
            ALTER TABLE {schema}.t ADD tier int DEFAULT 7, DROP spare;
            INSERT INTO {schema}.t VALUES (999, 'after', 1, NULL)""")
    finally:
        own.run("resume")
    own.wait()
    assert_exact(own, schema)
    assert own.table(schema, "t").copies == 1


@pytest.mark.parametrize(
    "change",
    [
        "ALTER TABLE {s}.t ALTER spare TYPE int USING spare * 2",
        "BEGIN; ALTER TABLE {s}.t RENAME id TO x; ALTER TABLE {s}.t RENAME spare TO id; "
        "ALTER TABLE {s}.t RENAME x TO spare;"
        "UPDATE {s}.t SET id = -id; COMMIT",
        "BEGIN; ALTER TABLE {s}.t RENAME label TO x; UPDATE {s}.t SET x = 'y'; "
        "ALTER TABLE {s}.t RENAME x TO label; COMMIT",
        "BEGIN; ALTER TABLE {s}.t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (label); UPDATE {s}.t SET id = 1; COMMIT",
        "BEGIN; ALTER TABLE {s}.t DROP CONSTRAINT t_pkey, REPLICA IDENTITY FULL; INSERT INTO {s}.t TABLE {s}.t; COMMIT",
    ],
    ids=["using", "swapped names", "there and back", "new key", "no key"],
)
def test_unseen(own, schema, step, change):
    step(TABLE)
    step(change)
    step("DELETE FROM {s}.t WHERE price < 5")
    assert_exact(own, schema)


@pytest.mark.parametrize(
    "steps",
    [
        "ALTER TABLE {s}.t ADD cost int; UPDATE {s}.t SET cost = spare * 2; ALTER TABLE {s}.t DROP spare",
        "ALTER TABLE {s}.t DROP spare, ADD cost int; UPDATE {s}.t SET cost = id",
        "UPDATE {s}.t SET spare = 1; ALTER TABLE {s}.t DROP spare; ALTER TABLE {s}.t ADD cost int DEFAULT 2",
        "ALTER TABLE {s}.t DROP spare, ADD spare int; UPDATE {s}.t SET spare = -id; "
        "ALTER TABLE {s}.t RENAME spare TO cost",
        "CREATE TYPE {s}.tier AS ENUM ('a', 'b'); ALTER TABLE {s}.t ADD tier {s}.tier; UPDATE {s}.t SET tier = 'b'",
        "CREATE UNIQUE INDEX i ON {s}.t (id); ALTER TABLE {s}.t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY USING INDEX i",
        "ALTER TABLE {s}.t REPLICA IDENTITY FULL; UPDATE {s}.t SET spare = 1",
        "ALTER TABLE {s}.t ALTER label SET NOT NULL, ADD CHECK (id > 0), ALTER spare SET DEFAULT 1, "
        "SET (fillfactor = 90); COMMENT ON TABLE {s}.t IS 'x'; GRANT SELECT ON {s}.t TO PUBLIC; ANALYZE {s}.t",
    ],
    ids=["backfill", "replace", "write first", "name lent", "new enum", "new index", "whole rows", "no values"],
)
def test_migrations_of_several_steps_that_need_no_new_copy(own, schema, step, steps):
    step(TABLE)
    step(f"BEGIN; {steps}; COMMIT; UPDATE {{s}}.t SET price = 0 WHERE id < 9")
    assert_exact(own, schema)
    assert own.table(schema, "t").copies == 1


def test_an_altered_type_changes_stored_values(own, schema, step):
    step("""
        CREATE TYPE {s}.mood AS ENUM ('sad', 'fine'); CREATE TYPE {s}.pair AS (a int, b {s}.mood);
        CREATE TABLE {s}.moods (id int PRIMARY KEY, m {s}.mood[]); INSERT INTO {s}.moods VALUES (1, '{sad,fine}');
        CREATE TABLE {s}.pairs (id int PRIMARY KEY, p {s}.pair); INSERT INTO {s}.pairs VALUES (1, '(1,sad)')""")
    step("ALTER TYPE {s}.mood RENAME VALUE 'sad' TO 'blue'")
    assert_exact(own, schema)
    step("ALTER TYPE {s}.pair ADD ATTRIBUTE c text")
    assert_exact(own, schema)


def test_tables_that_swap_names_swap_rows(own, schema, step):
    step(TABLE + "; CREATE TABLE {s}.next (code text PRIMARY KEY); INSERT INTO {s}.next VALUES ('a')")
    step(
        "BEGIN; ALTER TABLE {s}.t RENAME TO old; ALTER TABLE {s}.next RENAME TO t; "
        "INSERT INTO {s}.t VALUES ('b'); COMMIT"
    )
    step("DELETE FROM {s}.old WHERE id > 3; INSERT INTO {s}.t VALUES ('c')")
    assert_exact(own, schema)
    assert own.table(schema, "next").state == "dropped"
    assert ["a"] in own.rows(f"FROM {schema}.next")


def test_a_table_that_loses_its_identity_is_unpublished_and_comes_back_with_it(own, source, schema, step):
    step(TABLE)
    source.sql(f"ALTER TABLE {schema}.t DROP CONSTRAINT t_pkey")
    eventually(lambda: own.table(schema, "t").state == "stopped")
    step("UPDATE {s}.t SET label = 'works'")
    assert own.rows(f"SELECT count(*) FROM {schema}.t") == [[200]]
    step(own.table(schema, "t").reason.partition("Fix: ")[2])
    assert_exact(own, schema)


@pytest.mark.parametrize("key", [", PRIMARY KEY (id, part)", ""], ids=["keyed", "keyless"])
def test_a_new_partition_is_read_alone(own, source, schema, step, key):
    step(PARTITIONED.replace("{key}", key))
    source.psql(f"""
        CREATE TABLE {schema}.p3 (part int NOT NULL, id int NOT NULL); ALTER TABLE {schema}.p3 REPLICA IDENTITY FULL;
        INSERT INTO {schema}.p3 SELECT 3, n FROM generate_series(100, 3000) n""")
    moves = f"UPDATE {schema}.p3 SET id = -id WHERE id = (SELECT max(id) FROM {schema}.p3)"
    with writing(source.connect, moves, f"UPDATE {schema}.t SET id = id WHERE id = 7 AND part = 2"):
        step("ALTER TABLE {s}.t ATTACH PARTITION {s}.p3 FOR VALUES IN (3)")
    own.wait()
    assert_exact(own, schema)
    step("TRUNCATE {s}.t; INSERT INTO {s}.t VALUES (1, 1), (2, 2), (3, 3)")
    assert_exact(own, schema)
    assert own.table(schema, "t").copies == 1
    step("TRUNCATE {s}.p2")
    assert_exact(own, schema)
    step("ALTER TABLE {s}.t DETACH PARTITION {s}.p1; INSERT INTO {s}.p1 VALUES (9, 1)")
    assert_exact(own, schema)


def test_a_new_partition_without_identity_is_never_published(own, schema, step):
    step(PARTITIONED.replace("{key}", ""))
    step(
        "CREATE TABLE {s}.p3 PARTITION OF {s}.t FOR VALUES IN (3); INSERT INTO {s}.t VALUES (1, 3); DELETE FROM {s}.p3"
    )
    assert f"ALTER TABLE {schema}.p3 REPLICA IDENTITY FULL" in own.table(schema, "t").reason


def test_a_locked_table_holds_up_no_other(own, source, schema, step):
    step("CREATE TABLE {s}.busy (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (id * 2) STORED);" + TABLE)
    with source.connect() as migration, migration.transaction():
        migration.execute(f"ALTER TABLE {schema}.busy ADD more int")
        step("UPDATE {s}.t SET spare = 0")
        assert_exact(own, schema, "t")
    own.wait()
    assert_exact(own, schema)
