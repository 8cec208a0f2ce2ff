"""The topics that jobs write. A topic is a job's own only if it was made for that job."""

import itertools
import re
from collections.abc import Callable, Mapping

from cdcctl.clients.kafka import Kafka
from cdcctl.folder.home import Home
from cdcctl.folder.jobs import JobState
from cdcctl.runtimes.base import Runtime
from cdcctl.tables.names import JOBS_SCHEMA

_LEGAL = re.compile(r"[A-Za-z0-9_-][A-Za-z0-9._-]{0,248}")


def _folded(topic: str) -> str:
    # Kafka takes "." and "_" for the same, and its folders may be on a disk that ignores case.
    return topic.lower().replace(".", "_")


def _own(kafka: Kafka, made: Mapping[str, str]) -> list[str]:
    return [name for name, topic in kafka.topics(made).items() if made[name] in ("", topic.id)]


def obstacle(home: Home, runtime: Runtime, job: str, topic: str) -> str | None:
    """Why the job may not write to this topic."""
    if not _LEGAL.fullmatch(topic):
        return "is not a name that Kafka allows"
    if not topic.startswith(runtime.scope):
        return f"does not start with {runtime.scope}, as every name on a shared cluster must: write '${{prefix}}-...'"
    prefix = re.escape(_folded(home.settings.topic_prefix))
    reserved = rf"_.*|connect-.*|kafkasql-.*|registry-.*|{prefix}_.+_.+" if not runtime.scope else ""
    if re.fullmatch(reserved, _folded(topic)) or topic in vars(home.topics).values():
        return "is a name that the pipeline keeps for itself"
    states = home.job_states.read().jobs
    claims = {name: [*state.topics, *state.service_topics] for name, state in states.items()}
    for name, wanted in home.config.read().jobs.items():
        claims[name] = [*claims.get(name, []), *(wanted.design.topics if wanted.design else [])]
    for other, topics in claims.items():
        if other != job and _folded(topic) in map(_folded, topics):
            return f"belongs to the job {other}"
    return None


def for_result(home: Home, runtime: Runtime, job: str) -> str:
    """The job's own name, where no one else has it."""
    own = _own(runtime.kafka, home.job_states.read().jobs.get(job, JobState()).topics)
    taken = {_folded(topic) for topic in runtime.kafka.topic_names() if topic not in own}
    names = itertools.chain([job], (f"{JOBS_SCHEMA}-{job}-{number}" for number in itertools.count(1)))
    candidates = (runtime.scope + name for name in names)
    return next(name for name in candidates if _folded(name) not in taken and not obstacle(home, runtime, job, name))


def make(kafka: Kafka, made: dict[str, str], compacted: Mapping[str, bool], save: Callable[[], None]) -> None:
    """Makes those that do not exist, and notes their ids in `made`. One that does exist stays its maker's."""
    existing = kafka.topics(compacted)
    made |= {name: "" for name in compacted if name not in existing}
    save()
    configs = {
        name: {"cleanup.policy": "compact" if compacted[name] else "delete"}
        for name in compacted
        if made.get(name) == ""
    }
    made |= {name: topic.id for name, topic in kafka.ensure_topics(configs).items()}


def are_intact(kafka: Kafka, made: Mapping[str, str]) -> bool:
    return len(_own(kafka, made)) == len(made)


def delete(kafka: Kafka, made: dict[str, str]) -> None:
    kafka.delete_topics(_own(kafka, made))
    made.clear()
