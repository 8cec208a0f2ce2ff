import time
from datetime import datetime

import duckdb
import pyarrow.parquet as pq
import pytest
from pyiceberg.catalog import load_catalog

from tests.support.exactness import assert_exact
from tests.support.traces import traces
from tests.warehouses.suite import WarehouseSuite


class TestIceberg(WarehouseSuite):
    kind = "iceberg"


@pytest.fixture
def catalog(shop):
    with load_catalog(**shop.json("warehouse", "url", "iceberg")["properties"]) as loaded:
        yield loaded


def test_a_snapshot_names_its_commit_and_an_idle_table_gets_none(shop, catalog):
    shop.wait()
    idle = catalog.load_table("public.customers").metadata_location
    ((began, lsn),) = shop.sql("SELECT now(), pg_current_wal_lsn()")
    shop.sql("UPDATE products SET price = price + 1")
    shop.wait()
    snapshot = catalog.load_table("public.products").current_snapshot()
    assert datetime.fromisoformat(snapshot.summary["cdcctl.source-committed-at"]) > began
    assert shop.sql(f"SELECT '{snapshot.summary['cdcctl.source-lsn']}'::pg_lsn > '{lsn}'") == [(True,)]
    (listed,) = catalog.load_table("_cdc.tables").scan("table_name = 'products'").to_arrow().to_pylist()
    assert (listed["state"], listed["snapshot_id"]) == ("live", snapshot.snapshot_id)
    assert catalog.load_table("public.customers").metadata_location == idle
    assert [str(field.transform) for field in catalog.load_table("public.orders").spec().fields] == ["day"]


def test_verify_mends_what_another_program_did_and_an_export_has_the_tables(shop, catalog):
    shop.wait()
    catalog.load_table("public.products").delete("product_id = 1")
    assert [v["state"] for v in shop.json("verify", "products", "--repair")["tables"]] == ["repaired"]
    assert_exact(shop, "public", "products")
    shop.run("export", "copy.duckdb", "--yes")
    sql = "SELECT product_id, name, price FROM public.products ORDER BY 1"
    with duckdb.connect(shop.folder / "copy.duckdb", read_only=True) as exported:
        assert exported.execute(sql).fetchall() == shop.sql(sql)
        assert exported.execute("SELECT state FROM _cdc.tables WHERE table_name = 'orders'").fetchall() == [("live",)]
    assert "disabled" in shop.fails("query", f"FROM read_text('{shop.home}/secrets.json')", code=1)


@pytest.mark.slow
def test_a_change_arrives_within_the_interval_without_a_wait(shop, catalog):
    shop.run("up", CDCCTL_ICEBERG_COMMIT_SECONDS="8")
    shop.sql("UPDATE products SET price = 1 WHERE product_id = 1")
    shop.wait()
    before = len(catalog.load_table("public.products").snapshots())
    for _ in range(12):
        shop.sql("UPDATE products SET price = price + 1 WHERE product_id = 1")
        time.sleep(1)
    assert shop.json("status")["healthy"]
    assert len(catalog.load_table("public.products").snapshots()) == before + 1
    shop.run("up", CDCCTL_ICEBERG_COMMIT_SECONDS="")


@pytest.mark.slow
def test_a_purged_value_is_in_no_snapshot_and_no_file(shop, catalog):
    secret, gone = "card-4111-secret", "forgotten-person"

    def files(needle):
        found = (shop.home / "warehouse").rglob("*.parquet")
        return [path for path in found if needle in str(pq.read_table(path).to_pydict())]

    shop.sql(f"""
        CREATE TABLE payers (id int PRIMARY KEY, card text, name text);
        INSERT INTO payers VALUES (1, '{secret}', 'a'), (2, '', '{gone}')""")
    shop.run("up", CDCCTL_HISTORY="payers")
    shop.wait()
    shop.sql("UPDATE payers SET name = 'b' WHERE id = 1; DELETE FROM payers WHERE id = 2")
    shop.wait()
    assert files(secret) and files(gone)
    shop.run("up", CDCCTL_EXCLUDE_COLUMNS="payers.card")
    shop.wait()
    assert not files(secret) and not traces(shop, secret)
    shop.run("table", "forget", "payers", "--key", "id=2", "--yes")
    shop.wait()
    assert not files(gone) and not traces(shop, gone)
    assert shop.rows("SELECT name FROM _cdc_history_public.payers ORDER BY _cdc_valid_from") == [["a"], ["b"]]
    shop.sql("DROP TABLE payers")
    shop.wait()
    shop.run("table", "purge", "payers", "--yes")
    assert not catalog.table_exists("public.payers") and not list(shop.home.rglob("payers/*/*"))


@pytest.mark.slow
def test_the_drills_pass(shop):
    outcomes = shop.json("chaos", "suite", "--seed", 1)["drills"]
    print({outcome["drill"]: (outcome["seconds_to_recover"], outcome["reads"]) for outcome in outcomes})
    assert {"kill iceberg-loader", "fill iceberg"} <= {outcome["drill"] for outcome in outcomes}
    assert {(outcome["lost"], outcome["doubled"], outcome["torn_reads"]) for outcome in outcomes} == {(0, 0, 0)}
