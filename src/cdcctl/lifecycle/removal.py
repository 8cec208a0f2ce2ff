"""`destroy`."""

from collections.abc import Callable
from contextlib import nullcontext, suppress

import psycopg

from cdcctl.clients import postgres
from cdcctl.errors import CdcctlError, Unreachable
from cdcctl.folder import origin
from cdcctl.folder.home import Home
from cdcctl.jobs import job_slots
from cdcctl.lifecycle import autostart
from cdcctl.lifecycle.pipeline import Pipeline
from cdcctl.lifecycle.shutdown import release_slots
from cdcctl.progress import Progress
from cdcctl.runtimes import sequencing
from cdcctl.runtimes.services import KINDS
from cdcctl.runtimes.workload import Workload
from cdcctl.source import replication
from cdcctl.source.connecting import connect_to_source
from cdcctl.tables.patterns import exactly


def to_destroy(home: Home) -> list[str]:
    """What `destroy` removes, for people to read."""
    if not home.exists():
        return []
    pipeline, config = Pipeline(home), home.config.read()
    runtime = pipeline.runtime
    found = [f"the folder {home.path}, with {'the topics and ' * runtime.owns_services}the warehouse"]
    found[0] += ", whose history cannot be copied again" * any(table.history for table in home.report.read().tables)
    if runtime.is_copy():
        return [f"{found[0]}, and nothing else, since it is a copy of the folder that ran the pipeline"]
    if not runtime.is_run_from_here(trusting_folder=True):
        return [f"{found[0]}, and nothing else, since the pipeline is run from another folder"]
    found += runtime.belongings()
    found += [f"the service {path}"] if (path := autostart.service(home).path).exists() else []
    for warehouse in (*pipeline.warehouses, *pipeline.former_warehouses):
        found += warehouse.destroy(dry_run=True)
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
    # First, since it runs `down` as it ends. A copy of the folder has the same id, and must leave it alone.
    if not pipeline.runtime.is_copy():
        autostart.service(home).uninstall()
    with home.exclusively("destroy"), progress.step("Removing the pipeline"):
        if pipeline.runtime.is_copy():
            _remove_copy(home, force=force or origin.original(home) is not None)
            return []
        sequencing.stop_in_order(pipeline.runtime, list(KINDS), stop_jobs=lambda: None)
        pipeline.runtime.close()
        if pipeline.runtime.is_run_from_here(trusting_folder=force):
            left = _clean_clusters(pipeline.runtime.remove_writers, pipeline, force=force)
            if pipeline.home.config.read().demo is False:
                left += _clean_source(pipeline, force=force)
            with suppress(Unreachable) if force else nullcontext():
                pipeline.runtime.remove_data()
            left += _clean_clusters(pipeline.runtime.remove_topics, pipeline, force=force)
            for warehouse in (*pipeline.warehouses, *pipeline.former_warehouses):
                warehouse.destroy(dry_run=False)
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


def _clean_clusters(remove: Callable[[Workload], None], pipeline: Pipeline, *, force: bool) -> list[str]:
    try:
        remove(pipeline.workload)
    except CdcctlError as error:
        starts = f"{pipeline.home.settings.topic_prefix}. or {pipeline.runtime.scope}"
        left = f"Some of what starts with {starts} is still on the clusters."
        if force:
            return [f"-- {left} {postgres.first_line(error)}."]
        raise Unreachable(
            f"{left} {error.message}", f"{error.fix} Then run `cdcctl destroy` again; or add --force to leave it."
        ) from error
    return []


def _clean_source(pipeline: Pipeline, *, force: bool) -> list[str]:
    config = pipeline.home.config.read()
    try:
        with connect_to_source(pipeline.home) as connection:
            connection.execute("SET lock_timeout = '30s'")
            release_slots(pipeline, connection)
            if config.owns_publication:
                replication.drop_publication(connection, config.publication)
    except (CdcctlError, psycopg.Error) as error:
        left = [f"SELECT pg_drop_replication_slot('{pipeline.home.slot}');"]
        left += job_slots.sql_to_drop_all(pipeline.home)
        left += [f"DROP PUBLICATION {exactly(config.publication)};"] if config.owns_publication else []
        if force:
            return left
        raise Unreachable(
            f"The services are stopped, but the slot {pipeline.home.slot} is still in the source, holding WAL. {error}",
            f"Run `cdcctl destroy` again while the source answers; or add --force, and run there: {' '.join(left)}",
        ) from error
    return []
