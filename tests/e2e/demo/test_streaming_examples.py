import json

import jsonschema
import psycopg
import pytest

from tests.support.command import ROOT, eventually

pytestmark = pytest.mark.slow
EXAMPLES = ["shipments_upsert", "shipments_debezium", "shipments_jdbc", "shipments_flat"]
COLUMNS = ["shipment_id", "order_id", "origin", "destination", "is_arrived"]
SHIPMENTS = f"SELECT {', '.join(COLUMNS)} FROM shipments ORDER BY 1"
CONTRACT = json.loads((ROOT / "sql/examples/shipments_flat.schema.json").read_text())


@pytest.fixture(scope="module")
def shop(demo):
    try:
        demo.run("flink", "example", *EXAMPLES)
        yield demo
    finally:
        if made := [name for name in EXAMPLES if name in demo.pipeline.home.config.read().jobs]:
            demo.run("flink", "remove", "--yes", *made)
        demo.sql("DROP TABLE IF EXISTS shipments")
        demo.sql("DROP DATABASE IF EXISTS shipping WITH (FORCE)")
        demo.wait()


def messages(shop, topic):
    found = shop.pipeline.runtime.kafka.read(topic)
    return [(message.key(), message.value() and json.loads(message.value())) for message in found]


def rows(objects):
    return sorted(tuple(fields[column] for column in COLUMNS) for fields in objects)


def upserted(shop, topic):
    return rows(filter(None, dict(messages(shop, topic)).values()))


def replayed(shop, topic):
    table = []
    for _, change in messages(shop, topic):
        if change["op"] == "c":
            table += rows([change["after"]])
        else:
            table.remove(*rows([change["before"]]))
    return sorted(table)


def copies(shop):
    with psycopg.connect(**shop.pipeline.home.source_parameters | {"dbname": "shipping"}) as target:
        in_target = target.execute(SHIPMENTS).fetchall()
    return [upserted(shop, "shipments"), replayed(shop, "shipments-cdc"), in_target, upserted(shop, "shipments-flat")]


def job_slots(shop):
    every = {name for (name,) in shop.sql("SELECT slot_name FROM pg_replication_slots")}
    return every - {shop.pipeline.home.slot}


@pytest.mark.parametrize(
    "change",
    [
        "INSERT INTO shipments (order_id, origin, destination) SELECT max(order_id), 'O''Hare', '東京' FROM orders",
        "UPDATE shipments SET is_arrived = true WHERE shipment_id IN (1, 4)",
        "DELETE FROM shipments WHERE shipment_id = 2",
    ],
)
def test_all_four_follow(shop, change):
    shop.sql(change)
    eventually(lambda: copies(shop) == [shop.sql(SHIPMENTS)] * 4)


def test_the_metadata_columns_and_tail(shop):
    shop.sql("UPDATE shipments SET origin = 'Bergen' WHERE shipment_id = 3")
    eventually(lambda: copies(shop) == [shop.sql(SHIPMENTS)] * 4)
    for name, operation in (("shipments", "upsert"), ("shipments_debezium", "insert")):
        printed = shop.run("tail", name, "--from-beginning", "--no-follow", "--json").stdout
        last = json.loads(printed.splitlines()[-1])
        assert (last["op"], last["after"]["origin"], last["after"]["db_name"]) == (operation, "Bergen", "ecommerce")
        assert last["after"]["operation_ts"] > "2020"


def test_flat_messages_keep_their_contract_and_the_others_do_not(shop):
    flat = [(key, value) for key, value in messages(shop, "shipments-flat") if value]
    for key, value in flat:
        jsonschema.validate(value, CONTRACT)
        assert key == str(value["shipment_id"]).encode()
    ordered = next(value for _, value in flat if value["ordered_on"])
    assert isinstance(ordered["total_amount"], int | float)
    nested, with_metadata = (messages(shop, topic)[0][1] for topic in ("shipments-cdc", "shipments"))
    for other in (nested, ordered | with_metadata, ordered | {"total_amount": "79.99"}):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(other, CONTRACT)


def test_plain_json_is_refused_with_the_two_ways_out(shop):
    script = shop.run("flink", "example", "shipments_debezium", "--print").stdout
    (shop.folder / "plain.sql").write_text(
        script.replace("'debezium-json'", "'json'").replace("-cdc',\n    'prop", "-x',\n    'prop")
    )
    message = shop.fails("flink", "submit", "plain.sql", code=2)
    assert all(part in message for part in ("plain.sql, line", "upsert-kafka", "debezium-json")), message
    assert "plain" not in shop.pipeline.home.config.read().jobs


def test_the_password_is_in_no_log_and_on_no_page(shop):
    flink, password = shop.pipeline.runtime.flink, shop.pipeline.home.source_parameters["password"]
    parts = ["", "/config", "/plan", "/exceptions", "/checkpoints/config", "/jobmanager/config"]
    pages = [flink.request("GET", f"/jobs/{job.id}{part}").text for job in flink.active_jobs() for part in parts]
    files = [*shop.home.glob("logs/*"), shop.home / "pipeline.json", shop.home / "jobs.json"]
    texts = [*pages, *(path.read_text(errors="replace") for path in files)]
    texts.append(shop.run("flink", "explain", "shipments_jdbc").stdout)
    assert "source_shipments" in "".join(pages)
    assert not [text for text in texts if password in text]


@pytest.mark.slow
def test_a_stopped_example_resumes_and_one_that_lost_its_slot_is_rebuilt(shop):
    shop.run("flink", "stop", "shipments_upsert", "shipments_debezium")
    (lost,) = (slot for slot in job_slots(shop) if slot.endswith("shipments_debezium"))
    kept = job_slots(shop) - {lost}
    eventually(lambda: shop.sql(f"SELECT NOT active FROM pg_replication_slots WHERE slot_name = '{lost}'")[0][0])
    shop.sql(f"SELECT pg_drop_replication_slot('{lost}')")
    shop.sql("DELETE FROM shipments WHERE shipment_id = 1")
    shop.run("flink", "start", "shipments_upsert", "shipments_debezium")
    eventually(lambda: copies(shop) == [shop.sql(SHIPMENTS)] * 4)
    assert kept < job_slots(shop)


def test_status_shows_each_slot_and_remove_drops_it(shop):
    def shown():
        return {slot["name"] for job in shop.json("status", code=None)["jobs"] for slot in job["slots"]}

    eventually(lambda: len(job_slots(shop)) == 3 and shown() == job_slots(shop))
    shop.run("flink", "remove", "--yes", *EXAMPLES)
    assert not job_slots(shop)
    assert not {"shipments", "shipments-cdc", "shipments-flat"} & shop.pipeline.runtime.kafka.topic_names()
