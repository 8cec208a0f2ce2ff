"""The time, processor time and memory that a pipeline's processes take."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from threading import Event

import psutil

from cdcctl.demo.drills.steps import in_background


@dataclass
class Usage:
    seconds: float = 0
    cpu_seconds: dict[str, float] = field(default_factory=dict)
    peak_mb: dict[str, float] = field(default_factory=dict)

    @property
    def total_mb(self) -> float:
        return sum(self.peak_mb.values())


def _cpu(processes: Sequence[psutil.Process]) -> float:
    total = 0.0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            times = process.cpu_times()
            total += times.user + times.system + times.children_user + times.children_system
    return total


@contextmanager
def metered(services: Mapping[str, Sequence[psutil.Process]]) -> Iterator[Usage]:
    usage = Usage()

    def sample(stop: Event) -> None:
        while not stop.is_set():
            for name, (main, *_) in services.items():
                usage.peak_mb[name] = max(usage.peak_mb.get(name, 0), main.memory_info().rss / 1e6)
            stop.wait(0.5)

    before = {name: _cpu(processes) for name, processes in services.items()}
    with in_background(sample):
        started = time.monotonic()
        yield usage
        usage.seconds = time.monotonic() - started
    usage.cpu_seconds = {name: _cpu(processes) - before[name] for name, processes in services.items()}
