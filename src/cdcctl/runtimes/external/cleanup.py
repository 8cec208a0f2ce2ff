"""What `down` and `destroy` do on a team's clusters. They touch only what this pipeline's own records name."""

import time

from cdcctl.clients.connect import Connect
from cdcctl.clients.flink import Flink
from cdcctl.clients.kafka import Kafka
from cdcctl.clients.registry import Registry
from cdcctl.errors import Unhealthy
from cdcctl.folder.home import Home
from cdcctl.tables import names

_STOP_SECONDS = 60


def stop_connectors(connect: Connect, names: set[str]) -> set[str]:
    """Returns those that exist, once they have no task."""
    deadline = time.monotonic() + _STOP_SECONDS
    existing = connect.statuses().keys() & names
    for name in existing:
        connect.stop(name)
    while busy := [name for name, status in connect.statuses().items() if name in existing and status.tasks]:
        if time.monotonic() > deadline:
            raise Unhealthy(f"Connect has not stopped {connect.scope}{busy[0]}.", "See the workers' logs.")
        time.sleep(0.2)
    return existing


def topics(home: Home) -> list[str]:
    """Without the jobs' topics, and with the lease last."""
    own = home.topics
    tables = [table_state.route.topic for table_state in home.pipeline_state.read().tables]
    return [*tables, own.barriers, own.commits, own.watermarks, own.heartbeat, own.dead_letters, own.offsets, own.lease]


def remove_writers(home: Home, connect: Connect, flink: Flink, connectors: set[str]) -> None:
    states = home.job_states.read().jobs
    for job in flink.active_jobs() if states and home.settings.flink_url else ():
        if job.name in states:
            flink.cancel(job.id)
    # Stopped first: on brokers that make topics by themselves, a last write would bring one back.
    for name in stop_connectors(connect, connectors):
        connect.delete(name)


def remove_topics(home: Home, kafka: Kafka, registry: Registry, sinks_groups: list[str]) -> None:
    """The lease goes last, so that a removal that was cut short can be finished, and no other takes the prefix."""
    states = home.job_states.read().jobs.values()
    made = {
        name for table_state in home.pipeline_state.read().tables for name in names.subjects(table_state.route.topic)
    }
    for subject in made.intersection(registry.subjects(deleted=True)):
        registry.delete(subject)
    kafka.delete_groups([*(state.run.id for state in states if state.run), *sinks_groups])
    for_jobs = {name: id_ for state in states for name, id_ in (state.topics | state.service_topics).items()}
    *others, lease = topics(home)
    kafka.delete_topics(
        [*others, *(name for name, now in kafka.topics(for_jobs).items() if for_jobs[name] in ("", now.id))]
    )
    kafka.delete_topics([lease])
