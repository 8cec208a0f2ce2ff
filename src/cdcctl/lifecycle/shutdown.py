"""`down` and `destroy`."""

from collections.abc import Callable, Collection
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field

import psycopg

from cdcctl.clients import postgres
from cdcctl.errors import CdcctlError, Unreachable
from cdcctl.folder import origin
from cdcctl.folder.home import Home
from cdcctl.folder.jobs import JobSlot
from cdcctl.jobs import job_slots, reconciler
from cdcctl.lifecycle import ownership
from cdcctl.lifecycle.pipeline import Pipeline
from cdcctl.progress import Progress
from cdcctl.runtimes.external import cleanup
from cdcctl.runtimes.services import FLINK, KINDS
from cdcctl.source import capture, replication
from cdcctl.tables.patterns import exactly

# The keeper would restart the others, and each later group is needed by those before it to stop cleanly.
_ORDER = (("watchdog", "keeper"), ("connect", "loader", "registry", *FLINK))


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


def _runs_own_jobs(pipeline: Pipeline) -> bool:
    return bool(pipeline.config.jobs) and not pipeline.clusters and pipeline.is_running()


def stop_in_order(pipeline: Pipeline, names: Collection[str], *, savepoints: bool = True) -> None:
    first, second = ([name for name in group if name in names] for group in _ORDER)
    pipeline.runtime.stop(first)
    if savepoints and set(FLINK) & set(names) and _runs_own_jobs(pipeline):
        with suppress(CdcctlError):  # A job then goes on from its last checkpoint.
            reconciler.stop_all(pipeline)
    pipeline.runtime.stop(second)
    pipeline.runtime.stop([name for name in names if name not in first + second])


def stop_services(pipeline: Pipeline) -> None:
    stop_in_order(pipeline, list(KINDS))
    pipeline.runtime.close()


def down(pipeline: Pipeline, progress: Progress, *, release_slot: bool) -> Stopped:
    ownership.require_own(pipeline)
    was_running, retained, limit = pipeline.is_running(), None, None
    of_jobs: list[JobSlot] = []
    with pipeline.home.exclusively("down"), progress.step("Stopping"):
        stop_in_order(pipeline, [name for name in KINDS if name != "postgres"])
        left_running = stop_on_clusters(pipeline, release_slot=release_slot)
        try:
            with pipeline.source() as connection:
                if release_slot:
                    _release_slot(pipeline, connection)
                slot = replication.slot(connection, pipeline.slot)
                retained = slot.retained_bytes if slot else None
                limit = postgres.value(connection, "SELECT nullif(current_setting('max_slot_wal_keep_size'), '-1')")
            of_jobs = job_slots.find_all(pipeline)
        except (CdcctlError, psycopg.Error) as error:
            if release_slot:
                raise Unreachable(
                    f"The services are stopped, but the slot {pipeline.slot} was not released. {error}",
                    "Run `cdcctl down --release-slot` again while the source answers.",
                ) from error
        finally:
            stop_services(pipeline)
        if release_slot and pipeline.lease:
            pipeline.lease.renew()
    return Stopped(was_running, pipeline.slot, retained, limit, release_slot, left_running, of_jobs)


def stop_on_clusters(pipeline: Pipeline, *, release_slot: bool) -> str | None:
    """Returns why it could not. A slot is released only once nothing reads it, and only by the folder in charge."""
    if pipeline.lease is None:
        return None
    pipeline.runtime.close()
    try:
        pipeline.lease.renew()
        cleanup.stop(pipeline)
    except CdcctlError as error:
        if release_slot:
            raise
        return error.message
    return None


def _release_slot(pipeline: Pipeline, connection: postgres.Connection) -> None:
    ledger = pipeline.home.ledger.load()
    capture.give_up_slot(ledger, "the replication slot was released", fault=False)
    with suppress(OSError):  # On a full disk, the keeper finds out by itself.
        pipeline.home.ledger.save(ledger)
    replication.drop_slot(connection, pipeline.slot)
    job_slots.drop_all(pipeline, connection)


def to_destroy(home: Home) -> list[str]:
    """What `destroy` removes, for people to read."""
    if not home.exists():
        return []
    config = home.config.read()
    found = [f"the folder {home.path}, with the topics and the warehouse"]
    if ownership.is_copy(Pipeline(home)):
        return [f"{found[0]}, and nothing else, since it is a copy of the folder that ran the pipeline"]
    if config.settings.get("runtime") == "external":
        found = [f"the folder {home.path}, with the warehouse"]
        if not cleanup.is_run_from_here(Pipeline(home), trusting_folder=True):
            return [f"{found[0]}, and nothing else, since the pipeline is run from another folder"]
        found.append(f"the topics, subjects, connectors and jobs of {config.settings.get('topic_prefix', 'cdc')}")
    if config.settings.get("runtime") == "compose":
        found.append(f"the containers and volumes of the Compose project cdcctl-{config.id}")
    if (home.path / "keys").exists():
        found.append("its Snowflake keys (what is in Snowflake stays, until `cdcctl snowflake teardown`)")
    if config.demo:
        found.append("the demo's database")
    elif config.demo is False:
        found.append(f"the replication slot cdcctl_{config.id}")
        runs = {name: state.run for name, state in home.job_states.read().jobs.items() if state.run}
        found += [f"the replication slots of the job {name}" for name, run in runs.items() if run.slot]
        found += [f"the publication {config.publication}"] if config.owns_publication else []
    return found


def destroy(home: Home, progress: Progress, *, force: bool) -> list[str]:
    """Returns SQL for what is left in a source that could not be reached, which only `force` allows.

    What is left on a team's clusters comes with it, as comments.
    """
    pipeline, left = Pipeline(home), []
    with home.exclusively("destroy"), progress.step("Removing the pipeline"):
        if ownership.is_copy(pipeline):
            _remove_copy(home, force=force or origin.original(home) is not None)
            return []
        stop_in_order(pipeline, list(KINDS), savepoints=False)
        pipeline.runtime.close()
        if cleanup.is_run_from_here(pipeline, trusting_folder=force):
            left = _clean_clusters(cleanup.remove_writers, pipeline, force=force)
            if pipeline.config.demo is False:
                left += _clean_source(pipeline, force=force)
            with suppress(Unreachable) if force else nullcontext():
                pipeline.runtime.remove_data()
            left += _clean_clusters(cleanup.remove_data, pipeline, force=force)
            home.remove()
        else:
            _remove_copy(home, force=force)
    return left


def _remove_copy(home: Home, *, force: bool) -> None:
    if not (force or home.fenced.exists()):
        # It may be the only folder that is left, and without one the slot would hold WAL for good.
        raise CdcctlError(
            "This folder is a copy, or was moved, and does not run the pipeline. Nothing was removed.",
            "To remove the pipeline, run `cdcctl up --take-over` first. To remove this folder alone, add --force.",
        )
    home.remove()


def _clean_clusters(remove: Callable[[Pipeline], None], pipeline: Pipeline, *, force: bool) -> list[str]:
    try:
        if pipeline.clusters:
            remove(pipeline)
    except CdcctlError as error:
        left = (
            f"Some of what starts with {pipeline.settings.topic_prefix}. or {pipeline.scope} is still on the clusters."
        )
        if force:
            return [f"-- {left} {postgres.first_line(error)}."]
        raise Unreachable(
            f"{left} {error.message}", f"{error.fix} Then run `cdcctl destroy` again; or add --force to leave it."
        ) from error
    return []


def _clean_source(pipeline: Pipeline, *, force: bool) -> list[str]:
    config = pipeline.config
    try:
        with pipeline.source() as connection:
            connection.execute("SET lock_timeout = '30s'")
            _release_slot(pipeline, connection)
            if config.owns_publication:
                replication.drop_publication(connection, config.publication)
    except (CdcctlError, psycopg.Error) as error:
        left = [f"SELECT pg_drop_replication_slot('{pipeline.slot}');"]
        left += job_slots.sql_to_drop_all(pipeline)
        left += [f"DROP PUBLICATION {exactly(config.publication)};"] if config.owns_publication else []
        if force:
            return left
        raise Unreachable(
            f"The services are stopped, but the slot {pipeline.slot} is still in the source, holding WAL. {error}",
            f"Run `cdcctl destroy` again while the source answers; or add --force, and run there: {' '.join(left)}",
        ) from error
    return []
