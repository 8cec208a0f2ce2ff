"""A job's life: mistakes, changes to its file and to its tables, stopping and removal."""

import pytest

from cdcctl.clients.kafka import Record
from cdcctl.lifecycle.demo_database import JOB
from cdcctl.runtimes.services import FLINK
from tests.support import streaming
from tests.support.command import ROOT, eventually
from tests.support.exactness import assert_demo_exact
from tests.support.streaming import assert_equal_to_postgres, submit

pytestmark = pytest.mark.slow

SINK = "CREATE TABLE t (a INT) WITH ('connector'='kafka', 'properties.bootstrap.servers'='${kafka}', 'format'='json',"


@pytest.fixture
def lab(demo):
    before = set(demo.pipeline.home.config.read().jobs)
    demo.sql(
        "CREATE SCHEMA lab; CREATE TABLE lab.items (id int PRIMARY KEY, colour text, weight int, note text);"
        "INSERT INTO lab.items SELECT n, 'c' || n % 3, n FROM generate_series(1, 20) AS n"
    )
    yield demo
    if made := set(demo.pipeline.home.config.read().jobs) - before:
        demo.run("flink", "remove", "--yes", *made)
    demo.sql("DROP SCHEMA lab CASCADE; DROP SCHEMA IF EXISTS lab_two CASCADE")
    demo.wait()


def state(lab, name):
    return next(job for job in lab.json("flink", "list")["jobs"] if job["name"] == name)


def test_the_shell_knows_the_tables(demo):
    (demo.folder / "look.sql").write_text("DESCRIBE public.orders;\nDESCRIBE products;")
    printed = demo.run("flink", "shell", "--file", "look.sql").stdout
    assert all(part in printed for part in ("total_amount", "DECIMAL(10, 2)", "category")), printed


def test_a_job_through_changes_of_its_file_and_of_its_table(lab):
    # Someone else's topic has the job's name, and the query has a table's name as an alias.
    kafka = lab.pipeline.runtime.kafka
    kafka.ensure_topics({"weights": {}})
    kafka.send("weights", [Record(b"key", b"theirs")])
    query = {"weights": "SELECT colour, sum(weight) AS orders FROM items WHERE colour <> ';' GROUP BY colour"}
    assert submit(lab, query)["weights"]["built"]
    assert not submit(lab, {"weights": f"-- Now with a note.\n{query['weights']};\n"})["weights"]["built"]

    runs = streaming.runs(lab)
    lab.run("flink", "stop", "weights")
    lab.sql("ALTER TABLE lab.items DROP note, ADD size int; DELETE FROM lab.items WHERE id < 5")
    lab.sql("CREATE SCHEMA lab_two; CREATE TABLE lab_two.items (id int PRIMARY KEY)")
    lab.wait()
    lab.run("flink", "start", "weights")
    assert_equal_to_postgres(lab, {"weights": query["weights"].replace("items", "lab.items")})
    assert streaming.runs(lab) == runs

    topic = lab.table("lab", "items").topic
    kafka.trim(kafka.ends([topic]))
    changed = {"weights": "SELECT colour, sum(weight) AS total FROM lab.items WHERE id % 3 > 0 GROUP BY colour"}
    assert submit(lab, changed)["weights"]["built"]
    assert_equal_to_postgres(lab, changed)

    lab.sql("ALTER TABLE lab.items RENAME weight TO grams")
    assert 'column "weight" does not exist' in lab.wait().stopped["streams.weights"]
    lab.sql("ALTER TABLE lab.items RENAME grams TO weight; UPDATE lab.items SET weight = 7 WHERE id = 10")
    assert_equal_to_postgres(lab, changed)

    (own_topic,) = state(lab, "weights")["topics"]
    lab.run("flink", "remove", "weights", code=2)
    lab.run("flink", "remove", "weights", "--yes")
    assert own_topic not in kafka.topic_names()
    assert not lab.rows("FROM information_schema.tables WHERE table_name = 'weights'")
    assert [message.value() for message in kafka.read("weights")] == [b"theirs"]
    kafka.delete_topics(["weights"])


def test_in_flinks_sql_every_type_arrives_exactly_in_a_key_and_beside_one(lab):
    lab.sql(r"""
        CREATE TABLE lab.typed (
            id int PRIMARY KEY, flag bool, small int2, big int8, single float4, wide float8, exact numeric(38, 10),
            words text, bytes bytea, born date, seen timestamp, zoned timestamptz, token uuid);
        INSERT INTO lab.typed (id) VALUES (1);
        INSERT INTO lab.typed VALUES
            (2, true, -32768, 9223372036854775807, 0.1, 0.30000000000000004, 1234567890123456789012345678.0000000001,
             E'"é😀\\\n', '\x00ff', '0001-01-01', '1969-12-31 23:59:59.999999', '2024-03-31 02:30:00.000001+02',
             gen_random_uuid()),
            (3, false, 0, 0, 'NaN', '-Infinity', 100, '', '', '9999-12-31', '2024-01-01', '1500-01-01 0:0+0', NULL)""")
    columns = "flag, small, big, wide, exact, words, bytes, born, seen, zoned, token"
    quoted = ", ".join(f"`{name}`" for name in columns.split(", "))
    submit(lab, {"beside": "SELECT * FROM `typed`", "within": f"SELECT DISTINCT {quoted} FROM typed"})
    for change, count in (("UPDATE lab.typed SET big = big - 1", 3), ("DELETE FROM lab.typed WHERE id > 1", 1)):
        lab.sql(change)
        verdicts = lab.json("verify", "beside", "within", code=None)["tables"]
        assert [(verdict["state"], verdict["rows"]) for verdict in verdicts] == [("equal", count)] * 2, verdicts


def test_in_flinks_sql_floats_that_come_and_go_leave_no_trace_and_a_compared_nan_stops_its_job(lab):
    lab.sql(
        "ALTER TABLE lab.items ADD ratio float8, ADD single float4; UPDATE lab.items SET ratio = id / 4.0, single = id"
    )
    queries = {
        "totals": """SELECT colour, sum(ratio) AS total, avg(single) AS mean, sum(weight) AS weight,
                            sum(DISTINCT ratio) FILTER (WHERE id > 3) AS later FROM items GROUP BY colour""",
        # Of 0 and -0, Postgres's min is the one that it reads last. Adding 0 gives 0 for either.
        "spread": "SELECT stddev(ratio) AS spread, var_pop(ratio) AS varied, min(ratio) + 0 AS least_ratio FROM items",
        "ratios": "SELECT ratio, count(*) AS n FROM items GROUP BY ratio",
        "tops": "SELECT id, ratio FROM items ORDER BY ratio DESC, id LIMIT 3",
        "carried": "SELECT i.id, i.ratio AS share FROM items AS i WHERE weight > 0",
    }
    submit(lab, {name: query.replace("items", "`items`") for name, query in queries.items()})
    for value in ("1e30", "'Infinity'", "'-Infinity'"):
        lab.sql(f"UPDATE lab.items SET ratio = {value} WHERE id = 5")
    lab.run("verify", "totals", "ratios", "tops")
    lab.sql("UPDATE lab.items SET ratio = 0 WHERE id = 5; UPDATE lab.items SET ratio = '-0' WHERE id = 6")
    assert_equal_to_postgres(lab, {name: query.replace("items", "lab.items") for name, query in queries.items()})
    lab.run("verify", "totals", "ratios", "tops", "carried")

    lab.sql("UPDATE lab.items SET ratio = 'NaN' WHERE id = 5")
    stopped = lab.wait().stopped
    assert set(stopped) == {f"streams.{name}" for name in queries if name != "carried"}
    assert all("column ratio" in reason and "NaN" in reason for reason in stopped.values())
    lab.sql("DELETE FROM lab.items WHERE id = 5")
    lab.run("verify", "carried")
    lab.run("table", "resync", "lab.items", "--yes")
    lab.run("verify", "totals", "ratios", "tops")


def test_flink_runs_only_while_it_is_needed(demo):
    def flink_pids():
        return [demo.pid(service) for service in FLINK if demo.pid(service)]

    demo.run("flink", "remove", JOB, "--yes")
    try:
        assert not flink_pids()
    finally:
        demo.run("flink", "submit", ROOT / f"sql/jobs/{JOB}.sql")
    assert len(flink_pids()) == 3
    assert_demo_exact(demo)


def test_a_script_takes_variables_and_runs_once_if_it_ends(lab):
    script = f"{SINK} 'topic' = '${{env.TOPIC}}');\nSET 'pipeline.name' = 'mine';\nINSERT INTO t VALUES (1);"
    (lab.folder / "once.sql").write_text(script)
    assert "TOPIC is not set" in lab.fails("flink", "submit", "once.sql", code=2)
    assert submit(lab, {"once": script}, TOPIC="just-once")["once"]["reason"] == "It has finished."
    lab.wait()
    assert [message.value() for message in lab.pipeline.runtime.kafka.read("just-once")] == [b'{"a":1}']


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("-- a note\r\n\r\nSELECT order_id,\r\n  nope FROM orders;", 'bad.sql, line 4: column "nope" does not exist'),
        ("SELECT `order_id`,\n  nope FROM orders;", "Column 'nope' not found"),
        ("SELECT `status` FROM orders", "-- key: order_id"),
        ("SELECT 1 AS a\nFROM orders\nWHERE WHERE", "bad.sql, line 3: "),
        ("SELECT status FROM orders", "-- key: order_id"),
        ("SELECT order_id,\nsum(quantity) OVER (ORDER BY order_id) AS n FROM orders", "line 2: a job cannot use"),
        (f"\n{SINK} 'topic' = 't', 'odd' = '1');\n\nINSERT INTO t VALUES (1)", "bad.sql, line 2: Unsupported options"),
        (f"{SINK}\n'topic' = 'cdc.public.orders');\nINSERT INTO t VALUES (1)", "bad.sql, line 2: the topic cdc.public"),
    ],
)
def test_a_mistake_is_placed_and_leaves_nothing(demo, text, told):
    jobs, topics = demo.pipeline.home.config.read().jobs, demo.pipeline.runtime.kafka.topic_names()
    (demo.folder / "bad.sql").write_bytes(text.encode("utf-8-sig"))
    message = demo.fails("flink", "submit", "bad.sql", code=2)
    assert told in message and "org.apache" not in message, message
    assert (demo.pipeline.home.config.read().jobs, demo.pipeline.runtime.kafka.topic_names()) == (jobs, topics)


def test_a_job_that_fails_as_it_starts_is_taken_back_and_its_secret_is_not_shown(lab):
    (lab.folder / "refused.sql").write_text("""
        CREATE TABLE target (id INT, PRIMARY KEY (id) NOT ENFORCED) WITH (
            'connector' = 'jdbc', 'url' = 'jdbc:postgresql://${source.host}:${source.port}/postgres',
            'table-name' = 't', 'username' = 'postgres', 'password' = '${secret.WRONG}');
        INSERT INTO target SELECT id FROM items""")
    message = lab.fails("flink", "submit", "refused.sql", code=1, WRONG="it's-not-this")
    assert "password authentication failed" in message
    assert "refused" not in lab.pipeline.home.config.read().jobs
    files = [*lab.home.glob("logs/*"), *lab.home.glob("*.json")]
    assert not [path for path in files if "s-not-this" in path.read_text(errors="replace") + message]


def test_a_value_that_flink_cannot_hold_fails_the_job_and_names_the_column(lab):
    lab.sql("ALTER TABLE lab.items ADD due date")
    submit(lab, {"dues": "SELECT id, `due` FROM items"})
    lab.sql("UPDATE lab.items SET due = 'infinity' WHERE id = 1")
    eventually(lambda: state(lab, "dues")["state"] == "failed")
    assert "column due" in state(lab, "dues")["reason"]


def test_a_default_that_postgres_has_forgotten_is_not_taken_for_null(lab):
    for statement in ("SELECT 1", "ALTER TABLE lab.items ADD size int DEFAULT 5", "VACUUM FULL lab.items"):
        lab.sql(statement)
        lab.wait()
    query = {"sizes": "SELECT id, size FROM lab.items"}
    if lab.run("flink", "submit", *streaming.save(lab, query), code=None).returncode or lab.wait().stopped:
        lab.run("table", "resync", "lab.items", "--yes")
        submit(lab, query)
    assert_equal_to_postgres(lab, query)
