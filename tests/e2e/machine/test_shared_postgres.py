"""The user's own Postgres as the warehouse: shared by two pipelines, down, and full."""

import os
import subprocess

import psycopg
import pytest

from tests.support import postgres
from tests.support.command import Cdcctl, eventually, running
from tests.support.exactness import assert_exact

pytestmark = pytest.mark.slow
TABLE = "CREATE TABLE notes (id int PRIMARY KEY, body text); INSERT INTO notes VALUES (1, current_database())"


def folder(tmp_path, name):
    (tmp_path / name).mkdir()
    return Cdcctl(tmp_path / name)


def test_two_pipelines_fill_one_warehouse_and_a_third_takes_over(tmp_path):
    with postgres.server() as server:
        server.psql(f"""
            CREATE ROLE loader LOGIN CREATEROLE PASSWORD '{postgres.PASSWORD}';
            CREATE DATABASE warehouse OWNER loader; CREATE DATABASE eu; CREATE DATABASE us""")
        for database in ("eu", "us"):
            server.sql(TABLE, database)
        eu, us = (
            ["--source", server.url(each), "--warehouse", server.url("warehouse", "loader")] for each in ("eu", "us")
        )
        with running(folder(tmp_path, "eu"), *eu, CDCCTL_SCHEMA_PREFIX="eu_", CDCCTL_HISTORY="notes") as first:
            first.wait()
            second = folder(tmp_path, "us")
            assert "Another pipeline" in second.fails(
                "up", "--runtime", "local", *us, code=2, CDCCTL_SCHEMA_PREFIX="eu_"
            )
            with running(second, *us, CDCCTL_SCHEMA_PREFIX="us_"):
                second.wait()
                assert "********" in second.run("warehouse", "url", "postgres", "--dry-run").stdout
                assert not server.sql("SELECT FROM pg_roles WHERE rolname ~ '^cdcctl_reader'")
                for pipeline in (first, second):
                    assert_exact(pipeline, "public")
                    assert pipeline.json("verify")["equal"]
                with psycopg.connect(second.run("warehouse", "url", "postgres").stdout.strip()) as reader:
                    assert reader.execute("TABLE notes").fetchall() == [(1, "us")]
                    with pytest.raises(psycopg.errors.InsufficientPrivilege):
                        reader.execute("TABLE eu_public.notes")
            server.sql("CREATE VIEW everyone AS TABLE eu_public.notes UNION ALL TABLE us_public.notes", "warehouse")
        assert not server.sql("SELECT FROM pg_roles WHERE rolname ~ '^cdcctl_reader'")

        server.sql("UPDATE notes SET body = 'again'", "eu")
        with running(folder(tmp_path, "again"), *eu, CDCCTL_SCHEMA_PREFIX="eu_", CDCCTL_HISTORY="notes") as third:
            third.wait()
            assert server.sql("SELECT body FROM everyone ORDER BY 1", "warehouse") == [("again",), ("us",)]
            assert third.rows("SELECT body FROM eu__cdc_history_public.notes ORDER BY _cdc_valid_from") == [
                ["eu"],
                ["again"],
            ]


@pytest.fixture
def small_disk(tmp_path_factory):
    with postgres.server() as target:
        (disk := target.folder / "small").mkdir()
        if (
            os.geteuid()
            or subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", disk], check=False).returncode
        ):
            pytest.skip("it takes the right to mount a file system")
        try:
            target.own(disk)
            target.psql(f"CREATE TABLESPACE small LOCATION '{disk}'; CREATE DATABASE warehouse TABLESPACE small")
            yield target, disk
        finally:
            target.stop()
            subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_warehouse_that_is_full_or_down_holds_up_no_other(cdcctl, small_disk):
    target, disk = small_disk

    def problems():
        return " ".join(problem["message"] for problem in cdcctl.json("status", code=None)["problems"])

    with postgres.server() as source:
        source.sql(TABLE)
        with running(cdcctl, "--source", source.url(), "--warehouse", "duckdb", "--warehouse", target.url("warehouse")):
            cdcctl.wait()
            with pytest.raises(OSError, match="No space"):
                (disk / "ballast").write_bytes(bytes(32 << 20))
            source.sql("INSERT INTO notes SELECT n, md5(n::text) FROM generate_series(2, 20000) n")
            cdcctl.run("wait", "--warehouse", "duckdb", "--timeout", "60")
            eventually(lambda: "No space left" in problems())
            (disk / "ballast").unlink()
            cdcctl.wait()
            assert_exact(cdcctl, "public")

            cdcctl.run("down")
            target.stop()
            source.sql("DELETE FROM notes WHERE id % 2 = 0")
            assert "go on without Postgres" in cdcctl.run("up").stderr
            assert cdcctl.json("verify", "--warehouse", "duckdb")["equal"]
            eventually(lambda: "Cannot connect to the warehouse" in problems())
            target.start()
            cdcctl.wait()
            assert_exact(cdcctl, "public")
            assert cdcctl.table("public", "notes").copies == 1
