"""Gets services ready, waits for them, and stops them in a safe order."""

import time
from collections.abc import Callable, Collection
from pathlib import Path

import psutil

from cdcctl.errors import CdcctlError, Unhealthy
from cdcctl.folder import disk
from cdcctl.folder.home import Home
from cdcctl.kinds import LOADERS
from cdcctl.progress import Progress
from cdcctl.runtimes.base import Runtime
from cdcctl.runtimes.health import Health, crash_cause
from cdcctl.runtimes.services import FLINK

DAEMONS = ("keeper", "watchdog")
_START_SECONDS = 300
_MOST_CRASHES = 3
_UNPACKED_PER_FETCHED_BYTE = 2.2
# The keeper would restart the others, and each later group is needed by those before it to stop cleanly.
_ORDER = (("watchdog", "keeper"), ("connect", *LOADERS.values(), "registry", *FLINK))


def prepare(runtime: Runtime, names: Collection[str], progress: Progress, stop_jobs: Callable[[], None]) -> None:
    """Checks for room, fetches and describes the services, and stops those whose description changed."""
    needed = int(runtime.bytes_to_fetch(names) * _UNPACKED_PER_FETCHED_BYTE)
    disk.require_room(runtime.packages.cache, needed, "the downloads", "CACHE")
    running = [name for name, process in runtime.processes().items() if process.pid]
    _require_memory(runtime.host_memory_mb([name for name in names if name not in running]))
    runtime.choose_ports(names)
    changed = [name for name in runtime.prepare(names, progress) if name in running]
    if is_stranded := runtime.supervisor.is_outdated():
        changed = [name for name in running if name in changed or runtime.home.runs(name)]
    if changed or is_stranded:
        with progress.step(f"Restarting {', '.join(changed) or 'the supervisor'}"):
            stop_in_order(runtime, [*DAEMONS, *changed], stop_jobs)
            if is_stranded:
                runtime.supervisor.close()


def stop_in_order(runtime: Runtime, names: Collection[str], stop_jobs: Callable[[], None]) -> None:
    """`stop_jobs` is called if Flink is among them, once the keeper cannot start the jobs again."""
    first, second = ([name for name in group if name in names] for group in _ORDER)
    runtime.stop(first)
    if set(FLINK) & set(names):
        stop_jobs()
    # The keeper starts the jobs' services again. They outlast a restart of anything but Kafka.
    runtime.stop([*second, *(runtime.supervisor.of_jobs() if "kafka" in names else ())])
    runtime.stop([name for name in names if name not in first + second])


def _require_memory(needed_mb: int) -> None:
    available = psutil.virtual_memory().available
    # Inside a container, the machine's memory is not what may be used.
    for limit in (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")):
        if limit.exists() and (text := limit.read_text().strip()).isdigit():
            available = min(available, int(text))
    if available < needed_mb << 20:
        raise CdcctlError(
            f"There is too little memory: the services need about {needed_mb} MB, and {available >> 20} MB is free.",
            "Close other programs, stop another pipeline with `cdcctl down`, or use a larger machine.",
        )


def await_services(home: Home, runtime: Runtime, names: Collection[str], progress: Progress) -> None:
    health, deadline = Health(home, runtime), time.monotonic() + _START_SECONDS
    pids: dict[str, set[int]] = {name: set() for name in names}
    with progress.step(f"Starting {', '.join(names)}"):
        while pids:
            time.sleep(0.25)
            for service in health.services(list(pids)):
                pids[service.name] |= {service.pid} if service.pid else set()
                crashed = service.state == "failed" or len(pids[service.name]) > _MOST_CRASHES
                if service.state == "running":
                    del pids[service.name]
                elif crashed or time.monotonic() > deadline:
                    raise Unhealthy(
                        f"{service.name} did not start: {crash_cause(runtime, service.name)}",
                        f"See `cdcctl logs {service.name}`, then run `cdcctl up` again.",
                    )
