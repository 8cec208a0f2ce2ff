import pytest

from tests.support import postgres
from tests.support.command import ROOT, eventually, running

pytestmark = pytest.mark.slow


def flink_processes(cdcctl):
    return [name for name, process in cdcctl.pipeline.runtime.processes().items() if process.pid and "flink" in name]


def test_flink_comes_with_the_first_job_and_destroy_drops_the_job_s_slot(cdcctl):
    (cdcctl.folder / "bad.sql").write_text("SELECT nope FROM shipments")
    (cdcctl.folder / "routes.sql").write_text("SELECT origin, count(*) AS n FROM shipments GROUP BY origin")
    with postgres.server() as source:
        source.sql((ROOT / "sql/demo/shipments.sql").read_text())
        with running(cdcctl, "--source", source.url()):
            assert "demo only" in cdcctl.fails("flink", "example", "shipments_upsert", code=2)
            assert "'nope' not found" in cdcctl.fails("flink", "submit", "bad.sql", code=2)
            assert not flink_processes(cdcctl)

            cdcctl.run("flink", "submit", "routes.sql", ROOT / "sql/examples/shipments_upsert.sql")
            cdcctl.wait()
            assert cdcctl.rows("SELECT sum(n)::int FROM streams.routes") == [[3]]
            eventually(lambda: len(list(cdcctl.pipeline.runtime.kafka.read("shipments"))) == 3)
            eventually(lambda: cdcctl.json("status", code=None)["healthy"])
            slots = {name for (name,) in source.sql("SELECT slot_name FROM pg_replication_slots")}
            (of_job,) = slots - {cdcctl.pipeline.home.slot}
            assert "slots of the job shipments_upsert" in cdcctl.run("destroy", "--dry-run").stdout
            assert f"A job's slot, {of_job}, holds" in cdcctl.run("down").stdout
        assert not source.sql("SELECT slot_name FROM pg_replication_slots UNION SELECT pubname FROM pg_publication")
