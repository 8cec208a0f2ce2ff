"""A pipeline into a REST catalog and an S3 server, read by Spark."""

import os
import random
import signal
import time

import pytest
from pyiceberg.catalog import load_catalog

from tests.support import postgres, samples
from tests.support.command import Cdcctl, eventually, running
from tests.support.exactness import assert_exact
from tests.support.iceberg import servers, spark
from tests.support.writing import writing

pytestmark = pytest.mark.slow
TABLES = """
    CREATE TABLE accounts (id int PRIMARY KEY, balance numeric(12, 2), opened timestamptz, token uuid, tags text[]);
    INSERT INTO accounts SELECT n, 100, '2027-01-01'::timestamptz + n % 3 * interval '1 day', gen_random_uuid(), '{a,b}'
    FROM generate_series(1, 20000) n;
    CREATE TABLE moves (amount int); ALTER TABLE moves REPLICA IDENTITY FULL"""
MOVE = """
    UPDATE accounts SET balance = balance + 1 WHERE id = (SELECT 1 + floor(random() * 20000));
    INSERT INTO moves VALUES (1), (0); DELETE FROM moves WHERE amount = 0"""
# It is the same at every commit of the source.
TOTAL = "SELECT (SELECT sum(balance) FROM accounts) - (SELECT coalesce(sum(amount), 0) FROM moves)"


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    with servers.lake(tmp_path_factory.mktemp("lake")) as started:
        yield started


@pytest.fixture(scope="module")
def own(lake, tmp_path_factory):
    cdcctl = Cdcctl(tmp_path_factory.mktemp("own"))
    names = {name: name.upper().replace(".", "__").replace("-", "_") for name in lake[0]}
    (cdcctl.folder / ".env").write_text(
        "".join(f"PYICEBERG_CATALOG__LAKE__{names[name]}={value}\n" for name, value in lake[0].items())
        + "CDCCTL_ICEBERG_CATALOG=lake\nCDCCTL_ICEBERG_COMMIT_SECONDS=0\nCDCCTL_ICEBERG_SNAPSHOTS=10\n"
        + "CDCCTL_ICEBERG_PARTITIONS=day(accounts.opened)\nCDCCTL_HISTORY=accounts\n"
    )
    with postgres.server() as source:
        source.sql(TABLES)
        with running(cdcctl, "--source", source.url(), "--warehouse", "iceberg"):
            cdcctl.wait()
            yield cdcctl, source
            print(cdcctl.run("logs", "iceberg-loader", "-n", "200").stdout)


def assert_whole(cdcctl):
    assert not cdcctl.wait().stopped
    assert_exact(cdcctl, "public", "accounts", "moves")
    assert cdcctl.rows("SELECT count(*) FROM _cdc_history_public.accounts") == [
        list(*cdcctl.sql("SELECT 20000 + count(*) FROM moves"))
    ]
    assert [cdcctl.table("public", name).copies for name in ("accounts", "moves")] == [1, 1]


def test_kills_during_commits_lose_and_repeat_nothing(own, lake):
    (cdcctl, source), (_, catalog, _), draw = own, lake, random.Random(1)
    with writing(source.connect, MOVE):
        for turn in range(8):
            cdcctl.wait()
            time.sleep(draw.uniform(0, 1))
            if turn % 3 == 2:
                catalog.kill()
                catalog.start()
            else:
                os.kill(cdcctl.pid("iceberg-loader"), signal.SIGKILL)
            assert cdcctl.rows(TOTAL) == [["2000000.00"]]
    assert_whole(cdcctl)


def test_an_outage_of_the_store_is_told_and_ridden_out(own, lake):
    (cdcctl, source), (_, _, store) = own, lake
    with writing(source.connect, MOVE):
        store.kill()
        try:
            eventually(lambda: "catalog or storage failed" in cdcctl.run("status", code=None).stdout)
        finally:
            store.start()
    assert_whole(cdcctl)


def test_spark_reads_the_tables_and_its_compaction_is_survived(own, lake, tmp_path):
    (cdcctl, source), properties = own, lake[0]
    source.sql("CREATE SCHEMA every")
    samples.assert_every_type_and_its_array_are_exact(cdcctl, source, "every")
    source.sql(MOVE)
    cdcctl.wait()
    accounts = "SELECT id, balance, opened, token, tags FROM public.accounts ORDER BY id"
    found, of_a_day, moves, present, typed, *_ = spark.run(
        properties,
        tmp_path,
        accounts,
        "SELECT count(*) FROM public.accounts WHERE opened = timestamp '2027-01-02'",
        "SELECT count(*), sum(amount) FROM public.moves",
        "SELECT count(*) FROM _cdc_history_public.accounts WHERE _cdc_valid_to IS NULL",
        "SELECT count(to_json(struct(*))) FROM every.keyed",
        *(
            f"CALL system.rewrite_data_files('public.{t}', options => map('rewrite-all', 'true'))"
            for t in ("accounts", "moves")
        ),
        "CALL system.expire_snapshots('public.moves', timestamp '2100-01-01')",
    )
    as_text = "SELECT id, balance::text, opened::timestamp::text, token::text, tags FROM accounts ORDER BY id"
    assert found == list(map(list, source.sql(as_text)))
    assert moves == list(map(list, source.sql("SELECT count(*), sum(amount) FROM moves")))
    assert (of_a_day, present, typed) == ([[6667]], [[20000]], [list(*source.sql("SELECT count(*) FROM every.keyed"))])
    with load_catalog(**cdcctl.json("warehouse", "url", "iceberg")["properties"]) as catalog:
        assert catalog.load_table("public.accounts").current_snapshot().summary.operation.value == "replace"
    for _ in range(30):
        source.sql(MOVE)
    assert_whole(cdcctl)

    source.sql("ALTER TABLE accounts ADD tier text DEFAULT 'new', DROP opened")
    cdcctl.wait()
    cdcctl.run("up", CDCCTL_EXCLUDE_COLUMNS="accounts.token")
    cdcctl.wait()
    assert spark.run(properties, tmp_path, "SELECT * EXCEPT (balance) FROM public.accounts WHERE id = 1") == [
        [[1, ["a", "b"], "new"]]
    ]
    assert cdcctl.json("verify")["equal"]
