import pytest

from cdcctl.clients.kafka import Record
from tests.e2e.privacy.conftest import HIDDEN
from tests.support.command import eventually
from tests.support.traces import traces

COPYING_SCRIPT = """
    CREATE TABLE given (id INT, card STRING) WITH (
        'connector' = 'kafka', 'topic' = 'cards', 'properties.bootstrap.servers' = '${kafka}', 'format' = 'json',
        'scan.startup.mode' = 'earliest-offset');
    CREATE TABLE passed_on (id INT, card STRING) WITH (
        'connector' = 'kafka', 'topic' = 'more-cards', 'properties.bootstrap.servers' = '${kafka}', 'format' = 'json');
    INSERT INTO passed_on SELECT * FROM given"""


def submit(cdcctl, **jobs):
    for name, sql in jobs.items():
        (cdcctl.folder / f"{name}.sql").write_text(sql)
    cdcctl.run("flink", "submit", *(f"{name}.sql" for name in jobs))


def make_dead_letters(cdcctl, values):
    before = len(cdcctl.json("dlq", "list")["records"])
    for topic, value in values.items():
        cdcctl.pipeline.runtime.kafka.send(topic, [Record(None, value.encode())])
    eventually(lambda: len(cdcctl.json("dlq", "list")["records"]) == before + len(values))


def test_the_old_values_of_a_column_go_when_it_becomes_hidden(private, source):
    card, phone = "cArD4x9Zw", "pHoNe8k2Y"
    source.sql(f"""
        CREATE TABLE payments (id int PRIMARY KEY, card text, phone text, total int);
        INSERT INTO payments VALUES (1, '{card}', '{phone}', 5), (2, 'other', 'other', 7);
        CREATE TABLE old_payments (id int PRIMARY KEY, card text); INSERT INTO old_payments VALUES (1, '{card}')""")
    private.wait()
    submit(
        private,
        cards="SELECT * FROM payments",
        phones="SELECT id, phone FROM payments",
        named="SELECT id, card FROM payments",
    )
    submit(private, passing=COPYING_SCRIPT)
    source.sql("DROP TABLE old_payments")
    make_dead_letters(private, {"cdc.public.payments": card, "cdc.public.letters": "someone else's"})
    private.wait()
    eventually(lambda: "topic more-cards" in traces(private, card))
    private.run("flink", "stop", "phones")
    before = " ".join(traces(private, card))
    assert all(place in before for place in ("data/kafka", "checkpoints", "warehouse/", "export streams.cards"))
    others = [letter for letter in private.json("dlq", "list")["records"] if "letters" in letter["topic"]]
    job = private.pipeline.home.job_states.read().jobs["by_year"].run.id

    private.run("up", CDCCTL_EXCLUDE_COLUMNS="people.ssn,*.card", CDCCTL_HASH_COLUMNS="people.mail,payments.phone")
    source.sql(f"INSERT INTO payments VALUES (3, '{card}', '{phone}', 9)")
    assert list(private.wait().stopped) == ["streams.named"]

    assert not traces(private, card) and not traces(private, phone)
    listed = {table["name"]: table for table in private.json("table", "list")["tables"]}
    assert listed["payments"]["purge"] == {"columns": ["card", "phone"], "done": True}
    assert "old values of card, phone purged at" in private.run("table", "list").stdout
    private.run("verify", "payments", "people")
    private.run("flink", "start", "phones")
    private.wait()
    assert private.rows("FROM streams.phones ORDER BY id") == private.rows("SELECT id, phone FROM payments ORDER BY id")
    assert private.rows("FROM old_payments") == [[1]]
    assert private.json("dlq", "list")["records"] == others
    assert private.pipeline.home.job_states.read().jobs["by_year"].run.id == job
    private.run("flink", "remove", "cards", "phones", "named", "passing", "--yes")
    private.run("dlq", "purge", "--yes")
    source.sql("DROP TABLE payments")
    private.run("up", "--yes", **HIDDEN)


@pytest.mark.slow
def test_table_purge_erases_a_removed_table_and_a_dropped_one(private, source):
    marker = "pUrGe5m3X"
    for name in ("removed", "dropped"):
        source.sql(f"CREATE TABLE {name} (id text PRIMARY KEY); INSERT INTO {name} VALUES ('{marker}')")
    private.wait()
    submit(private, of_removed="SELECT id FROM removed")
    source.sql("DROP TABLE dropped")
    assert "cdcctl table remove public.removed" in private.fails("table", "purge", "removed", "--yes", code=2)
    private.run("table", "remove", "removed")
    assert "--yes" in private.fails("table", "purge", "removed", code=2)
    assert private.json("table", "purge", "dropped", "--dry-run") == {"would_purge": ["public.dropped"]}
    assert {"export public.removed", "export public.dropped"} <= set(traces(private, marker))

    private.run("table", "purge", "removed", "dropped", "--yes")
    assert not traces(private, marker)
    assert not {"removed", "dropped"} & {table["name"] for table in private.json("table", "list")["tables"]}
    assert list(private.wait().stopped) == ["streams.of_removed"]

    private.run("table", "add", "removed")
    assert not private.wait().stopped
    assert private.rows("FROM removed") == private.rows("FROM streams.of_removed") == [[marker]]
    private.run("flink", "remove", "of_removed", "--yes")
