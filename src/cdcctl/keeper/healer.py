"""Brings back services that hang, or that the supervisor gave up on."""

import logging
import time
from collections import defaultdict, deque

from cdcctl.folder.home import Home
from cdcctl.folder.report import Problem
from cdcctl.runtimes.base import Runtime
from cdcctl.runtimes.health import STARTING_SECONDS, Health, ServiceStatus, crash_cause
from cdcctl.runtimes.services import DEPENDS_ON

log = logging.getLogger(__name__)
# From the first probe that a service failed, and from when the one that it depends on came back.
_SILENT_SECONDS, _RECONNECTING_SECONDS = 11, 36
_LOOP_RESTARTS, _LOOP_SECONDS = 4, 120


class ServiceHealer:
    """The supervisor restarts a process that exits. This restarts one that hangs, or that it gave up on."""

    def __init__(self, home: Home, runtime: Runtime) -> None:
        self._home = home
        self._runtime = runtime
        self._health = Health(home, runtime)
        self._pids: dict[str, int] = {}
        self._silent_after: dict[str, float] = {}
        self._births: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=_LOOP_RESTARTS))
        self.services: list[ServiceStatus] = []

    @property
    def all_well(self) -> bool:
        return all(service.state == "running" for service in self.services)

    def run(self) -> list[Problem]:
        self._home.require_running()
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
                self._runtime.start([name])
            elif states.get(DEPENDS_ON.get(name, ""), "running") != "running":
                self._silent_after[name] = max(self._silent_after.get(name, 0), now + _RECONNECTING_SECONDS)
            elif service.pid and now > self._silent_after.setdefault(name, now + _SILENT_SECONDS):
                log.warning("Killing %s, which does not answer", name)
                self._runtime.signal(name, "KILL")
            births = self._births[name]
            looping = len(births) == _LOOP_RESTARTS and now - births[0] < _LOOP_SECONDS
            # One exit is no loop.
            failing = service.state in ("crashing", "failed") and name not in were_well
            if failing or (looping and service.state != "running"):
                message = f"{name} keeps crashing: {crash_cause(self._runtime, name)}"
                problems.append(
                    Problem(subject=name, message=message, fix=f"See `cdcctl logs {name}`. It is tried again.")
                )
        return problems

    def _born(self, name: str, pid: int, now: float) -> None:
        if name == "flink-jobmanager" and name in self._pids:
            # The old JobManager's tasks would run on for a while, and keep their slots.
            self._runtime.signal("flink-taskmanager", "KILL")
        self._pids[name] = pid
        self._births[name].append(now)
        self._silent_after[name] = now + STARTING_SECONDS
