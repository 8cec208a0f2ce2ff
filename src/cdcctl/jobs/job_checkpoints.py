"""Has a SELECT job take checkpoints, which commit its result, only while it has something to commit.

Flink knows only fixed intervals, and a checkpoint costs as much when nothing has changed.
"""

import math
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass

from cdcctl.clients.flink import Flink
from cdcctl.clients.kafka import Kafka
from cdcctl.errors import CdcctlError
from cdcctl.folder.home import Home
from cdcctl.folder.jobs import JobState
from cdcctl.runtimes.base import Runtime

_JOBS_A_SECOND = 3
_RESTING_SECONDS = 60
# Of a transaction's timeout, which runs from its first record until a checkpoint commits it.
_RESTING_SHARE = 0.05
# Flink may not yet have read what a topic was just seen to hold.
_LINGERING_SECONDS = 1


def busy_interval(jobs: int) -> int:
    """Seconds between a job's checkpoints. All jobs share one machine, so many each take fewer."""
    return max(1, jobs // _JOBS_A_SECOND)


def resting_interval(runtime: Runtime) -> int:
    """Seconds between those that Flink takes unasked."""
    return max(1, min(_RESTING_SECONDS, int(_RESTING_SHARE * runtime.max_transaction_ms / 1000)))


@dataclass
class _Pace:
    ends: list[int | None] | None = None
    # A checkpoint must begin after this.
    busy_until: float = 0
    asked_at: float = -math.inf
    request: str | None = None

    @property
    def busy(self) -> bool:
        return self.busy_until > self.asked_at


class JobCheckpoints:
    def __init__(self, home: Home, kafka: Kafka, flink: Flink) -> None:
        self._home = home
        self._kafka = kafka
        self._flink = flink
        # By Flink's id of the job.
        self._paces: dict[str, _Pace] = {}

    def run(self, behind: Collection[str]) -> None:
        """`behind` names the jobs whose result is known to lag its inputs."""
        self._look(self._home.job_states.read().jobs, behind)
        now = time.monotonic()
        interval = busy_interval(sum(pace.busy for pace in self._paces.values()))
        for job, pace in self._paces.items():
            if now - pace.asked_at >= interval:
                with suppress(CdcctlError):  # What is down is reported by itself.
                    self._ask(job, pace, now)

    def _look(self, states: Mapping[str, JobState], behind: Collection[str]) -> None:
        table_states = self._home.pipeline_state.read().tables if states else []
        topics = {table_state.route.id: table_state.route.topic for table_state in table_states}
        inputs = {
            (name, state.run.flink_id): [topics[table] for table in state.run.inputs]
            for name, state in states.items()
            if state.run and state.run.output and state.run.flink_id and state.status not in ("stopped", "failed")
            # A program may read what the keeper cannot watch, and so takes its checkpoints unasked.
            if state.run.design.dialect != "python"
        }
        ends: dict[str, int] = {}
        with suppress(CdcctlError):
            ends = self._kafka.ends({topic for read in inputs.values() for topic in read})
        self._paces = {job: self._paces.get(job, _Pace()) for _, job in inputs}
        for (name, job), read in inputs.items():
            pace, now_at = self._paces[job], [ends.get(topic) for topic in read]
            # Only a checkpoint shows that a job runs again.
            if now_at != pace.ends or name in behind or states[name].status != "running":
                pace.ends, pace.busy_until = now_at, time.monotonic() + _LINGERING_SECONDS

    def _ask(self, job: str, pace: _Pace, now: float) -> None:
        flink = self._flink
        # Flink would queue requests behind a slow checkpoint.
        if pace.request and flink.is_checkpointing(job, pace.request):
            return
        pace.request = None
        if pace.busy:
            pace.asked_at = now
            pace.request = flink.ask_for_checkpoint(job)
