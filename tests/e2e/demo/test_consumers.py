"""Users' own Debezium consumers, with the settings that docs/consumers.md gives."""

import psycopg
import pytest

from tests.support import jdbc_sink
from tests.support.command import eventually

TABLE = """
    CREATE TABLE parcels (id int PRIMARY KEY, label text, weight numeric(6, 2), sent timestamptz, ref uuid);
    ALTER TABLE parcels REPLICA IDENTITY FULL;
    INSERT INTO parcels SELECT n, 'parcel ' || n, n / 4.0, now(), gen_random_uuid() FROM generate_series(1, 5) n"""
CHANGES = """
    UPDATE parcels SET label = NULL WHERE id = 1; UPDATE parcels SET id = 9 WHERE id = 2;
    DELETE FROM parcels WHERE id = 3; INSERT INTO parcels VALUES (6, 'new', 1.5)"""
ADDED_COLUMN = """
    ALTER TABLE parcels ADD zone int; INSERT INTO parcels (id, zone) VALUES (7, 70); DELETE FROM parcels WHERE id = 4"""
WITHOUT_TOMBSTONES = {
    "transforms": "drop",
    "transforms.drop.type": "org.apache.kafka.connect.transforms.Filter",
    "transforms.drop.predicate": "tombstone",
    "predicates": "tombstone",
    "predicates.tombstone.type": "org.apache.kafka.connect.transforms.predicates.RecordIsTombstone",
}
TOTALS = """
    CREATE TABLE parcel_changes (id INT, label STRING, weight STRING, zone INT {key}) WITH (
        'connector' = 'kafka', 'topic' = '{topic}', 'properties.bootstrap.servers' = '${{kafka}}',
        'scan.startup.mode' = 'earliest-offset',
        'format' = 'debezium-avro-confluent', 'debezium-avro-confluent.url' = '${{registry}}');
    CREATE TABLE totals (id INT, n BIGINT, labels BIGINT, zones INT, PRIMARY KEY (id) NOT ENFORCED) WITH (
        'connector' = 'upsert-kafka', 'topic' = 'parcel-totals', 'properties.bootstrap.servers' = '${{kafka}}',
        'key.format' = 'json', 'value.format' = 'json');
    INSERT INTO totals SELECT 1, count(*), count(label), sum(zone) FROM parcel_changes"""


@pytest.fixture
def parcels(demo, request):
    """Runs SQL on a table in a schema of the test's own, so that its topic starts with a first copy."""
    schema = request.node.originalname[5:25]

    def run(script):
        demo.sql(f"SET search_path = {schema}; {script}")
        demo.wait()

    run(f"CREATE SCHEMA {schema}; {TABLE}")
    run.table, run.topic = f"{schema}.parcels", demo.table(schema, "parcels").topic
    yield run
    run(f"DROP SCHEMA {schema} CASCADE")


def test_debeziums_jdbc_sink(demo, parcels, tmp_path):
    login = demo.pipeline.home.source_parameters
    demo.sql("CREATE DATABASE target")
    url = f"jdbc:postgresql://127.0.0.1:{login['port']}/target"
    stock = {
        "connector.class": "io.debezium.connector.jdbc.JdbcSinkConnector",
        "connection.url": url,
        "connection.username": login["user"],
        "connection.password": login["password"],
        "topics": parcels.topic,
        "insert.mode": "upsert",
        "primary.key.mode": "record_key",
        "delete.enabled": "true",
        "schema.evolution": "basic",
    }
    sinks = {
        "made": stock,
        "typed": stock | {"connection.url": f"{url}?stringtype=unspecified", "truncate.enabled": "true"},
    }

    def arrives(columns, *names, of=parcels.table):
        def there(name):
            assert not (status := worker.statuses()[name]).failed, status.cause
            try:
                return target.execute(f"SELECT {columns} FROM {name} ORDER BY id").fetchall() == expected
            except (psycopg.errors.UndefinedTable, psycopg.errors.UndefinedColumn):
                return False

        expected = demo.sql(f"SELECT {columns} FROM {of} ORDER BY id")
        eventually(lambda: all(map(there, names)))

    with (
        jdbc_sink.worker(demo, tmp_path) as worker,
        psycopg.connect(**login | {"dbname": "target"}, autocommit=True) as target,
    ):
        target.execute(
            "CREATE TABLE typed (id int PRIMARY KEY, label text, weight numeric, sent timestamptz, ref uuid)"
        )
        for name, config in sinks.items():
            worker.apply(name, config | {"collection.name.format": name})
        values = "id, label, weight::numeric, sent::timestamptz, ref::uuid"
        arrives(values, *sinks)
        parcels(CHANGES)
        arrives(values, *sinks)
        parcels(ADDED_COLUMN)
        arrives(f"{values}, zone", *sinks)

        parcels("TRUNCATE parcels; INSERT INTO parcels (id) VALUES (1), (2)")
        arrives("id", "typed")
        target.execute("INSERT INTO typed VALUES (99)")
        demo.run("table", "resync", parcels.table)
        arrives("id", "typed")

        parcels("CREATE TABLE empty (id int PRIMARY KEY)")
        parcels("INSERT INTO empty VALUES (1)")
        topic = parcels.topic.replace("parcels", "empty")
        worker.apply("empty", stock | WITHOUT_TOMBSTONES | {"topics": topic, "collection.name.format": "empty"})
        arrives("id", "empty", of=parcels.table.replace("parcels", "empty"))
    demo.sql("DROP DATABASE target WITH (FORCE)")


def totals(demo):
    values = [message.value() for message in demo.pipeline.runtime.kafka.read("parcel-totals")]
    return values and values[-1]


def submit(demo, parcels, settings="", key=""):
    (demo.folder / "parcel_totals.sql").write_text(settings + TOTALS.format(topic=parcels.topic, key=key))
    demo.run("flink", "submit", "parcel_totals.sql")


@pytest.fixture
def flink_job(demo):
    yield
    demo.run("flink", "remove", "--yes", "parcel_totals")


@pytest.mark.usefixtures("flink_job")
def test_flinks_debezium_format(demo, parcels):
    submit(demo, parcels)
    eventually(lambda: totals(demo) == b'{"id":1,"n":5,"labels":5,"zones":null}')
    parcels(CHANGES)
    parcels(ADDED_COLUMN)
    eventually(lambda: totals(demo) == b'{"id":1,"n":5,"labels":3,"zones":70}')


@pytest.mark.usefixtures("flink_job")
@pytest.mark.slow
def test_without_truncate_events_flink_gets_past_a_new_copy_and_a_truncate(demo, parcels):
    demo.run("up", CDCCTL_TRUNCATE_EVENTS="false")
    try:
        submit(
            demo, parcels, "SET 'table.exec.source.cdc-events-duplicate' = 'true';", ", PRIMARY KEY (id) NOT ENFORCED"
        )
        demo.run("table", "resync", parcels.table)
        parcels(ADDED_COLUMN)
        eventually(lambda: totals(demo) == b'{"id":1,"n":5,"labels":4,"zones":70}')
        parcels("TRUNCATE parcels; INSERT INTO parcels (id, zone) VALUES (8, 1)")
        assert demo.rows(f"SELECT id FROM {parcels.table}") == [[8]]
        # As under stock Debezium, the consumer keeps the truncated rows.
        eventually(lambda: totals(demo) == b'{"id":1,"n":6,"labels":4,"zones":71}')
    finally:
        demo.run("up", CDCCTL_TRUNCATE_EVENTS="")
