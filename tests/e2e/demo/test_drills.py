import duckdb
import pytest

from cdcctl.clients.kafka import Record
from cdcctl.demo.drills import chaos
from cdcctl.demo.drills.tally import KEYLESS
from cdcctl.progress import Progress
from tests.support.command import eventually
from tests.support.exactness import assert_demo_exact


@pytest.mark.slow
def test_the_four_schema_drills_pass_in_a_row(demo):
    told = []
    for drill in ("add-column", "rename-column", "retype-column", "drop-column"):
        steps = {step["name"]: step["detail"] for step in demo.json("evolve", drill)["steps"]}
        assert "order_revenue_by_category ran on" in steps["jobs"]
        told.append(steps["registry"].splitlines()[1:])
    assert told == [
        ["+ discount  numeric(5,2) as string"],
        ["+ discount_amount  numeric(5,2) as string", "- discount  numeric(5,2) as string"],
        ["~ discount_amount  numeric(5,2) as string -> numeric(10,4) as string"],
        ["- discount_amount  numeric(10,4) as string"],
    ]
    assert_demo_exact(demo)
    assert "no column discount" in demo.fails("evolve", "drop-column", code=2)
    assert "not a Postgres type" in demo.fails("evolve", "add-column", "--type", "int; DROP TABLE orders", code=2)


@pytest.mark.slow
def test_malformed_records_are_set_aside_once(demo):
    copies = demo.table("public", "orders").copies
    demo.run("chaos", "inject-malformed", "--count", "7")
    records = demo.json("dlq", "list")["records"]
    assert len(records) == 7
    assert len({record["cause"] for record in records}) == 5
    assert demo.json("dlq", "show", records[0]["id"])["value_base64"] == "dGhpcyBpcyBub3QgQXZybw=="
    demo.run("chaos", "inject-malformed", "--kind", "bad-json", "--count", "1")
    assert_demo_exact(demo)
    assert demo.table("public", "orders").copies == copies

    assert len(demo.json("dlq", "replay")["unreadable"]) == 8
    demo.fails("dlq", "purge", code=2)
    demo.run("dlq", "purge", "--yes")
    assert demo.json("dlq", "list") == {"records": []}


def test_neither_an_old_record_nor_its_replay_puts_an_old_row_over_a_new_one(demo):
    topic, kafka = "cdc.public.products", demo.pipeline.runtime.kafka
    demo.sql("UPDATE products SET name = 'Old' WHERE product_id = 2")
    demo.wait()
    *_, old = kafka.read(topic)
    demo.sql("UPDATE products SET name = 'New' WHERE product_id = 2")
    demo.wait()
    kafka.send(topic, [Record(old.key(), old.value()), Record(old.key(), old.value() + b"!")])
    eventually(lambda: demo.json("dlq", "list")["records"])
    assert len(demo.json("dlq", "replay")["replayed"]) == 1
    assert demo.json("dlq", "list") == {"records": []}
    assert demo.rows("SELECT name FROM products WHERE product_id = 2") == [["New"]]


@pytest.mark.parametrize("drill", [pytest.param("kill registry", marks=pytest.mark.slow), "drop-slot"])
def test_a_drill_loses_nothing(demo, drill):
    (outcome,) = demo.json("chaos", *drill.split())["drills"]
    assert (outcome["lost"], outcome["doubled"], outcome["torn_reads"]) == (0, 0, 0)
    assert outcome["written"] > 0 and outcome["reads"] > 0
    assert demo.json("schema", "show", "orders")["schema"]["name"] == "Envelope"


@pytest.mark.slow
def test_a_drill_reports_a_removed_row_and_a_repeated_record(demo):
    def strike(pipeline, tally):
        topic = tally.table_schema(KEYLESS).topic
        demo.wait()
        *_, last = pipeline.runtime.kafka.read(topic)
        pipeline.runtime.kafka.send(topic, [Record(last.key(), last.value())])
        pipeline.runtime.stop(["watchdog", "keeper", "loader"])
        with duckdb.connect(demo.home / "warehouse/cdcctl.duckdb") as warehouse:
            warehouse.execute(f"DELETE FROM {KEYLESS} WHERE id = 1")
        pipeline.runtime.start(["watchdog", "keeper", "loader"])
        return lambda: True

    (outcome,) = chaos.run(demo.pipeline, [chaos.Fault("tamper", strike)], 0, Progress())
    assert (outcome.passed, outcome.lost, outcome.doubled) == (False, 1, 1)
    demo.run("verify", "--repair", KEYLESS)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2, 3])
def test_the_suite(demo, seed):
    outcomes = demo.json("chaos", "suite", "--seed", seed)["drills"]
    print({outcome["drill"]: (outcome["seconds_to_recover"], outcome["reads"]) for outcome in outcomes})
    assert len(outcomes) == 18
    assert {(outcome["lost"], outcome["doubled"], outcome["torn_reads"]) for outcome in outcomes} == {(0, 0, 0)}


@pytest.mark.slow
def test_a_failover_loses_and_doubles_nothing_and_costs_no_copy(demo):
    (drill,) = demo.json("chaos", "failover")["drills"]
    print(drill)
    assert (drill["lost"], drill["doubled"], drill["new_copies"]) == (0, 0, 0)
    assert demo.sql("SELECT left(pg_walfile_name(pg_current_wal_lsn()), 8)") > [("00000001",)]
