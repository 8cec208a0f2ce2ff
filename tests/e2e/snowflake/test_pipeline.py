import json
import subprocess
import time

import duckdb
import pytest

from cdcctl.demo.drills.steps import shop_load
from cdcctl.progress import Progress
from cdcctl.runtimes.programs import postgres_bin
from cdcctl.settings import Settings
from tests.support.cases import CASES, schemas_of
from tests.support.command import eventually
from tests.support.exactness import assert_demo_exact, assert_exact
from tests.support.snowflake.account import LARGEST_ROW
from tests.support.snowflake.refusals import Unavailable


def landing(cdcctl, topic):
    return cdcctl.pipeline.warehouse().access.landings.read().all_topics[topic]


def test_a_pipeline_moves_from_duckdb_and_keeps_the_file(moved):
    assert_demo_exact(moved)
    assert moved.rows("SELECT count(*) > 0 FROM REALTIME.ORDER_REVENUE_BY_CATEGORY") == [[True]]
    assert "loader" not in [service["name"] for service in moved.json("status")["services"]]
    orders = next(table for table in moved.json("table", "list")["tables"] if table["name"] == "orders")
    assert orders["warehouse"] == {"schema": "REALTIME", "name": "ORDERS"}
    assert orders["columns"]["order_id"] == "ORDER_ID"
    with duckdb.connect(moved.home / "warehouse/cdcctl.duckdb", read_only=True) as kept:
        assert kept.sql("SELECT count(*) FROM public.customers").fetchall()[0][0] > 0


def test_query_only_reads(moved):
    ((count,),) = moved.sql("SELECT count(*) FROM orders")
    assert moved.json("query", "select count(*) as n from orders") == {"columns": ["N"], "rows": [[count]]}
    assert "only reads" in moved.fails("query", "/* select */ drop view orders", code=1)
    assert "only reads" in moved.fails("query", "select '\\'' ->> drop view orders", code=1)
    assert moved.rows("select '->>' -- ->>") == [["->>"]]


def test_a_policy_is_carried_over_or_its_table_stops(moved, stand_in):
    view, mask = "CDC_PIPELINE.REALTIME.CUSTOMERS", " WITH MASKING POLICY GOV.P.MASK"
    stand_in.view(view).columns["EMAIL"] = mask
    moved.sql("ALTER TABLE customers ADD COLUMN weight int")
    assert "may not apply" in moved.wait().stopped["public.customers"]
    assert "WEIGHT" not in stand_in.view(view).columns
    stand_in.applicable.add("GOV.P.MASK")
    moved.run("table", "resync", "customers")
    assert_demo_exact(moved)
    assert stand_in.view(view).columns["EMAIL"] == mask
    moved.sql("ALTER TABLE customers DROP COLUMN weight")


def test_a_merge_under_load_changes_no_result(moved):
    with shop_load(moved.pipeline, 2):
        moved.wait()
        assert moved.json("snowflake", "compact", "--dry-run")["would_delete"]["ORDERS"]
        deleted = moved.json("snowflake", "compact", "--yes")["deleted"]
    assert deleted["ORDERS"] and deleted["ORDER_REVENUE_BY_CATEGORY"]
    assert_demo_exact(moved)


@pytest.mark.slow
def test_a_blocked_ingest_host_is_reported_and_loses_nothing(moved, stand_in):
    moved.wait()
    stand_in.ingest_is_blocked = True
    moved.sql("UPDATE products SET price = price + 1")
    eventually(lambda: "has not got the latest rows" in moved.run("status", code=None).stdout, 200)
    assert "cannot be reached" in moved.run("snowflake", "check", code=4).stdout
    stand_in.ingest_is_blocked = False
    moved.wait(400)
    assert_demo_exact(moved)
    moved.run("snowflake", "check")


@pytest.mark.slow
def test_a_merge_that_hangs_holds_up_no_view(moved, stand_in):
    def hang(entry):
        if entry.startswith("MERGE"):
            hung.append(entry)
            raise Unavailable

    hung = []
    moved.sql("UPDATE products SET price = price + 1")
    moved.wait()
    stand_in.intercept = hang
    with moved.start("snowflake", "compact", "--yes") as compacting:
        try:
            eventually(lambda: hung)
            moved.sql("UPDATE products SET price = price + 1")
            assert_demo_exact(moved)
        finally:
            stand_in.intercept = lambda _: None
        assert compacting.wait(120) == 0
    assert_demo_exact(moved)


@pytest.mark.slow
def test_the_drills_lose_nothing_and_tear_no_read(moved):
    drills = moved.json("chaos", "suite", "--seed", "1")["drills"]
    assert {(drill["lost"], drill["doubled"], drill["torn_reads"]) for drill in drills} == {(0, 0, 0)}
    assert sum(drill["reads"] for drill in drills) > 100
    moved.sql("DROP SCHEMA chaos CASCADE")


@pytest.mark.slow
def test_a_sink_that_stalls_while_it_runs_is_restarted(moved, stand_in):
    moved.wait()
    stand_in.stalled.add(f"CDC_PIPELINE.REALTIME_RAW.{landing(moved, 'cdc.public.products').raw}")
    moved.sql("UPDATE products SET price = price + 1")
    moved.wait(300)
    assert "has not got the latest rows of PRODUCTS" in moved.run("logs", "keeper", "-n", "200").stdout
    assert_demo_exact(moved)


def test_changes_schema_changes_and_status_wake_no_warehouse(moved, stand_in):
    moved.wait()
    stand_in.awake = False
    moved.sql(
        "ALTER TABLE customers ADD COLUMN tier text DEFAULT 'it''s \\ new'; UPDATE products SET price = price + 1"
    )
    written = time.time()
    eventually(lambda: all(moved.table("public", name).settled_at > written for name in ("customers", "products")))
    moved.run("status")
    assert not stand_in.awake
    assert_demo_exact(moved)
    moved.sql("ALTER TABLE customers DROP COLUMN tier")


@pytest.mark.slow
def test_the_schema_drills_pass(moved):
    for drill in ("add-column", "rename-column", "retype-column", "drop-column"):
        moved.run("evolve", drill)
    assert_demo_exact(moved)


@pytest.mark.slow
def test_keys_rotate_under_load_and_show_nowhere(moved):
    def private_parts():
        # The start of a key holds its public half, and the rest does not.
        return [path.read_text().splitlines()[12][:40] for path in (moved.home / "keys").glob("*.p8")]

    hidden = private_parts()
    with shop_load(moved.pipeline, 2):
        rotation = moved.run("keys", "rotate")
    assert_demo_exact(moved)
    hidden += private_parts()
    assert len(set(hidden)) == 6
    (handed_over,) = (moved.home / "conf/connect/secrets").glob("key-*")
    assert any(part in handed_over.read_text() for part in hidden[3:])

    shown = moved.json("connector", "show", "snowflake-sink")
    paths = [f"/connectors/{shown['name']}{path}" for path in ("", "/config", "/tasks")]
    replies = [moved.pipeline.runtime.connect.request("GET", path).text for path in paths]
    assert all("${file:" in reply for reply in replies)
    logs = [path.read_text() for path in (moved.home / "logs").iterdir()]
    told = "".join([rotation.stdout, rotation.stderr, json.dumps(shown), *replies, *logs])
    assert not any(part in told for part in hidden)


def test_the_connector_is_handed_no_password_but_its_own_key(moved, stand_in):
    assert len(stand_in.telemetry) == 2
    for config in stand_in.telemetry.values():
        assert not [
            password for password in moved.pipeline.home.secrets.read().logins.passwords() if password in str(config)
        ]
        assert config["snowflake.jdbc.map"] == "disablePlatformDetection:true,CLIENT_TELEMETRY_ENABLED:false"


@pytest.mark.slow
def test_a_purge_reaches_snowflake_and_the_file_that_was_left_behind(moved, stand_in):
    ((email,),) = moved.sql("SELECT min(email) FROM customers")
    moved.sql(f"CREATE TABLE former (id int PRIMARY KEY, email text); INSERT INTO former VALUES (1, '{email}')")
    moved.wait()
    moved.sql("DROP TABLE former")
    moved.wait()
    assert len(stand_in.tables_with(email)) >= 2

    moved.run("up", CDCCTL_HASH_COLUMNS="*.email")
    assert not moved.wait().stopped
    assert not stand_in.tables_with(email)
    assert moved.rows("SELECT * FROM former") == [[1]]
    moved.run("verify", "customers")
    with duckdb.connect(moved.home / "warehouse/cdcctl.duckdb", read_only=True) as kept:
        assert "email" not in kept.sql("FROM public.customers").columns

    moved.run("table", "purge", "former", "--yes")
    assert not [name for _, name in stand_in.objects if "FORMER" in name]
    moved.run("up", "--yes", CDCCTL_HASH_COLUMNS="")
    assert_demo_exact(moved)


@pytest.mark.slow
class TestCases:
    @pytest.fixture(scope="class")
    @classmethod
    def cases(cls, moved):
        psql = [postgres_bin(Settings(), Progress(), None) / "psql", "-qX", "-v", "ON_ERROR_STOP=1"]
        psql.append(moved.run("source", "url").stdout.strip())
        for half in (0, 1):
            script = "\nRESET search_path;\n".join(halves[half] for halves in CASES.values())
            subprocess.run(psql, input=script, text=True, check=True, stdout=subprocess.DEVNULL)
            moved.wait(600)
        yield moved
        moved.sql("".join(f"DROP SCHEMA {schema} CASCADE;" for case in CASES for schema in schemas_of(case)))

    @pytest.mark.parametrize("case", [case for case in CASES if case != "no-replica-identity"])
    def test_the_views_equal_the_source(self, cases, case):
        for schema in schemas_of(case):
            assert_exact(cases, schema)

    def test_verify_agrees_after_a_compaction(self, cases):
        assert "--yes" in cases.fails("snowflake", "compact", code=2)
        deleted = cases.json("snowflake", "compact", "--yes")["deleted"]
        assert deleted["CASE_LARGE_TRANSACTION_BULK"] > 45_000 and deleted["CASE_NO_PRIMARY_KEY_DUPLICATES_TICKS"]
        for schema in (s for case in CASES if case != "no-replica-identity" for s in schemas_of(case)):
            assert_exact(cases, schema)
        verdicts = cases.json("verify", "case_*.*", code=4)["tables"]
        assert [v["table"] for v in verdicts if v["state"] != "equal"] == ["case_no_replica_identity.notes"]

    def test_a_column_is_text_only_for_a_value_that_does_not_fit(self, cases):
        tables = cases.json("table", "list")["tables"]
        assert {table["name"]: table["widened"] for table in tables if table["widened"]} == {
            "history": ["d", "ts", "tz"],
            "hours": ["t", "t0"],
            "measures": ["free", "fixed"],
            "amounts": ["v"],
            "ledger": ["wide", "fine"],
            "terms": ["d", "ts", "ts3", "tz"],
        }


@pytest.mark.slow
def test_a_rejected_row_stops_its_table_until_a_resync(moved, stand_in):
    moved.sql("CREATE TABLE notes (id int PRIMARY KEY, body text); INSERT INTO notes VALUES (1, 'short')")
    moved.wait()
    moved.sql(f"INSERT INTO notes VALUES (2, repeat('x', {LARGEST_ROW + 1}))")
    assert "Snowflake rejected 1 of its rows" in moved.wait().stopped["public.notes"]
    assert "ERROR_TABLE" in moved.run("snowflake", "check", code=4).stdout
    moved.sql("DELETE FROM notes WHERE id = 2")
    moved.run("table", "resync", "notes")
    assert not moved.wait().stopped
    assert_exact(moved, "public", "notes")

    # One that is too small to be looked for at once.
    raw = landing(moved, "cdc.public.notes").raw
    stand_in.objects["OBJECT", f"CDC_PIPELINE.REALTIME_RAW.{raw}"]["errors"] += 1
    moved.sql("INSERT INTO notes VALUES (3, 'short')")
    assert "rejected 1" in moved.wait().stopped["public.notes"]
    moved.sql("DROP TABLE notes")


@pytest.mark.slow
def test_a_topic_that_is_made_anew_lands_in_a_new_raw_table(moved):
    topics = ["cdc.public.customers", "order_revenue_by_category", "cdc-warehouse-watermarks"]
    before = [landing(moved, topic).raw for topic in topics]
    moved.pipeline.runtime.kafka.delete_topics(topics)
    with shop_load(moved.pipeline, 3):
        time.sleep(2)
    assert_demo_exact(moved)
    for topic, raw in zip(topics, before, strict=True):
        assert landing(moved, topic).raw != raw and raw not in landing(moved, topic).tables


@pytest.mark.slow
def test_a_dropped_raw_table_is_filled_again_after_a_restart(moved):
    moved.sql("UPDATE products SET price = price + 1")
    moved.wait()
    moved.run("down")
    assert moved.json("snowflake", "compact", "--yes")["deleted"]["PRODUCTS"]
    access = moved.pipeline.warehouse().access
    with access.log_in("owner") as session:
        session.run(f"DROP TABLE IF EXISTS {access.objects.raw(landing(moved, 'cdc.public.orders').raw)}")
    moved.run("up")
    assert_demo_exact(moved)


@pytest.mark.slow
def test_the_pipeline_moves_back_to_duckdb(moved):
    moved.run("up", "--warehouse", "duckdb")
    assert_demo_exact(moved)
    assert [connector["name"] for connector in moved.json("connector", "list")["connectors"]] == ["postgres-source"]
    moved.run("up", "--warehouse", "snowflake")
    assert_demo_exact(moved)
