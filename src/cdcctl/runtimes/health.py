"""Whether each service really answers."""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from cdcctl.clients.http import HttpService
from cdcctl.errors import CdcctlError
from cdcctl.folder import service_reports
from cdcctl.folder.home import Home
from cdcctl.runtimes.base import Runtime
from cdcctl.runtimes.services import KINDS, SERVERS
from cdcctl.runtimes.supervisor import Process

_PROBE_SECONDS = 3
STARTING_SECONDS = 180


@dataclass(frozen=True)
class ServiceStatus:
    """`state` is running, starting, unresponsive, crashing, failed or stopped."""

    name: str
    state: str
    pid: int | None
    url: str | None


class Health:
    def __init__(self, home: Home, runtime: Runtime) -> None:
        self._home = home
        self._runtime = runtime
        self._http: dict[str, HttpService] = {}
        self._pool = ThreadPoolExecutor(len(KINDS))

    def services(self, names: list[str] | None = None) -> list[ServiceStatus]:
        processes = self._runtime.processes()
        names = names or [*self._runtime.services, *service_reports.names(self._home)]
        return list(self._pool.map(lambda name: self._status(name, processes.get(name, Process("stopped"))), names))

    def _status(self, name: str, process: Process) -> ServiceStatus:
        state = process.state
        if name not in KINDS:
            hangs = state == "running" and service_reports.read(self._home, name).shows_hang_of(process.pid)
            return ServiceStatus(name, "unresponsive" if hangs else state, process.pid, None)
        if state == "running" and not self._answers(name, process):
            state = "starting" if time.time() - process.started_at < STARTING_SECONDS else "unresponsive"
        url = self._runtime.url(name)
        return ServiceStatus(
            name, state, process.pid, self._runtime.registry.url if url and name == "registry" else url
        )

    def _answers(self, name: str, process: Process) -> bool:
        try:
            if name in SERVERS:
                from cdcctl.clients import postgres

                return postgres.accepts_connections(self._home.server_parameters(name), _PROBE_SECONDS)
            if name == "kafka":
                return self._runtime.kafka.answers(_PROBE_SECONDS)
            if name == "keeper":
                report = self._home.report.read()
                return report.keeper_pid == process.pid and time.time() - self._home.beat.stat().st_mtime < 15
            if name == "flink-taskmanager":
                beats = [manager["timeSinceLastHeartbeat"] / 1000 for manager in self._runtime.flink.task_managers()]
                return any(beat > max(process.started_at + 1, time.time() - 9) for beat in beats)
            if name not in self._http or self._http[name].url != (self._runtime.url(name) or ""):
                self._http[name] = self._runtime.client(HttpService, name, _PROBE_SECONDS)
            self._http[name].request("GET", self._runtime.health_path(name))
        except (CdcctlError, OSError):
            return False
        return True


def crash_cause(runtime: Runtime, name: str) -> str:
    lines = [line for line in runtime.log(name).last_lines(200) if line.strip() and not line[0].isspace()]
    telling = [line for line in lines if re.search(r"ERROR|FATAL|PANIC|Exception|Error\b", line)]
    return (telling or lines or ["it left no log"])[-1].strip()[:400]
