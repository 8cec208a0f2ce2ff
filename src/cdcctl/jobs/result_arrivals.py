"""Tells how current each job's result is in one warehouse."""

from collections import defaultdict, deque
from collections.abc import Mapping
from contextlib import suppress

from cdcctl.errors import CdcctlError
from cdcctl.folder.jobs import JobRun
from cdcctl.folder.report import Moment
from cdcctl.warehouses.base import Warehouse
from cdcctl.warehouses.polling import PositionPoll

_MOST_ENDS = 100


class ResultArrivals:
    def __init__(self, warehouse: Warehouse) -> None:
        self._poll = PositionPoll(warehouse)
        # By job, oldest first: as of that moment, all of its result lay before that offset.
        self._awaited: dict[str, deque[tuple[Moment, int]]] = defaultdict(deque)
        self.settled: dict[str, Moment] = {}

    def forget(self, name: str) -> None:
        self.settled.pop(name, None)
        self._awaited.pop(name, None)

    def expect(self, name: str, moment: Moment, end: int) -> None:
        awaited = self._awaited[name]
        if awaited and (awaited[-1][1] == end or len(awaited) >= _MOST_ENDS):
            awaited.pop()
        awaited.append((moment, end))

    def check(self, runs: Mapping[str, JobRun]) -> None:
        deliveries = None
        if any(run.output and self._awaited[name] for name, run in runs.items()):
            with suppress(CdcctlError):  # A warehouse that is down is reported by itself.
                deliveries = self._poll.answer()
        for name, run in runs.items():
            position, output = -1, run.output
            if output and (delivery := (deliveries or {}).get(output.topic)) and delivery.topic_id == output.topic_id:
                # A result that stays out of sight, since its job fails, has arrived all the same.
                position = delivery.position if output.staged or not delivery.staged else -1
            while self._awaited[name] and position >= self._awaited[name][0][1]:
                self.settled[name], _ = self._awaited[name].popleft()
