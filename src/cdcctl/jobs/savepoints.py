"""Stops jobs such that they can go on."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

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
