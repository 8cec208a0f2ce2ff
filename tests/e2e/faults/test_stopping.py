import shutil
import subprocess
import zipfile

import psutil
import pytest

from cdcctl import notebook
from tests.e2e.faults.conftest import PASSWORD
from tests.support.command import Cdcctl


def test_no_secret_shows(trial):
    cdcctl, pipeline = trial.cdcctl, trial.cdcctl.pipeline
    shown = [
        cdcctl.run(*command).stdout for command in (["status", "--json"], ["connector", "show"], ["logs", "-n", "9999"])
    ]
    shown += [
        pipeline.runtime.connect.request("GET", f"/connectors/postgres-source{path}").text
        for path in ("", "/tasks", "/status")
    ]
    for process in (psutil.Process(found.pid) for found in pipeline.runtime.processes().values() if found.pid):
        shown += [*process.cmdline(), *process.environ().values()]
    cdcctl.run("doctor", "--bundle", "report.zip")
    with zipfile.ZipFile(cdcctl.folder / "report.zip") as bundle:
        assert "cdcctl-report/logs/connect.log" in bundle.namelist()
        shown += [bundle.read(name).decode() for name in bundle.namelist()]
    secrets = pipeline.home.secrets.read()
    for secret in (PASSWORD[:9], secrets.signing, secrets.hashing, secrets.api):
        assert not [text for text in shown if secret in text]
    assert (
        cdcctl.run("source", "shell", "-Atc", "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()").stdout
        == "t\n"
    )


def test_drills_and_load_leave_a_users_database_alone(trial):
    for command in (["load"], ["evolve", "add-column"], ["chaos", "drop-slot"], ["chaos", "inject-malformed"]):
        assert "demo only" in trial.cdcctl.fails(*command, code=2)


def test_another_source_is_refused(trial, source):
    source.sql("CREATE DATABASE another")
    assert "another source" in trial.cdcctl.fails("up", "--source", source.url("another"), code=2)


def copy_of(cdcctl, folder):
    # A file may go while it is being copied, so cp's exit code does not count.
    subprocess.run(["cp", "-a", cdcctl.home, folder], capture_output=True, check=False)
    return Cdcctl(folder)


def test_a_copy_of_the_folder_leaves_the_pipeline_alone(trial, tmp_path):
    copy = copy_of(trial.cdcctl, tmp_path)
    assert "is running from" in copy.fails("up", "--take-over", code=1)
    assert str(trial.cdcctl.folder) in copy.fails("down", "--release-slot", code=1)
    assert "nothing else" in copy.run("destroy", "--yes").stdout
    assert not copy.home.exists()
    trial.ends_exact(new_copies=[0, 0])


def test_a_changed_password_is_taken_up_by_the_next_up(trial, source):
    source.sql("ALTER ROLE reader PASSWORD 'a new one'")
    source.sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'reader'")
    assert "password" in trial.cdcctl.fails("up", code=3)
    trial.cdcctl.run("up", PGPASSWORD="a new one")
    trial.ends_exact(new_copies=[0, 0])


@pytest.mark.slow
def test_down_tells_of_the_slot_and_can_release_it(trial, source):
    cdcctl = trial.cdcctl
    assert "without limit" in cdcctl.run("down").stdout
    assert source.sql("SELECT count(*) FROM pg_replication_slots") == [(1,)]
    assert "stopped" in cdcctl.fails("wait", code=3)
    assert cdcctl.json("status", code=3)["healthy"] is False
    assert cdcctl.json("query", "SELECT count(*) FROM keyed")["rows"] == [
        list(source.sql("SELECT count(*) FROM keyed")[0])
    ]
    assert cdcctl.json("export", "while down.duckdb")["tables"] == 2
    with pytest.warns(notebook.StaleTableWarning, match="the pipeline is stopped"):
        assert len(notebook.query("FROM keyed", home=cdcctl.home)) == len(source.sql("TABLE keyed"))

    cdcctl.run("down", "--release-slot")
    assert source.sql("SELECT count(*) FROM pg_replication_slots") == [(0,)]
    trial.write()
    assert "cdcctl service install" in cdcctl.run("up").stderr
    trial.ends_exact(new_copies=[0, 1])


@pytest.mark.slow
def test_a_copy_of_a_stopped_pipeline_runs_it_only_when_told_to(trial, tmp_path):
    original = trial.cdcctl
    original.run("down")
    copy = copy_of(original, tmp_path)
    assert "--take-over" in copy.fails("up", code=1)
    copy.run("up", "--take-over")
    try:
        trial.cdcctl = copy
        trial.ends_exact(new_copies=[0, 0])
        assert "is running from" in original.fails("up", code=1)
    finally:
        copy.run("down")
    # Moved back, as to another disk: nothing is left where it last ran.
    shutil.rmtree(original.home)
    copy_of(copy, original.folder)
    shutil.rmtree(copy.home)
    assert "Nothing was removed" in original.fails("destroy", "--yes", code=1)
    original.run("up")
    trial.cdcctl = original
    trial.ends_exact(new_copies=[0, 0])
