"""A pipeline that a released cdcctl made goes on under this one."""

import json

import duckdb
import pytest

from tests.support import postgres
from tests.support.command import ROOT, Cdcctl, running
from tests.support.exactness import assert_exact
from tests.support.releases import RELEASES, checked_out
from tests.support.streaming import save

TABLES = """
    CREATE TYPE mood AS ENUM ('sad', 'fine');
    CREATE TABLE keyed (id int PRIMARY KEY, total numeric, code char(5), feeling mood, big text,
                        twice int GENERATED ALWAYS AS (id * 2) STORED);
    CREATE TABLE keyless (total numeric, code char(5)); ALTER TABLE keyless REPLICA IDENTITY FULL;
    CREATE TABLE parted (id int PRIMARY KEY, a int, b int) PARTITION BY RANGE (id);
    CREATE TABLE reordered (b int, a int, id int NOT NULL); ALTER TABLE parted ATTACH PARTITION reordered DEFAULT;
    CREATE TABLE dropped (id int PRIMARY KEY, total numeric); INSERT INTO dropped VALUES (1, 1.50)"""
WRITES = """
    INSERT INTO keyed VALUES ({0}, 9.50, 'ab', 'sad',
                              (SELECT string_agg(md5(n::text), '') FROM generate_series(1, 200) n));
    UPDATE keyed SET total = 100 WHERE id = {0} - 1;
    INSERT INTO keyless VALUES (1.50, 'ab'), (1.50, 'ab'), ({0}, 'c');
    DELETE FROM keyless WHERE ctid = (SELECT min(ctid) FROM keyless);
    INSERT INTO parted VALUES ({0}, 1, 2)"""
JOBS = {
    "moods": "SELECT `feeling`, count(*) AS n FROM keyed GROUP BY feeling",
    # The first release compared these as text.
    "most": "SELECT max(total) AS most FROM keyed",
}


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("paused", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["running", "paused"])
def test_it_goes_on_without_a_new_copy(release, paused, tmp_path):
    # As pip does it: the code is replaced under the running pipeline.
    installed = tmp_path / "installed"
    installed.symlink_to(checked_out(release, tmp_path / "release"))
    with postgres.server() as source:
        source.psql(f"{TABLES}; {WRITES.format(1)}")
        with running(Cdcctl(tmp_path, PYTHONPATH=str(installed / "src")), "--source", source.url()) as cdcctl:
            assert "0.1.1" in cdcctl.run("--version").stdout
            cdcctl.run("flink", "submit", *save(cdcctl, JOBS))
            cdcctl.run("wait")
            source.psql(f"DROP TABLE dropped; {WRITES.format(2)}")
            cdcctl.run("wait")
            job = cdcctl.pipeline.home.job_states.read().jobs["moods"].run.id
            if paused:
                cdcctl.run("pause")
            source.psql(WRITES.format(3))

            installed.unlink()
            installed.symlink_to(ROOT)
            cdcctl.run("up")
            cdcctl.run("resume")
            source.psql(WRITES.format(4))
            assert not cdcctl.wait().stopped

            assert_exact(cdcctl, "public")
            cdcctl.run("verify")
            assert [table["copies"] for table in cdcctl.json("table", "list")["tables"]] == [1] * 4
            assert cdcctl.pipeline.home.job_states.read().jobs["moods"].run.id == job
            assert cdcctl.rows("FROM streams.moods") == [["sad", 4]]
            assert cdcctl.rows("FROM streams.most") == [["100"]]
            assert [job["dialect"] for job in cdcctl.json("flink", "list")["jobs"]] == ["flink", "postgres"]
            assert cdcctl.rows("SELECT max(total), count(*) FILTER (code = 'ab') FROM keyed") == [["100.00", 4]]
            assert cdcctl.rows("SELECT total + 1 FROM dropped") == [["2.50"]]
            cdcctl.run("down")
            assert json.loads((cdcctl.home / "format.json").read_text()) == {"format": 2}
            with duckdb.connect(cdcctl.home / "warehouse/cdcctl.duckdb", read_only=True) as warehouse:
                assert warehouse.execute("FROM _cdc.format").fetchall() == [(2,)]
