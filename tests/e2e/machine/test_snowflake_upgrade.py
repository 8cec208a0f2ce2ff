"""A pipeline that a released cdcctl kept in Snowflake goes on from its raw tables."""

import pytest

from tests.e2e.machine.test_upgrade import JOBS, TABLES, WRITES
from tests.support import postgres
from tests.support.command import ROOT, Cdcctl, running
from tests.support.exactness import assert_exact
from tests.support.releases import RELEASES, checked_out
from tests.support.snowflake.account import serving
from tests.support.snowflake.sink import stand_in_jar
from tests.support.streaming import save


@pytest.mark.slow
@pytest.mark.parametrize("release", RELEASES)
def test_it_goes_on_without_a_new_copy(release, tmp_path):
    installed = tmp_path / "installed"
    installed.symlink_to(checked_out(release, tmp_path / "release"))
    with postgres.server() as source, serving() as account:
        source.psql(f"{TABLES}; {WRITES.format(1)}")
        environment = account.environment(tmp_path / "admin") | {"CDCCTL_SNOWFLAKE_CONNECTOR_JAR": str(stand_in_jar())}
        cdcctl = Cdcctl(tmp_path, PYTHONPATH=str(installed / "src"), **environment)
        cdcctl.run("keys", "gen")
        cdcctl.run("snowflake", "bootstrap")
        up = ("--source", source.url(), "--warehouse", "snowflake")
        with running(cdcctl, *up, CDCCTL_SNOWFLAKE_DYNAMIC_MINUTES="60"):
            assert "0.1.1" in cdcctl.run("--version").stdout
            cdcctl.run("flink", "submit", *save(cdcctl, JOBS))
            cdcctl.run("wait")
            source.psql(f"DROP TABLE dropped; {WRITES.format(2)}; ALTER TABLE parted ADD more numeric DEFAULT 0.125")
            cdcctl.run("wait")
            cdcctl.run("snowflake", "compact", "--yes")
            source.psql(WRITES.format(3))
            keyed = account.view("CDC_PIPELINE.REALTIME.KEYED")
            keyed.clauses, account.applicable = " WITH ROW ACCESS POLICY GOV.P.REGIONS ON (ID)", {"GOV.P.REGIONS"}

            installed.unlink()
            installed.symlink_to(ROOT)
            assert "keys gen" in cdcctl.fails("up", code=2)
            cdcctl.run("keys", "gen")
            assert "snowflake bootstrap" in cdcctl.fails("up", code=4)
            cdcctl.run("snowflake", "bootstrap")
            cdcctl.run("up")
            for number in (4, 5):
                source.psql(WRITES.format(number))
                assert not cdcctl.wait().stopped
                assert_exact(cdcctl, "public")
                cdcctl.run("verify")
                assert cdcctl.rows("SELECT total + 1 FROM dropped") == [["2.50"]]
                assert cdcctl.json("snowflake", "compact", "--yes")["deleted"]["KEYED"]
            assert [table["copies"] for table in cdcctl.json("table", "list")["tables"]] == [1] * 4
            assert cdcctl.rows("SELECT * FROM moods") == [["sad", 5]]
            assert cdcctl.rows("SELECT max(total) FROM keyed") == [["100.00"]]
            assert "GOV.P.REGIONS" in account.view("CDC_PIPELINE.REALTIME.KEYED").clauses
            assert not [name for _, name in account.objects if name.endswith("_DYNAMIC")]
