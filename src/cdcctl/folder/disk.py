"""Room on the pipeline's disk, and giving it back by trimming topics."""

import shutil
import time

from cdcctl.errors import Unhealthy
from cdcctl.lifecycle.pipeline import Pipeline

# Enough for the services to finish what they hold, and to shut down cleanly.
RESERVE_BYTES = 256 * 10**6


def free_bytes(pipeline: Pipeline) -> int:
    return shutil.disk_usage(pipeline.home.path).free


def shortage(pipeline: Pipeline) -> Unhealthy | None:
    free = free_bytes(pipeline)
    if free >= RESERVE_BYTES:
        return None
    return Unhealthy(
        f"The disk of {pipeline.home.path} is full, with {free // 10**6} MB left, so the source is not being read.",
        "Make room. The pipeline then goes on by itself, and loses nothing; meanwhile the slot holds the source's WAL.",
    )


def trim_topics(pipeline: Pipeline) -> dict[str, int]:
    """Deletes what is older than the retention and behind every reader. Returns where each topic now starts."""
    kafka, deliveries = pipeline.kafka, pipeline.warehouse.deliveries()
    entries = [entry for entry in pipeline.home.ledger.read().entries if entry.place.topic in deliveries]
    topics = kafka.topics([entry.place.topic for entry in entries])
    before = kafka.offsets_at(topics, max(0, time.time() - pipeline.settings.retention_days * 86400))
    for topic in topics:
        before[topic] = min(
            before[topic], deliveries[topic].position if deliveries[topic].topic_id == topics[topic].id else 0
        )
    states = pipeline.home.job_states.read().jobs
    for name in pipeline.config.jobs:
        run = states[name].run if name in states else None
        read = kafka.group_offsets(run.id) if run else {}
        for entry in entries:
            if run and entry.place.id in run.inputs and entry.place.topic in before:
                before[entry.place.topic] = min(before[entry.place.topic], read.get(entry.place.topic, 0))
    starts = kafka.starts(before)
    kafka.trim({topic: offset for topic, offset in before.items() if offset > starts[topic]})
    return {topic: max(offset, starts[topic]) for topic, offset in before.items()}
