"""Gives disk back, by deleting old records that no reader needs."""

import time

from cdcctl.clients.kafka import Kafka
from cdcctl.folder.home import Home
from cdcctl.warehouses.base import Warehouse


def trim_topics(home: Home, kafka: Kafka, warehouse: Warehouse) -> dict[str, int]:
    """Deletes what is older than the retention and behind every reader. Returns where each topic now starts."""
    deliveries = warehouse.positions()
    entries = [entry for entry in home.ledger.read().entries if entry.place.topic in deliveries]
    topics = kafka.topics([entry.place.topic for entry in entries])
    before = kafka.offsets_at(topics, max(0, time.time() - home.settings.retention_days * 86400))
    for topic in topics:
        before[topic] = min(
            before[topic], deliveries[topic].position if deliveries[topic].topic_id == topics[topic].id else 0
        )
    states = home.job_states.read().jobs
    for name in home.config.read().jobs:
        run = states[name].run if name in states else None
        read = kafka.group_offsets(run.id) if run else {}
        for entry in entries:
            if run and entry.place.id in run.inputs and entry.place.topic in before:
                before[entry.place.topic] = min(before[entry.place.topic], read.get(entry.place.topic, 0))
    starts = kafka.starts(before)
    kafka.trim({topic: offset for topic, offset in before.items() if offset > starts[topic]})
    return {topic: max(offset, starts[topic]) for topic, offset in before.items()}
