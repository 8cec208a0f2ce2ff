"""Whether each service really answers, and bringing back those that do not."""

import logging
import re
import time
from collections import defaultdict, deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from cdcctl.clients.http import HttpService
from cdcctl.errors import CdcctlError
from cdcctl.folder.report import Problem
from cdcctl.lifecycle.pipeline import Pipeline
from cdcctl.monitoring import service_logs
from cdcctl.runtimes.services import DEPENDS_ON, KINDS
from cdcctl.runtimes.supervisor import Process

log = logging.getLogger(__name__)
_PROBE_SECONDS = 3
# From the first probe that a service failed, and from when the one that it depends on came back.
_SILENT_SECONDS, _RECONNECTING_SECONDS = 11, 36
_STARTING_SECONDS = 180
_LOOP_RESTARTS, _LOOP_SECONDS = 4, 120
# What every maker's build answers, of any version.
_STANDARD_PATHS = {"registry": "/schemas/types", "connect": "/"}


@dataclass(frozen=True)
class ServiceStatus:
    """`state` is running, starting, unresponsive, crashing, failed or stopped."""

    name: str
    state: str
    pid: int | None
    url: str | None


class Health:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._http: dict[str, HttpService] = {}
        self._pool = ThreadPoolExecutor(len(KINDS))

    def services(self, names: list[str] | None = None) -> list[ServiceStatus]:
        processes = self._pipeline.runtime.processes()
        names = names or self._pipeline.services
        return list(self._pool.map(lambda name: self._status(name, processes.get(name, Process("stopped"))), names))

    def _status(self, name: str, process: Process) -> ServiceStatus:
        state = process.state
        if state == "running" and not self._answers(name, process):
            state = "starting" if time.time() - process.started_at < _STARTING_SECONDS else "unresponsive"
        return ServiceStatus(name, state, process.pid, self._pipeline.runtime.url(name))

    def _answers(self, name: str, process: Process) -> bool:
        pipeline = self._pipeline
        try:
            if name == "postgres":
                from cdcctl.clients import postgres

                return postgres.accepts_connections(pipeline.source_parameters, _PROBE_SECONDS)
            if name == "kafka":
                return pipeline.kafka.answers(_PROBE_SECONDS)
            if name == "keeper":
                report = pipeline.home.report.read()
                return report.keeper_pid == process.pid and time.time() - pipeline.home.beat.stat().st_mtime < 15
            if name == "flink-taskmanager":
                beats = [manager["timeSinceLastHeartbeat"] / 1000 for manager in pipeline.flink.task_managers()]
                return any(beat > max(process.started_at + 1, time.time() - 9) for beat in beats)
            if name not in self._http or self._http[name].url != pipeline.url(name):
                self._http[name] = pipeline.client(HttpService, name, _PROBE_SECONDS)
            path = _STANDARD_PATHS.get(name) if pipeline.clusters else None
            self._http[name].request("GET", path or KINDS[name].health_path)
        except (CdcctlError, OSError):
            return False
        return True


def crash_cause(pipeline: Pipeline, name: str) -> str:
    lines = [line for line in service_logs.last_lines(pipeline, name, 200) if line.strip() and not line[0].isspace()]
    telling = [line for line in lines if re.search(r"ERROR|FATAL|PANIC|Exception|Error\b", line)]
    return (telling or lines or ["it left no log"])[-1].strip()[:400]


class Nursing:
    """The supervisor restarts a process that exits. This restarts one that hangs, or that it gave up on."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._health = Health(pipeline)
        self._pids: dict[str, int] = {}
        self._silent_after: dict[str, float] = {}
        self._births: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=_LOOP_RESTARTS))
        self.services: list[ServiceStatus] = []

    @property
    def all_well(self) -> bool:
        return all(service.state == "running" for service in self.services)

    def run(self) -> list[Problem]:
        self._pipeline.require_running()
        were_well = {service.name for service in self.services if service.state == "running"}
        self.services = self._health.services()
        states = {service.name: service.state for service in self.services}
        # Flink is stopped with the last job, and is no restarted one when it comes back.
        self._pids = {name: pid for name, pid in self._pids.items() if name in states}
        now, problems = time.monotonic(), []
        for service in (service for service in self.services if service.name != "keeper"):
            name = service.name
            if service.pid and service.pid != self._pids.get(name):
                self._born(name, service.pid, now)
            if service.state == "running":
                self._silent_after.pop(name, None)
            elif service.state in ("stopped", "failed"):
                self._pipeline.runtime.start([name])
            elif states.get(DEPENDS_ON.get(name, ""), "running") != "running":
                self._silent_after[name] = max(self._silent_after.get(name, 0), now + _RECONNECTING_SECONDS)
            elif service.pid and now > self._silent_after.setdefault(name, now + _SILENT_SECONDS):
                log.warning("Killing %s, which does not answer", name)
                self._pipeline.runtime.signal(name, "KILL")
            births = self._births[name]
            looping = len(births) == _LOOP_RESTARTS and now - births[0] < _LOOP_SECONDS
            # One exit is no loop.
            failing = service.state in ("crashing", "failed") and name not in were_well
            if failing or (looping and service.state != "running"):
                message = f"{name} keeps crashing: {crash_cause(self._pipeline, name)}"
                problems.append(
                    Problem(subject=name, message=message, fix=f"See `cdcctl logs {name}`. It is tried again.")
                )
        return problems

    def _born(self, name: str, pid: int, now: float) -> None:
        if name == "flink-jobmanager" and name in self._pids:
            # The old JobManager's tasks would run on for a while, and keep their slots.
            self._pipeline.runtime.signal("flink-taskmanager", "KILL")
        self._pids[name] = pid
        self._births[name].append(now)
        self._silent_after[name] = now + _STARTING_SECONDS
