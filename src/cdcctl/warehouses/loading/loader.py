"""The loader: reads the topics, and hands them to a warehouse's writer in batches."""

import gc
import logging
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import zip_longest

from confluent_kafka import OFFSET_BEGINNING, KafkaError, Message
from starlette.routing import Route, Router

from cdcctl.clients.kafka import Kafka, fault_of, is_end
from cdcctl.clients.record_batches import BatchFetcher
from cdcctl.errors import CdcctlError, Unhealthy, Unreachable
from cdcctl.folder.home import Home
from cdcctl.folder.logins import KafkaLogin
from cdcctl.runtimes.services import KINDS
from cdcctl.tables.state import TableState
from cdcctl.topics import dead_letters
from cdcctl.topics.counting import TrafficCounter
from cdcctl.topics.delivery import Delivery
from cdcctl.warehouses.loading import purging, server
from cdcctl.warehouses.loading.backlog import Backlog
from cdcctl.warehouses.loading.batch_writer import BatchWriter
from cdcctl.warehouses.loading.bulk import BulkReader
from cdcctl.warehouses.loading.faults import Blocked, Diverged, Locked, Outage, RolledBack
from cdcctl.warehouses.loading.transactions import Transactions
from cdcctl.warehouses.loading.warehouse import LoadedWarehouse
from cdcctl.warehouses.sources import Sources, table_sources

log = logging.getLogger(__name__)
_SMALL_BATCH = 1000
# Other tables' changes queue behind the records of a copy that were fetched ahead.
_FETCHING = {"auto.offset.reset": "error", "queued.min.messages": 30_000, "enable.auto.offset.store": False}
_LONGEST_REST_SECONDS = 0.15
_STUCK_SECONDS = 600
_REFRESH_SECONDS = 0.2
_BULK_SECONDS = 0.04
_PURGE_RETRY_SECONDS = 60
# For the objects that are new, and for all, which takes long among thousands of tables.
_COLLECT_SECONDS, _COLLECT_ALL_SECONDS = 2, 300
_REOPEN_SECONDS = 1
_EXPIRY_SECONDS = 3600


class Loader:
    _writer: BatchWriter

    def __init__(self, home: Home, kafka: Kafka, login: KafkaLogin, warehouse: LoadedWarehouse) -> None:
        self._home = home
        self._kafka = kafka
        self._login = login
        self._warehouse = warehouse
        self._counter = TrafficCounter()
        self._sources: Sources | None = None
        self._seen: tuple[object, ...] = ()
        self._reading: tuple[Backlog, Transactions, BulkReader] | None = None
        self._is_busy = False
        # Topics that were found to end, while some of their records were still to be applied.
        self._ended: set[str] = set()
        # By topic, why it cannot be read just now.
        self._errors: dict[str, str] = {}
        self._outage: Outage | None = None
        self._is_serving = False
        self._store_routes = Router()
        self._purged: set[str] = set()
        self._to_purge: list[TableState] = []
        self._purge_failure: str | None = None
        self._purge_after = 0.0
        self._expired_at = -math.inf
        self._refreshed_at = self._turned_at = self._collected_at = self._all_collected_at = time.monotonic()

    def run(self, stopping: threading.Event) -> None:
        # Left to itself, Python's collector walks the waiting records again and again: a third of the loader's time.
        gc.disable()
        gc.freeze()
        while not stopping.is_set():
            self._turned_at = time.monotonic()
            try:
                with closing(self._warehouse.open_store()) as store:
                    self._writer = BatchWriter(store, self._set_aside, self._counter.add)
                    self._load_until(stopping)
            except Outage as outage:
                if self._outage is None or self._outage.message != outage.message:
                    log.warning("%s", outage.message)
                self._outage = outage
                self._serve([])
                gc.collect()
                stopping.wait(_REOPEN_SECONDS)

    def _serve(self, routes: list[Route]) -> None:
        self._store_routes.routes = [*routes]
        pages: dict[str, Callable[[], object]] = {
            "/health": self._health,
            "/alive": dict,
            "/purged": lambda: {"ids": list(self._purged), "failure": self._purge_failure},
            "/deliveries": self._deliveries,
            "/traffic": lambda: self._counter.by_topic,
        }
        service = self._warehouse.loader_service
        login = self._home.secrets.read().logins.of_service(service)
        if login and not self._is_serving:
            server.serve(self._home.config.read().ports[KINDS[service].ports[0]], login, pages, self._store_routes)
            self._is_serving = True

    def _load_until(self, stopping: threading.Event) -> None:
        writer, self._seen = self._writer, ()
        with writer.store.explaining():
            self._purged = writer.store.purged()
        while not self._seen:
            with suppress(RolledBack):
                self._sources = None
                self._follow()
        self._outage = None
        self._serve(writer.store.routes())
        while not stopping.is_set():
            self._turned_at = time.monotonic()
            self._collect_garbage()
            try:
                if self._turned_at - self._refreshed_at > _REFRESH_SECONDS and not writer.is_amid:
                    self._refreshed_at = self._turned_at
                    self._refresh()
                self._load()
            except RolledBack:
                self._assign()
        writer.roll_back()

    def _collect_garbage(self) -> None:
        if self._turned_at - self._all_collected_at > _COLLECT_ALL_SECONDS:
            self._all_collected_at = self._turned_at
            gc.collect()
        elif self._turned_at - self._collected_at > _COLLECT_SECONDS:
            self._collected_at = self._turned_at
            gc.collect(1)

    def _refresh(self) -> None:
        writer, kept_seconds = self._writer, self._home.settings.history_days * 86400
        self._follow()
        self._purge()
        writer.tend()
        with writer.store.explaining():
            writer.store.maintain()
            is_released = writer.holds.release()
        if is_released:
            self._assign()
        if kept_seconds and time.monotonic() - self._expired_at > min(_EXPIRY_SECONDS, kept_seconds):
            self._expired_at = time.monotonic()
            writer.expire_history(writer.standings.position.micros - int(kept_seconds * 1e6))

    def _deliveries(self) -> dict[str, object]:
        if outage := self._outage:
            return {"outage": [outage.message, outage.fix]}
        deliveries, errors = self._writer.holds.noted(self._writer.deliveries), self._errors
        failing = {topic: deliveries[topic].but(error=error) for topic, error in errors.items() if topic in deliveries}
        commits = self._writer.standings.saved_position
        restart = {self._home.topics.commits: Delivery(topic_id=commits.topic_id, position=commits.restart[0])}
        return {"outage": None, "topics": deliveries | failing | restart}

    def _health(self) -> dict[str, object]:
        if time.monotonic() - self._turned_at > _STUCK_SECONDS:
            raise Unhealthy("stuck in one batch")
        return {}

    def _set_aside(self, unreadable: Sequence[tuple[Message, str]]) -> None:
        topic_ids = {topic: delivery.topic_id for topic, delivery in self._writer.deliveries.items()}
        dead_letters.set_aside(self._home, self._kafka, unreadable, topic_ids)

    def _follow(self) -> None:
        pipeline_state, job_states = self._home.pipeline_state.read(), self._home.job_states.read()
        if any(now is not seen for now, seen in zip_longest((pipeline_state, job_states), self._seen)):
            tables = table_sources(self._home)
            outputs = [job.run.output for job in job_states.jobs.values() if job.run and job.run.output]
            sources = Sources(tables, outputs, set(job_states.jobs), pipeline_state.commits_topic_id or "")
            if sources != self._sources:
                self._writer.follow(sources)
                self._sources = sources
                self._writer.migrate()
                self._assign()
            self._seen, self._to_purge = (pipeline_state, job_states), pipeline_state.to_purge_from_warehouse(())

    def _purge(self) -> None:
        table_states = self._to_purge
        if {
            each.purge.id for each in table_states if each.purge
        } <= self._purged or time.monotonic() < self._purge_after:
            return
        log.info("Purging %s", ", ".join(table_state.route.label for table_state in table_states))
        self._turned_at = math.inf  # However long it takes, the loader is not stuck.
        try:
            purging.purge(self._writer, table_states)
        except (CdcctlError, Diverged, Locked, Blocked) as error:
            log.warning("The purge failed: %s", error)
            self._purge_failure, self._purge_after = str(error), time.monotonic() + _PURGE_RETRY_SECONDS
            raise RolledBack from error
        else:
            # In place, since an exit would count as a crash.
            os.execv(sys.executable, sys.orig_argv)

    def _assign(self) -> None:
        """Starts to read from what the warehouse has committed."""
        assert self._sources is not None
        writer, commits, self._ended = self._writer, self._home.topics.commits, set()
        writer.flush()
        topics = (*self._sources.tables, *(output.topic for output in self._sources.outputs))
        starts = {topic: writer.deliveries[topic].position for topic in topics if topic not in writer.holds}
        starts |= {commits: writer.standings.saved_position.restart[0]} if self._sources.commits_topic_id else {}
        offsets = {topic: start or OFFSET_BEGINNING for topic, start in starts.items()}
        if self._reading:
            self._reading[0].close()
            self._reading[2].close()
        backlog = Backlog(
            self._kafka.consumer(offsets, **_FETCHING),
            starts,
            [output.topic for output in self._sources.outputs],
        )
        transactions = Transactions(self._writer, backlog, commits, self._sources.tables, self._find_lacking)
        self._reading = backlog, transactions, BulkReader(backlog, transactions, partial(BatchFetcher, self._login))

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
        backlog, transactions, bulk = self._reading
        counts, events = backlog.fetch(0 if self._is_busy else _BULK_SECONDS if bulk.is_reading else _REFRESH_SECONDS)
        self._heed(events, counts)
        began = time.monotonic()
        has_copied = bulk.read()
        self._is_busy = (transactions.step() and bool(backlog.records)) or has_copied
        bulk.consider(counts)
        # A batch has a fixed cost, so without a rest a trickle of changes would take a whole core.
        is_trickle = 0 < counts.total() < _SMALL_BATCH and not self._is_busy
        self._ended |= {end.topic() or "" for end in events if is_end(end)}
        if not self._writer.is_amid and (ended := self._ended - backlog.records.keys()):
            self._ended -= ended
            ends = {topic: backlog.fetched[topic] for topic in ended & backlog.fetched.keys()}
            if (end := ends.pop(self._home.topics.commits, None)) is not None:
                transactions.records_end_at(end)
            self._writer.passed(ends)
        if is_trickle:
            tables = max(1, len(counts) - 1)
            time.sleep(min((time.monotonic() - began) / tables / 2, _LONGEST_REST_SECONDS))

    def _heed(self, events: Sequence[Message], topics_read: Collection[str]) -> None:
        if self._errors:
            read = {*topics_read, *(event.topic() for event in events if not fault_of(event))}
            self._errors = {topic: error for topic, error in self._errors.items() if topic not in read}
        for event in events:
            topic, error = event.topic() or "", event.error()
            if error and error.code() == KafkaError._AUTO_OFFSET_RESET:
                self._find_place(topic)
                raise RolledBack
            if (fault := fault_of(event)) and self._errors.get(topic) != fault.str():
                log.warning("%s cannot be read: %s", topic, fault.str())
                self._errors = self._errors | {topic: fault.str()}

    def _find_place(self, topic: str) -> None:
        """The topic no longer has the offset that was asked for."""
        assert self._sources is not None
        writer = self._writer
        writer.roll_back()
        if topic == self._home.topics.commits:
            writer.restart_commits()
        elif topic in self._sources.tables and writer.reached(topic).position < self._kafka.starts([topic])[topic]:
            # Kafka's own marks may be all that was trimmed. If a record went too, the serials show it.
            writer.passed(self._kafka.starts([topic]))
        else:
            writer.rewind(topic, "its topic no longer has the place that the warehouse had reached")
