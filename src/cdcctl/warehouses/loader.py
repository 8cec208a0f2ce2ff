"""The loader: reads the topics, and hands them to a warehouse's writer in batches."""

import gc
import logging
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import zip_longest

from confluent_kafka import OFFSET_BEGINNING, KafkaError, Message

from cdcctl.clients.kafka import Kafka, fault_of, is_end
from cdcctl.errors import CdcctlError, Unhealthy, Unreachable
from cdcctl.folder.home import Home
from cdcctl.tables.state import PipelineState
from cdcctl.topics import dead_letters
from cdcctl.topics.counting import TrafficCounter
from cdcctl.topics.delivery import Delivery
from cdcctl.value import Value
from cdcctl.warehouses import loader_server
from cdcctl.warehouses.backlog import Backlog
from cdcctl.warehouses.loaded import LoadedWarehouse, RolledBack, Sources, table_sources
from cdcctl.warehouses.transactions import Transactions

log = logging.getLogger(__name__)
_SMALL_BATCH = 1000
_LONGEST_REST_SECONDS = 0.15
_STUCK_SECONDS = 600
_REFRESH_SECONDS = 0.2
_PURGE_RETRY_SECONDS = 60
_COLLECT_SECONDS = 2


def _dumped(by_topic: Mapping[str, Value]) -> dict[str, object]:
    return {topic: value.model_dump() for topic, value in by_topic.items()}


class Loader:
    def __init__(self, home: Home, kafka: Kafka, warehouse: LoadedWarehouse) -> None:
        self._home = home
        self._kafka = kafka
        self._counter = TrafficCounter()
        self._writer = warehouse.open_writer(self._set_aside, self._counter.add)
        self._sources: Sources | None = None
        self._seen: tuple[object, ...] = ()
        self._reading: tuple[Backlog, Transactions] | None = None
        self._is_busy = False
        # Topics that were found to end, while some of their records were still to be applied.
        self._ended: set[str] = set()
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
        # Left to itself, Python's collector walks the waiting records again and again: a third of the loader's time.
        gc.disable()
        gc.freeze()
        collected_at = time.monotonic()
        while not stopping.is_set():
            self._turned_at = time.monotonic()
            if self._turned_at - collected_at > _COLLECT_SECONDS:
                collected_at = self._turned_at
                gc.collect()
            try:
                if self._turned_at - self._refreshed_at > _REFRESH_SECONDS and not self._writer.is_amid:
                    self._refreshed_at = self._turned_at
                    self._writer.maintain()
                    self._purge(self._follow())
                self._load()
            except RolledBack:
                self._assign()
        self._writer.close()

    def _deliveries(self) -> dict[str, object]:
        deliveries, errors = self._writer.deliveries, self._errors
        failing = {topic: deliveries[topic].but(error=error) for topic, error in errors.items() if topic in deliveries}
        commits = self._writer.commit_position
        restart = {self._home.topics.commits: Delivery(topic_id=commits.topic_id, position=commits.restart[0])}
        return _dumped(deliveries | failing | restart)

    def _health(self) -> dict[str, object]:
        if time.monotonic() - self._turned_at > _STUCK_SECONDS:
            raise Unhealthy("stuck in one batch")
        return {}

    def _set_aside(self, unreadable: Sequence[tuple[Message, str]]) -> None:
        topic_ids = {topic: delivery.topic_id for topic, delivery in self._writer.deliveries.items()}
        dead_letters.set_aside(self._home, self._kafka, unreadable, topic_ids)

    def _follow(self) -> PipelineState:
        """Returns the state that it went by."""
        pipeline_state, job_states = self._home.pipeline_state.read(), self._home.job_states.read()
        if any(now is not seen for now, seen in zip_longest((pipeline_state, job_states), self._seen)):
            tables = table_sources(self._home)
            outputs = [job.run.output for job in job_states.jobs.values() if job.run and job.run.output]
            sources = Sources(tables, outputs, set(job_states.jobs), pipeline_state.commits_topic_id or "")
            if sources != self._sources:
                self._writer.follow(sources)
                self._sources = sources
                self._assign()
            self._seen = pipeline_state, job_states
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
        """Starts to read from what the warehouse has committed."""
        assert self._sources is not None
        if self._reading:
            self._reading[0].close()
        commits, self._ended = self._home.topics.commits, set()
        starts = {topic: delivery.position for topic, delivery in self._writer.deliveries.items()}
        starts |= {commits: self._writer.commit_position.restart[0]} if self._sources.commits_topic_id else {}
        offsets = {topic: start or OFFSET_BEGINNING for topic, start in starts.items()}
        backlog = Backlog(
            self._kafka.consumer(offsets, **{"auto.offset.reset": "error"}),
            starts,
            [output.topic for output in self._sources.outputs],
        )
        self._reading = backlog, Transactions(self._writer, backlog, commits, self._sources.tables, self._find_lacking)

    def _find_lacking(self, topics: Collection[str]) -> list[str]:
        """Those that are gone, unreadable, or read to their ends. While Kafka is down, all tables wait alike."""
        assert self._reading is not None and self._sources is not None
        try:
            found, wanted = self._kafka.topics(topics), self._sources.tables
            ends = self._kafka.ends(
                [
                    name
                    for name, topic in found.items()
                    if topic.id == wanted[name].topic_id and name not in self._errors
                ]
            )
        except Unreachable:
            return []
        except CdcctlError:
            return [topic for topic in topics if topic in self._errors]
        return [topic for topic in topics if ends.get(topic, 0) <= self._reading[0].fetched[topic]]

    def _load(self) -> None:
        assert self._reading is not None
        backlog, transactions = self._reading
        records, events = backlog.fetch(0 if self._is_busy else _REFRESH_SECONDS)
        self._heed(events, records)
        began, shown = time.monotonic(), self._writer.deliveries
        self._is_busy = transactions.step() and bool(backlog.records)
        # A batch has a fixed cost, so without a rest a trickle of changes would take a whole core.
        is_trickle = self._writer.deliveries is not shown and len(records) < _SMALL_BATCH and not self._is_busy
        self._ended |= {end.topic() or "" for end in events if is_end(end)}
        if not self._writer.is_amid and (ended := self._ended - backlog.records.keys()):
            self._ended -= ended
            ends = {topic: backlog.fetched[topic] for topic in ended & backlog.fetched.keys()}
            if (end := ends.pop(self._home.topics.commits, None)) is not None:
                transactions.records_end_at(end)
            self._writer.passed(ends)
        if is_trickle:
            time.sleep(min((time.monotonic() - began) / 2, _LONGEST_REST_SECONDS))

    def _heed(self, events: Sequence[Message], records: Sequence[Message]) -> None:
        if self._errors:
            read = {message.topic() for message in (*records, *events) if not fault_of(message)}
            self._errors = {topic: error for topic, error in self._errors.items() if topic not in read}
        for event in events:
            topic, error = event.topic() or "", event.error()
            if error and error.code() == KafkaError._AUTO_OFFSET_RESET:
                if topic == self._home.topics.commits:
                    self._writer.restart_commits()
                else:
                    self._writer.rewind(topic, "its topic no longer has the place that the warehouse had reached")
                raise RolledBack
            if (fault := fault_of(event)) and self._errors.get(topic) != fault.str():
                log.warning("%s cannot be read: %s", topic, fault.str())
                self._errors = self._errors | {topic: fault.str()}
