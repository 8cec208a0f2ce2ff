from cdcctl.clients.postgres import resolve
from cdcctl.folder.home import Home
from cdcctl.jobs import job_slots
from tests.support import postgres


def test_destroy_drops_the_slots_of_its_own_jobs_only(cdcctl):
    home = Home(cdcctl.home)
    home.create()
    with postgres.server() as source:
        home.secrets.save(home.secrets.load().model_copy(update={"source": resolve(source.url())}))
        with home.editing() as config:
            config.demo, config.publication = False, "ours"
        ours = job_slots.name(cdcctl.pipeline.home, "x" * 60, "0123abcd")
        for slot in (ours, f"{ours}_2", "cdcctl_00000000_0123abcd_theirs"):
            source.sql(f"SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')")
        assert [slot.name for slot in job_slots.find_all(cdcctl.pipeline.home)] == [ours, f"{ours}_2"]
        cdcctl.run("destroy", "--yes")
        assert source.sql("SELECT slot_name FROM pg_replication_slots") == [("cdcctl_00000000_0123abcd_theirs",)]
