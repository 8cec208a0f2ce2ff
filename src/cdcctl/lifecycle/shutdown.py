"""`down`."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field

import psycopg

from cdcctl.clients import postgres
from cdcctl.errors import CdcctlError, Unreachable
from cdcctl.folder.jobs import JobSlot
from cdcctl.jobs import job_slots, savepoints
from cdcctl.lifecycle import ownership
from cdcctl.lifecycle.pipeline import Pipeline
from cdcctl.progress import Progress
from cdcctl.runtimes import sequencing
from cdcctl.runtimes.services import KINDS
from cdcctl.source import capture, replication
from cdcctl.source.connecting import connect_to_source


@dataclass(frozen=True)
class Stopped:
    was_running: bool
    slot: str
    # None if the source could not be asked, or has no such slot.
    retained_wal_bytes: int | None
    wal_limit: str | None
    slot_released: bool
    # What could not be stopped on a team's clusters, or was not this folder's to stop.
    left_running: str | None = None
    # Those of jobs that read the source themselves.
    job_slots: list[JobSlot] = field(default_factory=list)


def stop_own_jobs(pipeline: Pipeline) -> None:
    """Before a Flink of the pipeline's own stops."""
    if pipeline.home.config.read().jobs and pipeline.runtime.owns_services and pipeline.home.is_running():
        with suppress(CdcctlError):  # A job then goes on from its last checkpoint.
            savepoints.stop_all(pipeline.home, pipeline.runtime)


def _stop(pipeline: Pipeline, names: Collection[str]) -> None:
    sequencing.stop_in_order(pipeline.runtime, names, lambda: stop_own_jobs(pipeline))


def stop_services(pipeline: Pipeline) -> None:
    _stop(pipeline, list(KINDS))
    pipeline.runtime.close()


def down(pipeline: Pipeline, progress: Progress, *, release_slot: bool) -> Stopped:
    ownership.require_own(pipeline)
    was_running, retained, limit = pipeline.home.is_running(), None, None
    of_jobs: list[JobSlot] = []
    with pipeline.home.exclusively("down"), progress.step("Stopping"):
        _stop(pipeline, [name for name in KINDS if name != "postgres"])
        left_running = stop_on_clusters(pipeline, release_slot=release_slot)
        try:
            with connect_to_source(pipeline.home) as connection:
                if release_slot:
                    release_slots(pipeline, connection)
                slot = replication.slot(connection, pipeline.home.slot)
                retained = slot.retained_bytes if slot else None
                limit = postgres.value(connection, "SELECT nullif(current_setting('max_slot_wal_keep_size'), '-1')")
            of_jobs = job_slots.find_all(pipeline.home)
        except (CdcctlError, psycopg.Error) as error:
            if release_slot:
                raise Unreachable(
                    f"The services are stopped, but the slot {pipeline.home.slot} was not released. {error}",
                    "Run `cdcctl down --release-slot` again while the source answers.",
                ) from error
        finally:
            stop_services(pipeline)
        if release_slot:
            pipeline.runtime.renew_claim()
    return Stopped(was_running, pipeline.home.slot, retained, limit, release_slot, left_running, of_jobs)


def stop_on_clusters(pipeline: Pipeline, *, release_slot: bool) -> str | None:
    """Returns why it could not. A slot is released only once nothing reads it, and only by the folder in charge."""
    if pipeline.runtime.owns_services:
        return None
    pipeline.runtime.close()
    try:
        pipeline.runtime.renew_claim()
        pipeline.runtime.stop_connectors(pipeline.workload)
        if pipeline.home.config.read().jobs:
            savepoints.stop_all(pipeline.home, pipeline.runtime)
    except CdcctlError as error:
        if release_slot:
            raise
        return error.message
    return None


def release_slots(pipeline: Pipeline, connection: postgres.Connection) -> None:
    pipeline_state = pipeline.home.pipeline_state.load()
    capture.give_up_slot(pipeline_state, "the replication slot was released", fault=False)
    with suppress(OSError):  # On a full disk, the keeper finds out by itself.
        pipeline.home.pipeline_state.save(pipeline_state)
    replication.drop_slot(connection, pipeline.home.slot)
    job_slots.drop_all(pipeline.home, connection)
