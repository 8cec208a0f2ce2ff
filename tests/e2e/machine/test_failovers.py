"""Real standbys that are read and promoted, and a real pg_upgrade."""

import json
from contextlib import contextmanager

import psycopg
import pytest

from tests.support import postgres
from tests.support.command import eventually, running
from tests.support.exactness import assert_exact
from tests.support.writing import writing

pytestmark = pytest.mark.slow
TABLES = """
    CREATE TABLE keyed (id serial PRIMARY KEY, n int DEFAULT 0); INSERT INTO keyed SELECT FROM generate_series(1, 9000);
    CREATE TABLE keyless (id int); ALTER TABLE keyless REPLICA IDENTITY FULL; INSERT INTO keyless VALUES (1)"""
WRITE = "WITH made AS (INSERT INTO keyed DEFAULT VALUES RETURNING id) INSERT INTO keyless TABLE made"


@contextmanager
def pair(cdcctl, **environment):
    with postgres.server(major=18) as primary, primary.standby("second") as standby:
        primary.sql(TABLES)
        url = primary.url(port=f"{primary.port},127.0.0.1:{standby.port}")
        settings = {name: value.format(port=standby.port) for name, value in environment.items()}
        with running(cdcctl, "--source", url, **settings):
            yield primary, standby


def await_synced_slot(primary, standby):
    synced = "SELECT FROM pg_replication_slots WHERE synced AND NOT temporary"
    eventually(lambda: primary.sql("SELECT pg_log_standby_snapshot(), pg_sleep(0.5)") and standby.sql(synced))


def failover_check(cdcctl):
    return next(check for check in cdcctl.json("source", "check")["checks"] if check["name"] == "failover")


def copies(cdcctl):
    return [cdcctl.table("public", name).copies for name in ("keyed", "keyless")]


def test_an_earlier_slot_becomes_a_failover_slot_and_the_pipeline_follows_the_primary(cdcctl):
    with pair(cdcctl) as (primary, standby):
        cdcctl.wait()
        cdcctl.run("pause")
        with psycopg.connect(primary.url(), replication="database", autocommit=True) as connection:
            eventually(lambda: not primary.sql("SELECT FROM pg_replication_slots WHERE active AND failover"))
            connection.execute(f"ALTER_REPLICATION_SLOT {cdcctl.pipeline.home.slot} (FAILOVER false)")
        eventually(lambda: not standby.sql("SELECT FROM pg_replication_slots"))
        check = failover_check(cdcctl)
        assert check["status"] == "warning"
        assert "has no copy of the slot" in check["detail"]
        primary.psql(check["fix"])
        cdcctl.run("resume")
        await_synced_slot(primary, standby)
        assert failover_check(cdcctl)["status"] == "ok"

        with writing(primary.connect, WRITE):
            cdcctl.wait()
        primary.shut_down()
        standby.promote()
        standby.sql(WRITE)
        assert not cdcctl.wait().stopped
        # The former primary comes back, and knows nothing of the other.
        primary.start()
        cdcctl.run("down")
        standby.sql(WRITE)
        cdcctl.run("up")
        assert not cdcctl.wait().stopped
        assert cdcctl.rows("SELECT count(*) FROM keyless") == [list(standby.sql("SELECT count(*) FROM keyless")[0])]
        assert_exact(cdcctl, "public")
        assert copies(cdcctl) == [1, 1]


def test_a_standby_that_lacks_commits_stops_every_table_until_it_is_mended(cdcctl):
    with pair(cdcctl) as (primary, standby):
        await_synced_slot(primary, standby)
        standby.stop()
        primary.sql(f"{WRITE}; UPDATE keyed SET n = 7 WHERE id = 1; DELETE FROM keyed WHERE id = 2")
        cdcctl.wait()
        held = [cdcctl.rows(f"FROM {name} ORDER BY ALL") for name in ("keyed", "keyless")]
        primary.stop()
        standby.start()
        standby.promote()
        # Its log then runs past all that was read of the other.
        standby.sql("CREATE TABLE filler AS SELECT generate_series(1, 200000); DROP TABLE filler")

        stopped = cdcctl.wait().stopped
        assert list(stopped) == ["public.keyed", "public.keyless"]
        assert all("lacks commits which were read" in reason for reason in stopped.values())
        assert [cdcctl.rows(f"FROM {name} ORDER BY ALL") for name in ("keyed", "keyless")] == held
        assert "--save FILE" in cdcctl.fails("table", "mend", "*", code=2)

        cdcctl.run("table", "mend", "*", "--save", "lost.jsonl", "--yes")
        saved = map(json.loads, (cdcctl.folder / "lost.jsonl").read_text().splitlines())
        assert sorted((line["table"], *line["row"].values()) for line in saved) == [
            ("public.keyed", "1", "7"),
            ("public.keyed", "9001", "0"),
            ("public.keyless", "9001"),
        ]
        assert "exists" in cdcctl.fails("table", "mend", "*", "--save", "lost.jsonl", "--yes", code=2)
        standby.sql(WRITE)
        assert not cdcctl.wait().stopped
        assert_exact(cdcctl, "public")
        assert copies(cdcctl) == [1, 2]


def test_copies_and_verify_read_a_standby_that_lags_and_stay_exact(cdcctl):
    with pair(cdcctl, CDCCTL_STANDBY="127.0.0.1:{port}", CDCCTL_COPY_ROWS_PER_SECOND="2000") as (primary, standby):
        cdcctl.wait()
        standby.psql("ALTER SYSTEM SET recovery_min_apply_delay = '1s'; SELECT pg_reload_conf()")
        with writing(primary.connect, "UPDATE keyed SET n = n + 1 WHERE id = (SELECT (random() * 9000)::int)"):
            cdcctl.run("table", "resync", "keyed")
            cdcctl.wait()
            assert cdcctl.json("verify", "keyed")["tables"][0]["state"] == "equal"
        cdcctl.run("down")
        read = "SELECT seq_tup_read + idx_tup_fetch - n_tup_upd FROM pg_stat_user_tables WHERE relname = 'keyed'"
        assert eventually(lambda: standby.sql(read)[0][0] >= 3 * 9000)
        # The rows of so small a table are counted there, for the plan and for each copy's progress.
        assert primary.sql(read)[0][0] <= 3 * 9000

        standby.stop()
        cdcctl.run("up")
        cdcctl.wait()
        assert_exact(cdcctl, "public")
        cdcctl.run("table", "resync", "keyed")
        primary.sql(WRITE)
        cdcctl.run("wait", "--table", "keyless")
        eventually(lambda: "the standby cannot be read" in (cdcctl.table("public", "keyed").reason or ""))
        standby.start()
        cdcctl.wait()
        assert_exact(cdcctl, "public")


def test_after_pg_upgrade_only_the_rows_that_differ_are_sent(cdcctl):
    with postgres.server(major=14) as old:
        old.sql(TABLES)
        with running(cdcctl, "--source", old.url(), CDCCTL_HISTORY="keyed"):
            cdcctl.wait()
            cdcctl.run("down")
            old.sql("DELETE FROM keyed WHERE id < 4")
            with old.upgraded(18) as new:
                new.sql(WRITE)
                cdcctl.run("up")
                assert "replaced by another database" in cdcctl.wait().stopped["public.keyed"]
                kafka, topic = cdcctl.pipeline.runtime.kafka, "cdc.public.keyed"
                start = kafka.ends([topic])[topic]
                cdcctl.run("table", "mend", "*", "--yes")
                assert not cdcctl.wait().stopped
                assert sum(bool(message.value()) for message in kafka.read(topic, start)) == 4
                new.sql(WRITE)
                cdcctl.wait()
                assert_exact(cdcctl, "public")
                assert copies(cdcctl) == [1, 2]
                assert cdcctl.rows("SELECT count(*) FROM _cdc.history_gaps WHERE starts_after NOTNULL") == [[1]]
