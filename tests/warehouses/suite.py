"""What every warehouse must pass. Each has a subclass in tests/e2e, whose `shop` is the demo, running into it."""

import time
from collections import Counter

import pyarrow.parquet as pq
import pytest

from cdcctl import notebook
from cdcctl.demo.drills.steps import shop_load
from tests.support import large_copies, monitoring
from tests.support.command import eventually
from tests.support.exactness import assert_demo_exact, assert_exact, relation
from tests.support.streaming import assert_equal_to_postgres, submit


class WarehouseSuite:
    # As `up --warehouse` takes it.
    kind: str

    @pytest.fixture
    def held_up(self, shop):
        """Within it, no change of `products` arrives."""
        return monitoring.frozen(shop, shop.pipeline.warehouse().services[-1])

    @pytest.fixture
    def notes(self, shop):
        shop.sql("""
            CREATE TABLE notes (id int PRIMARY KEY, body text, total numeric(6, 2));
            CREATE TABLE ticks (n int); ALTER TABLE ticks REPLICA IDENTITY FULL;
            INSERT INTO notes SELECT n, 'note ' || n, n / 4.0 FROM generate_series(1, 50) n;
            INSERT INTO ticks VALUES (1), (1), (2), (NULL)""")
        shop.wait()
        yield
        shop.sql("DROP TABLE notes, ticks")
        shop.wait()
        shop.run("table", "purge", "notes", "ticks", "--yes")

    def test_tables_and_a_jobs_result_are_exact_after_load(self, shop):
        assert shop.pipeline.home.settings.warehouse[0] == self.kind
        with shop_load(shop.pipeline, 1):
            time.sleep(2)
        assert_demo_exact(shop)
        assert shop.json("verify")["equal"]
        assert shop.json("status")["healthy"]
        metrics = monitoring.scrape(shop)
        inserts = metrics[f"cdcctl_changes_total{{insert,public.orders,{self.kind}}}"]
        assert 0 < inserts <= metrics[f"cdcctl_latency_seconds_count{{{self.kind}}}"]

    @pytest.mark.slow_except_on_duckdb
    def test_a_large_copy_is_exact(self, shop):
        if self.kind == "snowflake":
            pytest.skip("it has no loader")
        large_copies.create(shop, "public.large", 400_000)
        shop.wait()
        shop.run("table", "resync", "large")
        large_copies.assert_loaded_in_bulk(shop, "public", "large")
        shop.sql("DROP TABLE large")
        shop.wait()
        shop.run("table", "purge", "large", "--yes")

    @pytest.mark.slow_except_on_duckdb
    def test_the_page_status_and_the_metrics_agree(self, shop, held_up):
        def figures(url):
            page, status = monitoring.get(f"{url}data.json").json(), shop.json("status", code=None)
            if "error" in page:
                return None
            metrics, (flow,), (warehouse,) = monitoring.scrape(shop), page["flow"]["warehouses"], status["warehouses"]
            on_page = {each["name"]: (each["state"], each["lag"]) for each in page["warehouses"][self.kind]["tables"]}
            listed = {f"{t['schema']}.{t['name']}": (t["state"], t["lag"]) for t in status["tables"]}
            lag, totals = metrics.get(f"cdcctl_table_lag{{public.products,{self.kind}}}"), flow["load"]["lag"]
            is_agreed = on_page["public.products"] == listed["public.products"] == ("live", lag)
            return is_agreed and (totals, page["healthy"]) == (warehouse["lag"], status["healthy"]) and [lag, totals]

        with monitoring.dashboard(shop) as url:
            shop.wait()
            eventually(lambda: figures(url) == [0, 0])
            with held_up:
                shop.sql("UPDATE products SET price = price + 1 WHERE product_id < 4")
                eventually(lambda: figures(url) == [3, 3])
        shop.wait()
        (registry,) = (each["url"] for each in shop.json("status", code=None)["services"] if each["name"] == "registry")
        login = shop.pipeline.runtime.registry_login(reader=True)
        assert (
            "cdc.public.orders-value"
            in monitoring.get(f"{registry}/subjects", auth=(login.user, login.password)).json()
        )

    def test_positions_reach_the_topics_last_records(self, shop):
        shop.wait()
        before = shop.pipeline.warehouse().positions()["cdc.public.products"]
        shop.sql("UPDATE products SET price = price + 1 WHERE product_id < 4")
        shop.wait()
        after = shop.pipeline.warehouse().positions()["cdc.public.products"]
        assert (after.generation, after.serial, after.fault) == (before.generation, before.serial + 3, None)
        assert not shop.pipeline.warehouse().check(shop.pipeline.warehouse().positions())

    def test_a_query_reads_and_cannot_write(self, shop):
        shop.wait()
        orders = relation(shop, "public", "orders")
        counted = shop.json("query", f"select count(*) from {orders}")["rows"]
        assert Counter(map(tuple, counted)) == Counter(shop.sql("SELECT count(*) FROM orders"))
        for statement in (f"DELETE FROM {orders}", f"/* select */ drop table {orders}", "SELECT * FROM no_such_table"):
            shop.fails("query", statement, code=1)
        assert_exact(shop, "public", "orders")

    def test_a_result_keeps_its_types_in_python_and_in_parquet(self, shop):
        sql = "SELECT order_id, total_amount, status, created_at FROM orders ORDER BY 1"
        shop.wait()
        table = notebook.query(sql, home=shop.home)
        assert [tuple(row.values()) for row in table.to_pylist()] == shop.sql(sql)
        assert shop.json("query", sql, "--output", "orders.parquet", "--yes")["rows"] == len(table) > 0
        assert pq.read_table(shop.folder / "orders.parquet") == table
        assert notebook.query(f"{sql} LIMIT 0", home=shop.home) == table.schema.empty_table()
        with pytest.raises(notebook.CdcctlError, match="only reads"):
            notebook.query("DELETE FROM orders", home=shop.home)

    def test_a_table_follows_changes_migrations_and_a_new_copy(self, shop, notes):
        for script in (
            "UPDATE notes SET id = -id WHERE id < 5; DELETE FROM notes WHERE id > 40; DELETE FROM ticks WHERE n = 2",
            "ALTER TABLE notes ADD tier text DEFAULT 'it''s new', DROP total; ALTER TABLE notes RENAME body TO words",
            "TRUNCATE notes, ticks; INSERT INTO notes VALUES (1, 'again'); INSERT INTO ticks VALUES (3), (3)",
        ):
            shop.sql(script)
            shop.wait()
            assert_exact(shop, "public", "notes", "ticks")
        copies = shop.table("public", "notes").copies
        shop.run("table", "resync", "notes")
        shop.wait()
        assert_exact(shop, "public", "notes")
        assert shop.table("public", "notes").copies == copies + 1

    @pytest.mark.slow
    def test_a_dropped_partition_and_missed_changes_are_mended_without_a_copy(self, shop):
        shop.sql("""
            CREATE TABLE visits (id int, at timestamptz, page text, PRIMARY KEY (id, at)) PARTITION BY RANGE (at);
            CREATE TABLE visits_1 PARTITION OF visits FOR VALUES FROM ('2030-01-01') TO ('2030-02-01');
            CREATE TABLE visits_2 PARTITION OF visits FOR VALUES FROM ('2030-02-01') TO ('2030-03-01');
            INSERT INTO visits SELECT n, date '2030-01-01' + n FROM generate_series(0, 50) n""")
        shop.wait()
        for script in (
            "DROP TABLE visits_1",
            "ALTER PUBLICATION {} DROP TABLE visits_2; UPDATE visits SET page = 'unseen', id = -id WHERE id > 45",
        ):
            shop.sql(script.format(shop.pipeline.home.config.read().publication))
            shop.wait()
            assert_exact(shop, "public", "visits")
        assert shop.table("public", "visits").copies == 1
        shop.sql("DROP TABLE visits")

    @pytest.mark.slow_except_on_duckdb
    def test_a_history_has_each_version_though_a_large_value_is_left_alone(self, shop):
        shop.sql("""
            CREATE TABLE papers (id int PRIMARY KEY, n int, big text);
            ALTER TABLE papers ALTER big SET STORAGE EXTERNAL;
            INSERT INTO papers VALUES (1, 0, repeat('a', 9000))""")
        shop.run("up", CDCCTL_HISTORY="papers")
        shop.wait()
        shop.run("pause")
        for change in ("SET n = 1", "SET id = 2", "SET big = repeat('b', 9000)", "SET n = 2"):
            shop.sql(f"UPDATE papers {change}")
        ((moment,),) = shop.sql("SELECT clock_timestamp()::text")
        shop.sql("DELETE FROM papers")
        shop.run("resume")
        shop.wait()
        history = next(table["history"] for table in shop.json("table", "list")["tables"] if table["name"] == "papers")
        versions = shop.rows(f"""
            SELECT id, n, left(big, 1), _cdc_deleted FROM {history["schema"]}.{history["name"]}
            ORDER BY _cdc_valid_from""")
        assert versions == [
            [1, 0, "a", False],
            [1, 1, "a", True],
            [2, 1, "a", False],
            [2, 1, "b", False],
            [2, 2, "b", True],
        ]
        assert shop.json("query", "--as-of", moment, "SELECT id, n FROM papers")["rows"] == [[2, 2]]
        assert notebook.query("SELECT n FROM papers", as_of=moment, home=shop.home)[0].to_pylist() == [2]
        assert shop.rows("SELECT state FROM _cdc.tables WHERE lower(table_name) = 'papers'") == [["live"]]
        shop.sql("DROP TABLE papers")
        shop.wait()
        shop.run("table", "purge", "papers", "--yes")

    @pytest.mark.slow_except_on_duckdb
    def test_malformed_records_are_set_aside_and_change_no_table(self, shop):
        copies, before = shop.table("public", "orders").copies, len(shop.json("dlq", "list")["records"])
        shop.run("chaos", "inject-malformed", "--count", "5")
        shop.run("chaos", "inject-malformed", "--kind", "bad-json", "--count", "1")
        assert len(shop.json("dlq", "list")["records"]) == before + 6
        assert_demo_exact(shop)
        assert shop.table("public", "orders").copies == copies
        shop.run("dlq", "purge", "--yes")

    @pytest.mark.slow_except_on_duckdb
    def test_a_changed_job_is_rebuilt_behind_its_former_result(self, shop, notes):
        def submitted(query):
            submit(shop, {"sums": query})
            return shop.wait().stopped

        first = "SELECT id % 2 AS odd, avg(total) AS mean, sum(total), array_agg(id ORDER BY id) FROM notes GROUP BY 1"
        assert not submitted(first)
        assert list(submitted("SELECT id, 100 / (id - 7) AS share FROM notes")) == ["streams.sums"]
        assert shop.rows("SELECT count(*), max(mean) > 6 FROM sums") == [[2, True]]
        shop.sql("DELETE FROM notes WHERE id = 7")
        assert not shop.wait().stopped
        assert shop.rows("SELECT count(*), max(share) FROM sums") == [[49, 100]]

        last = "SELECT id, total + 1 AS more, round(total) / 4 AS quarter FROM notes"
        assert not submitted(last)
        for change in ("SELECT", "UPDATE notes SET total = 'NaN' WHERE id = 1"):
            shop.sql(change)
            assert_equal_to_postgres(shop, {"sums": last})
            assert shop.json("verify", "sums")["equal"]
        shop.run("flink", "remove", "sums", "--yes")
