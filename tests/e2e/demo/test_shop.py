import csv
import io
import json
import signal
import time

import duckdb
import psutil
import pyarrow.parquet as pq
import pytest

from tests.support.command import eventually
from tests.support.exactness import assert_demo_exact


def test_status_is_healthy_and_names_every_service(demo):
    demo.wait()
    status = demo.json("status")
    assert status["healthy"]
    # Grafana runs only where it is installed.
    assert {each["name"]: each["state"] for each in status["services"] if each["name"] != "grafana"} == dict.fromkeys(
        [
            "postgres",
            "kafka",
            "registry",
            "connect",
            "flink-jobmanager",
            "flink-taskmanager",
            "flink-gateway",
            "loader",
            "prometheus",
            "keeper",
        ],
        "running",
    )


def test_everything_listens_on_loopback_and_the_folder_is_private(demo):
    for service in demo.json("status", code=None)["services"]:
        listening = [
            item.laddr.ip for item in psutil.Process(service["pid"]).net_connections() if item.status == "LISTEN"
        ]
        assert set(listening) <= {"127.0.0.1", "::ffff:127.0.0.1"}, service
    assert demo.home.stat().st_mode & 0o077 == 0
    assert (demo.home / ".gitignore").read_text() == "*\n"


def test_tables_and_revenue_equal_postgres_under_load_and_after_down_and_up(demo):
    with demo.start("load", "--rate", "200", "--duration", "12", "--seed", "1", "--json") as load:
        time.sleep(2)
        assert demo.json("verify")["equal"]
        traffic = json.loads(load.communicate()[0])
    assert traffic["inserts"] / traffic["changes"] == pytest.approx(0.6, abs=0.04)
    assert traffic["deletes"] / traffic["changes"] == pytest.approx(0.1, abs=0.03)
    assert_demo_exact(demo)
    copies = demo.table("public", "orders").copies

    pids = [service["pid"] for service in demo.json("status")["services"]]
    assert "holds" in demo.run("down").stdout
    assert not [pid for pid in pids if psutil.pid_exists(pid)]
    demo.run("up")
    demo.run("load", "--rate", "200", "--duration", "3")
    assert_demo_exact(demo)
    assert demo.table("public", "orders").copies == copies


def test_revenue_follows_late_updates_deletes_and_a_change_of_category(demo):
    demo.sql("""
        UPDATE orders SET status = 'completed', updated_at = '2020-01-01 10:00:30' WHERE order_id % 5 = 0;
        DELETE FROM orders WHERE order_id % 7 = 0;
        UPDATE products SET category = 'Garden' WHERE product_id = 1""")
    assert_demo_exact(demo)


def test_verify_finds_a_value_changed_by_hand_and_repairs_it(demo):
    ((order,),) = demo.sql("INSERT INTO orders VALUES (DEFAULT, 1, 1, 1, 1) RETURNING order_id")
    demo.wait()
    copies, runtime = demo.table("public", "orders").copies, demo.pipeline.runtime
    runtime.stop(["watchdog", "keeper", "loader"])
    with duckdb.connect(demo.home / "warehouse/cdcctl.duckdb") as warehouse:
        warehouse.execute(f"UPDATE public.orders SET total_amount = 1.01 WHERE order_id = {order}")
        warehouse.execute(
            "DELETE FROM public.customers WHERE customer_id = 2; INSERT INTO public.customers VALUES (99, '', '', NULL)"
        )
    runtime.start(["watchdog", "keeper", "loader"])

    verdicts = {
        verdict["table"]: verdict["differences"] for verdict in demo.json("verify", "public.*", code=4)["tables"]
    }
    assert verdicts["public.orders"] == [
        {"kind": "changed", "key": {"order_id": str(order)}, "columns": ["total_amount"]}
    ]
    assert [(item["kind"], item["key"]) for item in verdicts["public.customers"]] == [
        ("missing", {"customer_id": "2"}),
        ("extra", {"customer_id": "99"}),
    ]
    demo.run("verify", "--repair", "public.*")
    assert_demo_exact(demo)
    assert demo.table("public", "orders").copies == copies


def test_query_forms(demo):
    sql = "SELECT 1 AS n, -1.50 AS d, '=1+1' AS formula, NULL AS nothing, '[red]x\x1b' AS text"
    assert demo.json("query", sql) == {
        "columns": ["n", "d", "formula", "nothing", "text"],
        "rows": [[1, "-1.50", "=1+1", None, "[red]x\x1b"]],
    }
    assert list(csv.reader(io.StringIO(demo.run("query", sql, "--csv").stdout)))[1] == [
        "1",
        "-1.50",
        "'=1+1",
        "",
        "[red]x\x1b",
    ]
    assert "[red]x\\x1b" in demo.run("query", sql).stdout


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM orders",
        "SELECT 1; DELETE FROM orders",
        "EXPLAIN ANALYZE DELETE FROM orders",
        "COPY orders TO 'orders.csv'",
        "FROM read_text('../../secrets.json')",
        "FROM no_such_table",
        "",
    ],
)
def test_query_only_reads_tables(demo, sql):
    demo.fails("query", sql, code=1)
    assert demo.rows("SELECT count(*) > 0 FROM orders") == [[True]]


def test_export_while_running(demo):
    demo.wait()
    demo.run("export", "it's a copy.duckdb")
    with duckdb.connect(demo.folder / "it's a copy.duckdb", read_only=True) as copy:
        assert copy.execute("SELECT sum(total_amount) FROM public.orders").fetchall() == demo.sql(
            "SELECT sum(total_amount) FROM orders"
        )
    assert "--yes" in demo.fails("export", "it's a copy.duckdb", code=2)
    assert "--output" in demo.fails("export", "copy.Parquet", code=2)


@pytest.mark.parametrize("extension", ["csv", "json"])
def test_a_file_holds_what_query_prints(demo, extension):
    sql, file = "SELECT '=1+1' AS \"é\", 1.50 AS n, 'a,\"b' AS c FROM range(3)", demo.folder / f"rows.{extension}"
    assert demo.json("query", sql, "--output", file)["rows"] == 3
    assert file.read_text() == demo.run("query", sql, f"--{extension}").stdout


def test_a_file_is_replaced_only_when_asked_and_by_a_whole_result(demo):
    file = demo.folder / "numbers.parquet"
    demo.run("query", "FROM range(300_000) r (n)", "--output", file)
    assert "--yes" in demo.fails("query", "SELECT 1", "--output", file, code=2)
    halfway = "SELECT if(n < 900_000, n, error('halfway')) FROM range(1_000_000) r (n)"
    assert "halfway" in demo.fails("query", halfway, "--output", file, "--yes", code=1)
    assert "named n" in demo.fails("query", "SELECT 1 AS n, 2 AS n", "--output", file, "--yes", code=2)
    assert ".parquet" in demo.fails("query", "SELECT 1", "--output", "numbers.xlsx", code=2)
    assert pq.read_table(file)["n"].to_pylist() == list(range(300_000))
    assert not list(demo.folder.glob(".writing-*"))


def test_tail_shows_before_and_after_and_ends_on_ctrl_c(demo):
    demo.sql("UPDATE customers SET name = 'Renamed' WHERE customer_id = 1")
    with demo.start("tail", "customers", "--from-beginning", "--json") as tail:
        updates = (event for event in map(json.loads, tail.stdout) if event["op"] == "update")
        update = next(event for event in updates if event["after"]["customer_id"] == 1)
        tail.send_signal(signal.SIGINT)
        assert tail.wait() == 0
    assert (update["before"]["name"], update["after"]["name"]) == ("Customer 1", "Renamed")


def test_slow_load_prints_each_change_and_stops_cleanly(demo):
    with demo.start("load", "--rate", "5") as load:
        assert load.stdout.readline().split()[0] in ("insert", "update", "delete")
        load.send_signal(signal.SIGINT)
        assert " a second: " in load.communicate()[0]
    assert load.returncode == 0


def test_connectors_and_schemas(demo):
    (connector,) = demo.json("connector", "list")["connectors"]
    assert (connector["name"], connector["state"], connector["tasks"]) == ("postgres-source", "RUNNING", ["RUNNING"])
    assert demo.json("connector", "show")["config"]["database.password"] == "********"
    demo.run("connector", "restart")
    assert "cdc.public.orders-value" in [subject["subject"] for subject in demo.json("schema", "list")["subjects"]]
    assert "numeric(10,2)" in demo.run("schema", "show", "orders").stdout
    assert_demo_exact(demo)


def test_two_commands_at_once(demo):
    with demo.pipeline.home.exclusively("up"):
        assert "`cdcctl up` is running" in demo.fails("down", code=1)


@pytest.mark.slow
def test_a_reboot_then_up(demo):
    demo.run("load", "--rate", "200", "--duration", "1")
    pipeline = demo.pipeline
    for name in ("supervisor", "watchdog", *reversed(pipeline.runtime.services)):
        pipeline.runtime.supervisor.signal(name, "KILL")
    eventually(lambda: not pipeline.home.is_running())
    demo.run("up")
    demo.run("load", "--rate", "200", "--duration", "1")
    assert_demo_exact(demo)
