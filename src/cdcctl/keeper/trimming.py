"""Gives disk back, by deleting old records that no reader needs."""

import time
from collections.abc import Sequence

from cdcctl.clients.kafka import Kafka
from cdcctl.folder.home import Home
from cdcctl.warehouses.base import Warehouse


def trim_topics(home: Home, kafka: Kafka, warehouses: Sequence[Warehouse]) -> dict[str, int]:
    """Deletes what is older than the retention and behind every reader. Returns where each topic now starts."""
    readers = [warehouse.positions() for warehouse in warehouses]
    table_states = [
        table_state
        for table_state in home.pipeline_state.read().tables
        if all(table_state.route.topic in deliveries for deliveries in readers)
    ]
    topics = kafka.topics([home.topics.commits, *(table_state.route.topic for table_state in table_states)])
    before = kafka.offsets_at(topics, max(0, time.time() - home.settings.retention_days * 86400))
    for deliveries in readers:
        for topic in topics.keys() & deliveries.keys():
            is_same = deliveries[topic].topic_id == topics[topic].id
            before[topic] = min(before[topic], deliveries[topic].position if is_same else 0)
    states = home.job_states.read().jobs
    for name in home.config.read().jobs:
        run = states[name].run if name in states else None
        read = kafka.group_offsets(run.id) if run else {}
        if (commits := home.topics.commits) in read.keys() & before.keys():
            before[commits] = min(before[commits], read[commits])
        for table_state in table_states:
            if run and table_state.route.id in run.inputs and table_state.route.topic in before:
                before[table_state.route.topic] = min(
                    before[table_state.route.topic], read.get(table_state.route.topic, 0)
                )
    starts = kafka.starts(before)
    kafka.trim({topic: offset for topic, offset in before.items() if offset > starts[topic]})
    return {topic: max(offset, starts[topic]) for topic, offset in before.items()}
