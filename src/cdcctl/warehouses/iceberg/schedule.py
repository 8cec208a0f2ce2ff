"""When to commit to the catalog. Each commit costs files and requests, so changes are gathered."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_LEAST_SECONDS = 0.25
_RECENT_SECONDS = 1
# While a backlog is awaited, commits take about a fifth of the time.
_WORK_PER_COMMIT = 4


class Schedule:
    def __init__(self, seconds: float, is_awaited: Callable[[], bool]) -> None:
        self._seconds = seconds
        self._is_awaited = is_awaited
        self._committed_at = -math.inf
        self._cost = self._spent = 0.0

    def is_due(self, source_micros: int | None) -> bool:
        """`source_micros` is the time of the source's commit that readers would see, if they would see any change."""
        waited = time.monotonic() - self._committed_at
        is_current = source_micros is not None and time.time() - source_micros / 1e6 < _RECENT_SECONDS
        hurried = _LEAST_SECONDS if is_current else max(_LEAST_SECONDS, _WORK_PER_COMMIT * self._cost)
        return waited >= self._seconds or (waited >= hurried and self._is_awaited())

    @contextmanager
    def working(self) -> Iterator[None]:
        began = time.monotonic()
        yield
        self._spent += time.monotonic() - began

    def committed(self) -> None:
        self._committed_at, self._cost, self._spent = time.monotonic(), self._spent, 0
