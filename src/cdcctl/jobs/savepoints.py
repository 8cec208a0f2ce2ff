"""Stops jobs such that they can go on, and finds the state to go on from."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from cdcctl.clients.flink import FlinkJob
from cdcctl.errors import CdcctlError
from cdcctl.folder.home import Home
from cdcctl.folder.jobs import JobRun
from cdcctl.jobs import job_builder
from cdcctl.runtimes.base import Runtime


def stop_with_savepoint(runtime: Runtime, job: FlinkJob, run: JobRun) -> None:
    """A job that cannot take one is cancelled, and later goes on from its last checkpoint."""
    if job.state == "RUNNING":
        with suppress(CdcctlError):
            runtime.flink.stop_with_savepoint(job.id, f"{job_builder.state_url(runtime, run)}/savepoints")
            return
    runtime.flink.cancel(job.id)


def stop_all(home: Home, runtime: Runtime) -> None:
    runs = {name: state.run for name, state in home.job_states.read().jobs.items() if state.run}
    ours = [job for job in runtime.flink.active_jobs() if job.name in runs]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda job: stop_with_savepoint(runtime, job, runs[job.name]), ours))


def states(runtime: Runtime, run: JobRun) -> list[Path]:
    """The run's checkpoints and savepoints, oldest first."""
    found = []
    for path in (runtime.checkpoints() / run.id).glob("*/*/_metadata"):
        with suppress(FileNotFoundError):  # Flink removes each checkpoint as the next is complete.
            found.append((path.stat().st_mtime_ns, path.parent))
    return [path for _, path in sorted(found)]


def newest_state(runtime: Runtime, run: JobRun) -> str | None:
    """Of state that this machine cannot see, only a savepoint that ended the job is sure to be the newest."""
    for path in states(runtime, run)[-1:]:
        return f"{job_builder.state_url(runtime, run)}/{path.parent.name}/{path.name}"
    if run.flink_id and runtime.flink.state(run.flink_id) == "FINISHED":
        savepoint = runtime.flink.last_checkpoint(run.flink_id, "savepoint")
        return str(savepoint["external_path"]) if savepoint else None
    return None


def remove_older_states(runtime: Runtime, run: JobRun) -> None:
    for folder in (runtime.checkpoints() / run.id).glob("*"):
        # A savepoint that `down` is taking must stay.
        if folder.name not in (run.flink_id, "savepoints"):
            shutil.rmtree(folder, ignore_errors=True)
    for savepoint in states(runtime, run)[:-1]:
        if savepoint.parent.name == "savepoints":
            shutil.rmtree(savepoint, ignore_errors=True)
