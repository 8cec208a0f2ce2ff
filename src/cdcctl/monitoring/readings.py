"""Reads the pipeline's figures from where each is kept. One that cannot be read is None, never its last value."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Generic, Self, TypeVar

from cdcctl.clients.connect import ConnectorStatus
from cdcctl.clients.flink_metrics import FlinkMetrics, JobCounts
from cdcctl.errors import CdcctlError
from cdcctl.folder import disk, service_reports
from cdcctl.folder.home import Home
from cdcctl.folder.report import Report
from cdcctl.monitoring import current_report
from cdcctl.runtimes.base import Runtime
from cdcctl.topics import dead_letters
from cdcctl.topics.delivery import Delivery
from cdcctl.topics.traffic import Traffic, total
from cdcctl.verify import verify_record
from cdcctl.warehouses.base import Warehouse

log = logging.getLogger(__name__)
T = TypeVar("T")
_PATIENCE_SECONDS = 3.5
_MOST_LETTERS_READ = 10_000
_NEWEST_LETTERS = 5


@dataclass(frozen=True)
class Letter:
    id: str
    topic: str
    cause: str
    set_aside_at: float


@dataclass(frozen=True)
class DeadLetters:
    count: int
    newest: list[Letter]


@dataclass(frozen=True)
class Loaded:
    deliveries: dict[str, Delivery]
    traffic: dict[str, Traffic]


@dataclass(frozen=True)
class WarehouseReadings:
    # As if the pipeline had only this warehouse.
    report: Report
    freshness: float | None
    # By topic: what has been applied, and the offsets that the warehouse has yet to read.
    traffic: dict[str, Traffic] | None
    lags: dict[str, int] | None

    @cached_property
    def applied(self) -> Traffic | None:
        """From all topics."""
        return None if self.traffic is None else total(self.traffic.values())

    @classmethod
    def of(cls, at: float, report: Report, loaded: Loaded | None, ends: dict[str, int] | None) -> Self:
        freshness = report.freshness(at)
        if loaded is None or ends is None:
            return cls(report, freshness, loaded.traffic if loaded else None, None)
        positions = {topic: delivery.position for topic, delivery in loaded.deliveries.items()}
        lags = {topic: max(0, end - positions[topic]) for topic, end in ends.items() if topic in positions}
        return cls(report, freshness, loaded.traffic, lags)


@dataclass(frozen=True)
class Readings:
    at: float
    report: Report
    verified: verify_record.Record
    free_bytes: int
    # By slot.
    retained_wal_bytes: dict[str, int]
    # By kind.
    warehouses: dict[str, WarehouseReadings]
    # By topic.
    ends: dict[str, int] | None
    connectors: list[ConnectorStatus] | None
    flink: dict[str, JobCounts] | None
    dead_letters: DeadLetters | None
    # Of the jobs' services, by name.
    services: dict[str, service_reports.ServiceReport] = field(default_factory=dict)

    def age(self, moment: float | None) -> float | None:
        return None if moment is None else max(0, self.at - moment)


class _Probe(Generic[T]):
    """One call at a time, in the background, so that a frozen service holds up neither the others nor an exit."""

    def __init__(self, read: Callable[[], T]) -> None:
        self._read = read
        self._thread: threading.Thread | None = None
        self._value: T | None = None

    def start(self) -> None:
        if self._thread is None or not self._thread.is_alive():
            self._value = None
            self._thread = threading.Thread(target=self._run, daemon=True)
            self._thread.start()

    def _run(self) -> None:
        try:
            with suppress(CdcctlError):  # Whichever service is down is reported by itself.
                self._value = self._read()
        except Exception as error:
            log.warning("A figure could not be read: %r", error)

    def result(self, deadline: float) -> T | None:
        thread = self._thread
        if thread is None:
            return None
        thread.join(max(0, deadline - time.monotonic()))
        return None if thread.is_alive() else self._value


def _read_loaded(warehouse: Warehouse) -> Loaded:
    return Loaded(warehouse.positions(), warehouse.traffic())


class MetricsReader:
    def __init__(self, home: Home, runtime: Runtime, warehouses: Sequence[Warehouse]) -> None:
        self._home = home
        self._runtime = runtime
        self._flink_metrics = FlinkMetrics(runtime.flink)
        self._letters_at: tuple[object, DeadLetters] | None = None
        self._loaded = {warehouse.kind: _Probe(partial(_read_loaded, warehouse)) for warehouse in warehouses}
        self._ends = _Probe(self._read_ends)
        self._connectors = _Probe(lambda: list(runtime.connect.statuses().values()))
        self._flink = _Probe(self._read_flink)
        self._letters = _Probe(self._read_letters)

    def read(self) -> Readings:
        running = self._home.is_running()
        at, report = time.time(), current_report.read(self._home)
        probes: list[_Probe[Any]] = [*self._loaded.values(), self._ends, self._connectors, self._flink, self._letters]
        for probe in probes if running else ():
            probe.start()
        deadline = time.monotonic() + _PATIENCE_SECONDS
        ends = self._ends.result(deadline) if running else None
        return Readings(
            at=at,
            report=report,
            verified=verify_record.read(self._home),
            free_bytes=disk.free_bytes(self._home),
            retained_wal_bytes=self._retained(report),
            warehouses={
                kind: WarehouseReadings.of(at, report.of(kind), probe.result(deadline) if running else None, ends)
                for kind, probe in self._loaded.items()
            },
            ends=ends,
            connectors=self._connectors.result(deadline) if running else None,
            flink=self._flink.result(deadline) if running else None,
            dead_letters=self._letters.result(deadline) if running else None,
            services={
                name: service_reports.read(self._home, name) for name in service_reports.names(self._home) if running
            },
        )

    def _retained(self, report: Report) -> dict[str, int]:
        """From the keeper's last round, so that measuring costs the source no connection."""
        if report.retained_wal_bytes is None:
            return {}
        of_jobs = {slot.name: slot.retained_bytes for job in report.jobs for slot in job.slots}
        return {self._home.slot: report.retained_wal_bytes, **of_jobs}

    def _read_ends(self) -> dict[str, int]:
        home = self._home
        tables = [
            table_state.route.topic for table_state in home.pipeline_state.read().followed if table_state.topic_id
        ]
        runs = (job.run for job in home.job_states.read().jobs.values())
        return self._runtime.kafka.ends([*tables, *(run.output.topic for run in runs if run and run.output)])

    def _read_flink(self) -> dict[str, JobCounts]:
        runs = [job.run for job in self._home.job_states.read().jobs.values() if job.run and job.run.flink_id]
        ids = {run.flink_id or "": run.design.dialect == "python" for run in runs}
        return self._flink_metrics.read(ids) if ids else {}

    def _read_letters(self) -> DeadLetters:
        kafka, topic = self._runtime.kafka, self._home.topics.dead_letters
        if not (found := kafka.topics([topic])):
            return DeadLetters(0, [])
        start, end = kafka.starts(found)[topic], kafka.ends(found)[topic]
        if end - start > _MOST_LETTERS_READ:
            return DeadLetters(end - start, [])
        if self._letters_at is None or self._letters_at[0] != (found, start, end):
            letters = dead_letters.letters(self._home, self._runtime.kafka)
            newest = [Letter(one.id, one.topic, one.cause, one.set_aside_at) for one in letters[::-1][:_NEWEST_LETTERS]]
            self._letters_at = (found, start, end), DeadLetters(len(letters), newest)
        return self._letters_at[1]
