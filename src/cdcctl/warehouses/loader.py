"""The loader: reads the topics, and hands them to a warehouse's writer in batches."""

import logging
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Message

from cdcctl.clients.kafka import Kafka, fault_of, is_end
from cdcctl.errors import CdcctlError, Unhealthy
from cdcctl.folder.home import Home
from cdcctl.folder.jobs import Output
from cdcctl.tables.state import PipelineState
from cdcctl.topics import dead_letters
from cdcctl.topics.counting import TrafficCounter
from cdcctl.value import Value
from cdcctl.warehouses import loader_server
from cdcctl.warehouses.loaded import LoadedWarehouse

log = logging.getLogger(__name__)
_BATCH_RECORDS = 100_000
_BATCH_BYTES = 48 << 20
_SMALL_BATCH = 1000
_LONGEST_REST_SECONDS = 0.15
_STUCK_SECONDS = 600
_REFRESH_SECONDS = 0.2
_PURGE_RETRY_SECONDS = 60


def _dumped(by_topic: Mapping[str, Value]) -> dict[str, object]:
    return {topic: value.model_dump() for topic, value in by_topic.items()}


class Loader:
    def __init__(self, home: Home, kafka: Kafka, warehouse: LoadedWarehouse) -> None:
        self._home = home
        self._kafka = kafka
        self._counter = TrafficCounter()
        self._writer = warehouse.open_writer(self._set_aside, self._counter.add)
        self._sources: tuple[dict[str, str], list[Output], set[str]] | None = None
        self._consumer: Consumer | None = None
        # By topic, why it cannot be read just now.
        self._errors: dict[str, str] = {}
        self._purged = self._writer.purged()
        self._purge_failure: str | None = None
        self._purge_after = 0.0
        self._refreshed_at = self._turned_at = time.monotonic()

    def run(self, stopping: threading.Event) -> None:
        self._follow()
        pages: dict[str, Callable[[], object]] = {
            "/health": self._health,
            "/alive": dict,
            "/purged": lambda: {"ids": list(self._purged), "failure": self._purge_failure},
            "/deliveries": self._deliveries,
            "/traffic": lambda: _dumped(self._counter.by_topic),
        }
        login = self._home.secrets.read().logins.of_service("loader")
        assert login is not None
        loader_server.serve(self._home.config.read().ports["loader"], login, pages, self._writer.routes())
        self._writer.migrate()
        while not stopping.is_set():
            self._turned_at = time.monotonic()
            if self._turned_at - self._refreshed_at > _REFRESH_SECONDS:
                self._refreshed_at = self._turned_at
                self._writer.maintain()
                self._purge(self._follow())
            self._load()
        self._writer.close()

    def _deliveries(self) -> dict[str, object]:
        deliveries, errors = self._writer.deliveries, self._errors
        failing = {topic: deliveries[topic].but(error=error) for topic, error in errors.items() if topic in deliveries}
        return _dumped(deliveries | failing)

    def _health(self) -> dict[str, object]:
        if time.monotonic() - self._turned_at > _STUCK_SECONDS:
            raise Unhealthy("stuck in one batch")
        return {}

    def _set_aside(self, unreadable: Sequence[tuple[Message, str]]) -> None:
        topic_ids = {topic: delivery.topic_id for topic, delivery in self._writer.deliveries.items()}
        dead_letters.set_aside(self._home, self._kafka, unreadable, topic_ids)

    def _follow(self) -> PipelineState:
        """Returns the state that it went by."""
        pipeline_state, jobs = self._home.pipeline_state.read(), self._home.job_states.read().jobs
        tables = {
            table_state.route.topic: table_state.topic_id
            for table_state in pipeline_state.tables
            if table_state.topic_id
        }
        outputs = [job.run.output for job in jobs.values() if job.run and job.run.output]
        if (tables, outputs, set(jobs)) != self._sources:
            self._sources = tables, outputs, set(jobs)
            self._writer.follow(tables, outputs, jobs.keys())
            self._assign()
        return pipeline_state

    def _purge(self, pipeline_state: PipelineState) -> None:
        if not pipeline_state.to_purge_from_warehouse(self._purged) or time.monotonic() < self._purge_after:
            return
        table_states = pipeline_state.to_purge_from_warehouse(())
        log.info("Purging %s", ", ".join(table_state.route.label for table_state in table_states))
        self._turned_at = math.inf  # However long it takes, the loader is not stuck.
        try:
            self._writer.purge(table_states)
        except CdcctlError as error:
            log.warning("The purge failed: %s", error.message)
            self._purge_failure, self._purge_after = error.message, time.monotonic() + _PURGE_RETRY_SECONDS
        else:
            # In place, since an exit would count as a crash.
            os.execv(sys.executable, sys.orig_argv)

    def _assign(self) -> None:
        if self._consumer:
            self._consumer.close()
        starts = {topic: delivery.position or OFFSET_BEGINNING for topic, delivery in self._writer.deliveries.items()}
        self._consumer = self._kafka.consumer(starts, **{"auto.offset.reset": "error"})

    def _load(self) -> None:
        assert self._consumer is not None
        first = self._consumer.poll(_REFRESH_SECONDS)
        messages, size = ([first], len(first)) if first is not None else ([], 0)
        while messages and len(messages) < _BATCH_RECORDS and size < _BATCH_BYTES:
            if not (more := self._consumer.consume(10_000, 0)):
                break
            messages += more
            size += sum(map(len, more))
        events = [message for message in messages if message.error()]
        ends = {event.topic() or "": event.offset() or 0 for event in events if is_end(event)}
        if messages:
            began = time.monotonic()
            records = [message for message in messages if not message.error()] if events else messages
            self._writer.apply(records, ends)
            # A batch has a fixed cost, so without a rest a trickle of changes would take a whole core.
            if len(events) < len(messages) < _SMALL_BATCH:
                time.sleep(min(2 * (time.monotonic() - began), _LONGEST_REST_SECONDS))
        self._heed(events, messages)

    def _heed(self, events: Sequence[Message], messages: Sequence[Message]) -> None:
        if self._errors:
            read = {message.topic() for message in messages if not fault_of(message)}
            self._errors = {topic: error for topic, error in self._errors.items() if topic not in read}
        for event in events:
            topic, error = event.topic() or "", event.error()
            if error and error.code() == KafkaError._AUTO_OFFSET_RESET:
                self._writer.rewind(topic, "its topic no longer has the place that the warehouse had reached")
                self._assign()
            elif (fault := fault_of(event)) and self._errors.get(topic) != fault.str():
                log.warning("%s cannot be read: %s", topic, fault.str())
                self._errors = self._errors | {topic: fault.str()}
