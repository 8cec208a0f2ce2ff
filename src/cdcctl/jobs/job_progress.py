"""Tells how current each job's result is, for `wait`."""

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

from cdcctl.clients.kafka import Kafka
from cdcctl.errors import CdcctlError
from cdcctl.folder.home import Home
from cdcctl.folder.jobs import JobRun
from cdcctl.folder.report import Moment, Settled
from cdcctl.jobs.failure_watch import FailureWatch
from cdcctl.jobs.result_arrivals import ResultArrivals
from cdcctl.warehouses.base import Warehouse

_MOST_TARGETS = 100


@dataclass
class _Target:
    """A job is current as of `moment` once it has read its inputs this far, and its output has arrived."""

    moment: Moment
    offsets: dict[str, int]
    output_end: int | None = None
    failures_end: int = 0

    def is_within(self, read: Mapping[str, int]) -> bool:
        return all(read.get(topic, 0) >= offset for topic, offset in self.offsets.items())


class JobProgress:
    def __init__(self, home: Home, kafka: Kafka, warehouses: Sequence[Warehouse]) -> None:
        self._home = home
        self._kafka = kafka
        self.arrivals = [ResultArrivals(warehouse) for warehouse in warehouses]
        self._pool = ThreadPoolExecutor(8)
        # Oldest first.
        self._targets: dict[str, deque[_Target]] = defaultdict(deque)
        # By run: the offsets that it was last seen to have committed.
        self._read: dict[str, dict[str, int]] = {}
        # By run: its tables' offsets, and an offset in the commit records that lets all those rows through.
        self._commits: dict[str, tuple[dict[str, int], int]] = {}
        self._watches: dict[str, FailureWatch] = {}
        # As of when each job was last current.
        self.failures: dict[str, str | None] = {}

    def forget(self, name: str) -> None:
        for arrivals in self.arrivals:
            arrivals.forget(name)
        self._targets.pop(name, None)
        self._watches.pop(name, None)
        self.failures.pop(name, None)

    def has_ended(self, name: str, moment: Moment) -> None:
        for arrivals in self.arrivals:
            arrivals.settled[name] = moment

    def behind(self) -> set[str]:
        return {name for name, targets in self._targets.items() if targets}

    def track(self, runs: Mapping[str, JobRun], tables: Mapping[int, Settled], described: int) -> None:
        for name, run in runs.items():
            if target := self._target(run, tables, described):
                self._add(self._targets[name], target)
        self._commits = {run.id: self._commits[run.id] for run in runs.values() if run.id in self._commits}
        self._read = {run.id: self._read.get(run.id, {}) for run in runs.values()}
        list(self._pool.map(self._note_what_is_read, runs.values(), [self._targets[name] for name in runs]))
        for name, run in runs.items():
            targets = self._targets[name]
            while (
                targets
                and (end := targets[0].output_end) is not None
                and self._settle(name, run, targets[0], end, described)
            ):
                targets.popleft()
        for arrivals in self.arrivals:
            arrivals.check(runs)

    def _settle(self, name: str, run: JobRun, target: _Target, output_end: int, described: int) -> bool:
        """For a target whose output is written. False while there is more to wait for."""
        failure = None
        if run.failures_topic:
            watch = self._watches.setdefault(name, FailureWatch(self._kafka, run.failures_topic))
            if not watch.read(target.failures_end, described):
                return False
            if watch.is_in_doubt(target.moment.round):
                return True
            failure = watch.failure
        if run.output and run.output.staged and failure is None:
            run.output = run.output.but(staged=False, whole_at=output_end)
        self.failures[name] = failure
        for arrivals in self.arrivals:
            arrivals.expect(name, target.moment, output_end)
        return True

    def _target(self, run: JobRun, tables: Mapping[int, Settled], described: int) -> _Target | None:
        table_states = [
            table_state
            for table_state in self._home.pipeline_state.read().followed
            if table_state.route.id in run.inputs
        ]
        if any(
            not table_state.life.whole or table_state.life.whole_generation < run.inputs[table_state.route.id]
            for table_state in table_states
        ):
            return None
        settled = {table_state.route.topic: tables.get(table_state.route.id, Settled()) for table_state in table_states}
        oldest = min(
            (table.moment for table in settled.values()), key=lambda moment: moment.round, default=Moment(described)
        )
        moment = Moment(min(oldest.round, described), oldest.at)
        offsets = {topic: table.offset for topic, table in settled.items()}
        if run.design.dialect != "postgres":
            return _Target(moment, offsets)
        commits = self._home.topics.commits
        # Only when the tables have moved: every barrier adds a commit record, and an idle job should rest.
        if run.id not in self._commits or self._commits[run.id][0] != offsets:
            try:
                # The last offset is Kafka's own mark of the transaction's end.
                self._commits[run.id] = offsets, self._kafka.ends([commits], committed=True)[commits] - 1
            except CdcctlError:
                return None
        return _Target(moment, offsets | {commits: self._commits[run.id][1]})

    def _add(self, targets: deque[_Target], target: _Target) -> None:
        if targets and targets[-1].offsets == target.offsets:
            targets[-1].moment = target.moment
        elif len(targets) < _MOST_TARGETS:
            targets.append(target)

    def _note_what_is_read(self, run: JobRun, targets: deque[_Target]) -> None:
        """Flink commits its offsets with a checkpoint, by when it has written all that follows from them."""
        kafka, unread = self._kafka, [target for target in targets if target.output_end is None]
        with suppress(CdcctlError):  # The job stays behind, and what is down is reported by itself.
            if not all(target.is_within(self._read[run.id]) for target in unread):
                self._read[run.id] = kafka.group_offsets(run.id)
            passed = [target for target in unread if target.is_within(self._read[run.id])]
            written = [run.output and run.output.topic, run.failures_topic] if passed else []
            ends = kafka.ends([topic for topic in written if isinstance(topic, str)])
            for target in passed:
                target.output_end = ends[run.output.topic] if run.output else -1
                target.failures_end = ends.get(run.failures_topic or "", 0)
