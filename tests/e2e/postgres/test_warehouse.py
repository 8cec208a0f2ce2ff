"""One file, so that pytest runs all of it on one version before it starts the next."""

import os
import signal
from contextlib import contextmanager
from pathlib import Path

import duckdb
import psycopg
import pytest

from cdcctl.demo.drills.steps import shop_load
from tests.support import dbt, monitoring
from tests.support.command import eventually
from tests.support.exactness import assert_demo_exact, assert_exact
from tests.support.traces import traces
from tests.warehouses.suite import WarehouseSuite


class TestPostgres(WarehouseSuite):
    kind = "postgres"


def test_each_login_may_do_what_its_name_says(shop, log_in):
    with log_in("--builder") as builder, log_in() as reader:
        builder.execute("CREATE SCHEMA marts; CREATE VIEW marts.sales AS SELECT count(*) FROM orders")
        assert reader.execute("TABLE marts.sales").fetchall() == shop.sql("SELECT count(*) FROM orders")
        reader.execute("SET default_transaction_read_only = off")
        for connection, statement in (
            (reader, "CREATE SCHEMA mine"),
            (reader, "CREATE TABLE public.mine ()"),
            (reader, "DELETE FROM orders"),
            (builder, "DELETE FROM orders"),
            (builder, "DELETE FROM _cdc.positions"),
        ):
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                connection.execute(statement)
        builder.execute("DROP SCHEMA marts CASCADE")
    assert "To add it" in shop.fails("query", "--warehouse", "duckdb", "SELECT 1", code=2)


def test_a_view_and_a_long_query_hold_up_only_their_table(shop, log_in):
    shop.sql("CREATE TABLE gifts (id int PRIMARY KEY, note text); INSERT INTO gifts VALUES (1, 'a')")
    shop.wait()
    with log_in("--builder") as analyst:
        analyst.execute("CREATE SCHEMA mine; CREATE VIEW mine.notes AS SELECT note FROM gifts")
        with analyst.transaction():
            analyst.execute("TABLE mine.notes")
            shop.sql("ALTER TABLE gifts ADD size int; UPDATE gifts SET size = 2")
            eventually(lambda: "holds a lock" in (shop.table("public", "gifts").reason or ""))
            shop.sql("UPDATE products SET price = price + 1")
            shop.run("wait", "--table", "products", "--timeout", "30")
            assert_exact(shop, "public", "products")
            assert shop.rows("SELECT state FROM _cdc.tables WHERE table_name = 'gifts'") == [["behind"]]
        shop.wait()
        assert_exact(shop, "public", "gifts")

        shop.sql("ALTER TABLE gifts DROP note; INSERT INTO gifts VALUES (2, 3)")
        assert "the view mine.notes" in shop.wait().stopped["public.gifts"]
        assert "the view mine.notes" in shop.run("status", code=4).stdout
        assert [v["table"] for v in shop.json("verify", code=4)["tables"] if v["state"] == "stopped"] == [
            "public.gifts"
        ]
        analyst.execute("DROP SCHEMA mine CASCADE")
    eventually(lambda: not shop.wait().stopped)
    assert_exact(shop, "public", "gifts")
    assert shop.table("public", "gifts").copies == 1
    shop.sql("DROP TABLE gifts")


def test_verify_mends_a_row_and_an_export_has_the_tables(shop, log_in):
    with log_in("--admin") as admin:
        admin.execute("UPDATE products SET name = 'tampered' WHERE product_id = 1")
    assert [v["state"] for v in shop.json("verify", "products", "--repair")["tables"]] == ["repaired"]
    shop.run("export", "copy.duckdb", "--yes")
    sql = "SELECT product_id, name, price FROM public.products ORDER BY 1"
    with duckdb.connect(shop.folder / "copy.duckdb", read_only=True) as exported:
        assert exported.execute(sql).fetchall() == shop.sql(sql)
        assert exported.execute("SELECT state FROM _cdc.tables WHERE table_name = 'orders'").fetchall() == [("live",)]


@contextmanager
def beside_duckdb(shop):
    shop.run("up", "--warehouse", "postgres", "--warehouse", "duckdb")
    try:
        shop.wait()
        yield
    finally:
        assert "remove the warehouse duckdb" in shop.run("up", "--warehouse", "postgres").stderr
        assert "loader" not in [service["name"] for service in shop.json("status", code=None)["services"]]
        assert not shop.pipeline.home.runs("loader")


def copies(shop):
    return {name: shop.table("public", name).copies for name in ("customers", "orders", "products")}


def test_a_second_warehouse_is_filled_from_the_topics_and_its_trouble_is_its_own(shop):
    before = copies(shop)
    with beside_duckdb(shop):
        assert_demo_exact(shop)
        assert copies(shop) == before
        assert {verdict["warehouse"] for verdict in shop.json("verify")["tables"]} == {"postgres", "duckdb"}
        os.kill(pid := shop.pid("loader"), signal.SIGSTOP)
        shop.sql("UPDATE orders SET status = 'completed', total_amount = total_amount + 1 WHERE order_id < 9")
        shop.run("wait", "--warehouse", "postgres", "--timeout", "30")
        assert "in DuckDB" in shop.fails("wait", "--timeout", "3", code=4)
        states = {each["kind"]: each["state"] for each in shop.json("status", code=4)["warehouses"]}
        assert states == {"postgres": "running", "duckdb": "failing"}
        if shop.pid("loader") == pid:
            os.kill(pid, signal.SIGCONT)
        assert_demo_exact(shop)
        assert {monitoring.scrape(shop)[f"cdcctl_warehouse_up{{{kind}}}"] for kind in states} == {1}


@pytest.mark.slow
def test_a_warehouse_that_the_topics_no_longer_reach_is_filled_by_a_copy(shop):
    kafka, topic = shop.pipeline.runtime.kafka, "cdc.public.products"
    shop.sql("UPDATE products SET price = price + 1")
    shop.wait()
    kafka.trim(kafka.ends([topic]))
    before = copies(shop)
    shop.run("up", CDCCTL_HEAL_MAX_GB="0")
    with shop_load(shop.pipeline, 1), beside_duckdb(shop):
        assert not shop.wait().stopped
        assert shop.json("verify")["equal"]
    shop.run("up", CDCCTL_HEAL_MAX_GB="")
    assert copies(shop) == before | {"products": before["products"] + 1}


@pytest.mark.slow
def test_a_purged_value_is_in_no_file_of_the_server(shop, log_in):
    secret = "card-4111-secret"
    shop.sql(f"CREATE TABLE payers (id int PRIMARY KEY, card text); INSERT INTO payers VALUES (1, '{secret}')")
    shop.run("up", CDCCTL_HISTORY="payers")
    shop.wait()
    with log_in("--admin") as admin:
        admin.execute("ANALYZE")
        data = Path(admin.execute("SHOW data_directory").fetchone()[0])

    def files():
        return [path for path in data.rglob("*") if path.is_file() and secret.encode() in path.read_bytes()]

    assert files()
    shop.run("up", CDCCTL_EXCLUDE_COLUMNS="payers.card")
    shop.wait()
    assert not files() and not traces(shop, secret)
    assert shop.rows("SELECT id, _cdc_deleted FROM _cdc_history_public.payers") == [[1, False]]
    shop.sql("DROP TABLE payers")
    shop.wait()
    shop.run("table", "purge", "payers", "--yes")


@pytest.mark.slow
def test_dbt_builds_on_the_tables_while_changes_flow(shop, log_in, tmp_path):
    project = dbt.Project(tmp_path, shop.json("warehouse", "url", "postgres", "--builder")["url"])
    with shop_load(shop.pipeline, 1):
        assert {result["status"] for result in project.run("source", "freshness")} == {"pass"}
        assert {result["status"] for result in project.run("build")} == {"success", "pass"}
        shop.run("table", "resync", "orders")
        shop.wait()
        assert {result["status"] for result in project.run("build")} == {"success", "pass"}
    shop.wait()
    with log_in() as reader, log_in("--builder") as builder:
        sold = "SELECT count(*) FROM orders WHERE status = 'completed'"
        assert reader.execute("SELECT count(*) FROM analytics.sales").fetchall() == shop.sql(sold)
        builder.execute("DROP SCHEMA analytics CASCADE")


@pytest.mark.slow
def test_the_drills_pass_with_two_warehouses(shop):
    with beside_duckdb(shop):
        outcomes = shop.json("chaos", "suite", "--seed", 2)["drills"]
        outcomes += shop.json("chaos", "fill", "duckdb")["drills"]
    print({outcome["drill"]: (outcome["seconds_to_recover"], outcome["reads"]) for outcome in outcomes})
    assert {"kill postgres-warehouse", "kill postgres-loader", "fill postgres"} <= {o["drill"] for o in outcomes}
    assert {(outcome["lost"], outcome["doubled"], outcome["torn_reads"]) for outcome in outcomes} == {(0, 0, 0)}
