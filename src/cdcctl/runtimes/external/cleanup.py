"""What `down` and `destroy` do on a team's clusters. They touch only what this pipeline's own records name."""

import time

from cdcctl.errors import CdcctlError, Unhealthy
from cdcctl.jobs import reconciler
from cdcctl.lifecycle.pipeline import Pipeline
from cdcctl.runtimes.external.lease import Fenced, PrefixTaken
from cdcctl.source import source_connector
from cdcctl.tables import names
from cdcctl.warehouses.snowflake.sink import SINKS

_STOP_SECONDS = 60


def is_run_from_here(pipeline: Pipeline, *, trusting_folder: bool = False) -> bool:
    """False in a copy of the folder, which must leave the clusters and the source alone."""
    if pipeline.lease is None:
        return True
    if not pipeline.lease.was_claimed_here() or pipeline.home.fenced.exists():
        return False
    try:
        pipeline.lease.require_no_other_holder()
    except (Fenced, PrefixTaken):
        return False
    except CdcctlError:
        if not trusting_folder:
            raise
    return True


def _own_connectors(pipeline: Pipeline) -> set[str]:
    return {source_connector.NAME, *(sink.name(pipeline) for sink in SINKS)}


def _all_connectors(pipeline: Pipeline) -> set[str]:
    return {*_own_connectors(pipeline), *pipeline.config.connectors}


def _stop_connectors(pipeline: Pipeline, names: set[str]) -> set[str]:
    """Returns those that exist, once they have no task."""
    connect, deadline = pipeline.connect, time.monotonic() + _STOP_SECONDS
    existing = connect.statuses().keys() & names
    for name in existing:
        connect.stop(name)
    while busy := [name for name, status in connect.statuses().items() if name in existing and status.tasks]:
        if time.monotonic() > deadline:
            raise Unhealthy(f"Connect has not stopped {pipeline.scope}{busy[0]}.", "See the workers' logs.")
        time.sleep(0.2)
    return existing


def stop(pipeline: Pipeline) -> None:
    """The jobs stop with a savepoint, and the connectors keep their offsets."""
    _stop_connectors(pipeline, _own_connectors(pipeline))
    if pipeline.config.jobs:
        reconciler.stop_all(pipeline)


def topics(pipeline: Pipeline) -> list[str]:
    """Without the jobs' topics, and with the lease last."""
    own = pipeline.topics
    tables = [entry.place.topic for entry in pipeline.home.ledger.read().entries]
    return [*tables, own.barriers, own.heartbeat, own.dead_letters, own.offsets, own.lease]


def remove_writers(pipeline: Pipeline) -> None:
    states = pipeline.home.job_states.read().jobs
    for job in pipeline.flink.active_jobs() if states and pipeline.settings.flink_url else ():
        if job.name in states:
            pipeline.flink.cancel(job.id)
    # Stopped first: on brokers that make topics by themselves, a last write would bring one back.
    for name in _stop_connectors(pipeline, _all_connectors(pipeline)):
        pipeline.connect.delete(name)


def remove_data(pipeline: Pipeline) -> None:
    """The lease goes last, so that a removal that was cut short can be finished, and no other takes the prefix."""
    kafka, states = pipeline.remote_kafka, pipeline.home.job_states.read().jobs.values()
    made = {name for entry in pipeline.home.ledger.read().entries for name in names.subjects(entry.place.topic)}
    for subject in made.intersection(pipeline.registry.subjects(deleted=True)):
        pipeline.registry.delete(subject)
    sinks = [f"connect-{pipeline.scope}{name}" for name in _all_connectors(pipeline)]
    kafka.delete_groups([*(state.run.id for state in states if state.run), *sinks])
    for_jobs = {name: id_ for state in states for name, id_ in state.topics.items()}
    *others, lease = topics(pipeline)
    kafka.delete_topics(
        [*others, *(name for name, now in kafka.topics(for_jobs).items() if for_jobs[name] in ("", now.id))]
    )
    kafka.delete_topics([lease])
