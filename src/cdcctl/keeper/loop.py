"""The keeper: the one controller. It watches the source, the services and the jobs, and mends what differs."""

import logging
import os
import threading
import time
from collections.abc import Callable, Sequence

from cdcctl.errors import CdcctlError
from cdcctl.folder import mailbox
from cdcctl.folder.home import Home
from cdcctl.folder.report import Duty, Problem, Report, WarehouseReport, warehouse_subject
from cdcctl.jobs.job_checkpoints import JobCheckpoints
from cdcctl.jobs.reconciler import JobReconciler
from cdcctl.keeper import table_reports, trimming
from cdcctl.keeper.healer import ServiceHealer
from cdcctl.keeper.mender import Mender
from cdcctl.keeper.rounds import Rounds
from cdcctl.monitoring import keeper_duties
from cdcctl.runtimes.base import Runtime
from cdcctl.source import replica_identities
from cdcctl.warehouses.base import Warehouse

log = logging.getLogger(__name__)
_ROUND_SECONDS = 2.0
_RESTFUL_SECONDS = 4.0
_SLEEPY_SECONDS = 8.0
_HURRIED_SECONDS = 0.25
# While a copy has more rows to go than these, hurrying would only take the processor from it.
_LONG_COPY_ROWS, _COPYING_SECONDS = 500_000, 1.0
# Among thousands of tables a round is long, and the keeper rests so many times as long, up to a limit that
# keeps the heartbeat healthy.
_REST_PER_ROUND, _LONGEST_REST_SECONDS = 75, 12
_TRIM_SECONDS = 300.0
_STUCK_SECONDS = 300


class Keeper:
    def __init__(
        self, home: Home, runtime: Runtime, warehouses: Sequence[Warehouse], former_warehouses: Sequence[Warehouse]
    ) -> None:
        self._home = home
        self._runtime = runtime
        self._warehouses = warehouses
        self._rounds = Rounds(home, runtime, warehouses, former_warehouses)
        self._jobs = JobReconciler(home, runtime, warehouses)
        self._checkpoints = JobCheckpoints(home, runtime.kafka, runtime.flink)
        self._mender = Mender(home, runtime.kafka, self._rounds)
        self._healer = ServiceHealer(home, runtime)
        self._identities = replica_identities.IdentityWatch(home)
        # Told when a duty's pause may have become shorter.
        self._hurry = threading.Condition()
        self._restful = self._is_copying = self._has_long_copy = False
        self._problems: dict[str, list[Problem]] = {}
        self._turned_at = time.monotonic()
        self._round_at = 0.0
        # Of the processor, which the last round took, and the last check of the warehouses.
        self._round_seconds = self._check_seconds = 0.0
        self._published = Report()
        self._published_jobs = self._jobs.reports

    def run(self, stopping: threading.Event) -> None:
        duties: dict[str, Duty] = {
            **keeper_duties.duties(self._home, self._runtime, self._warehouses, lambda: self._healer.services),
            "services": (self._healer.run, self._healing_pause),
            "identities": (self._identities.run, lambda: replica_identities.SECONDS),
            "jobs": (self._keep_jobs, self._jobs_pause),
            "checkpoints": (self._checkpoint_jobs, lambda: 0.1 if self._rounds.waiters else 1),
            "mending": (self._mender.run, lambda: self._mender.pause),
            "trimming": (self._trim, self._trimming_pause),
            "beat": (self._beat, lambda: 1),
        }
        for warehouse in self._warehouses:
            duties |= warehouse.apply(is_awaited=lambda: bool(self._rounds.waiters))
        self._publish()
        for name, (duty, pause) in duties.items():
            threading.Thread(target=self._repeat, args=(name, duty, pause), daemon=True).start()
        threading.Thread(target=self._repeat, args=("keeper", self._turn, lambda: 0), daemon=True).start()
        # All that it does is safe to cut short, so it stops at once.
        stopping.wait()

    def _repeat(self, name: str, duty: Callable[[], list[Problem] | None], pause: Callable[[], float]) -> None:
        while True:
            self._attempt(name, duty)
            finished = time.monotonic()
            with self._hurry:
                while (left := finished + pause() - time.monotonic()) > 0:
                    self._hurry.wait(left)

    def _attempt(self, name: str, duty: Callable[[], list[Problem] | None]) -> None:
        try:
            problems = duty() or []
        except CdcctlError as error:
            problems = [Problem(subject=name, message=error.message, fix=error.fix)]
        except Exception as error:
            problems = [Problem(subject=name, message=f"The keeper failed: {error!r}", fix="See `cdcctl logs keeper`.")]
            if problems != self._problems.get(name):
                log.exception("Unexpected failure")
            time.sleep(1)
        for problem in problems:
            if problem not in self._problems.get(name, []):
                log.warning("%s", problem.message)
        self._problems = self._problems | {name: problems}

    def _beat(self) -> None:
        if time.monotonic() - self._turned_at < _STUCK_SECONDS:
            self._home.beat.touch()

    def _keep_jobs(self) -> None:
        self._jobs.run(self._rounds.settled_topics(), self._rounds.described_round)

    def _checkpoint_jobs(self) -> None:
        self._checkpoints.run(self._jobs.behind)

    def _healing_pause(self) -> float:
        if not self._healer.all_well:
            return _ROUND_SECONDS
        return _SLEEPY_SECONDS if self._restful else _RESTFUL_SECONDS

    def _jobs_pause(self) -> float:
        if self._rounds.waiters:
            return 0.1
        changing = self._jobs.behind or any(job.state in ("starting", "restarting") for job in self._published.jobs)
        return _RESTFUL_SECONDS if self._restful and not changing else _ROUND_SECONDS

    def _trim(self) -> None:
        try:
            trimming.trim_topics(self._home, self._runtime.kafka, self._warehouses)
        except CdcctlError as error:
            raise CdcctlError(f"The topics could not be trimmed. {error.message}", error.fix) from error

    def _trimming_pause(self) -> float:
        retention = 0 if self._problems.get("trimming") else self._home.settings.retention_days * 86400
        return min(_TRIM_SECONDS, max(_ROUND_SECONDS, retention))

    def _read_replies(self) -> None:
        rounds, barriers = self._rounds, self._rounds.barriers
        is_imminent = rounds.waiters and not self._has_long_copy and any(each.undelivered for each in rounds.arrivals)
        usual = 0.02 if is_imminent else 0.1
        if barriers.read_replies(max(usual, min(1, self._check_seconds * (2 if rounds.waiters else 10)))):
            rounds.capture.replied()

    def _turn(self) -> None:
        self._turned_at = time.monotonic()
        rounds, published = self._rounds, self._published
        ran = self._round_is_due()
        if ran:
            began = time.thread_time()
            self._attempt("source", rounds.run)
            self._round_seconds = time.thread_time() - began
            self._round_at = time.monotonic()
        was_restful, self._restful = self._restful, self._is_restful()
        if not self._restful and (ran or was_restful):
            with self._hurry:
                self._hurry.notify_all()
        self._attempt("barriers", self._read_replies)
        began = time.thread_time()
        checking = [arrivals for arrivals in rounds.arrivals if arrivals.undelivered]
        for arrivals in checking:
            self._attempt(warehouse_subject(arrivals.warehouse.kind), arrivals.check)
        if (
            ran
            or checking
            or self._jobs.reports is not self._published_jobs
            or self._all_problems() != published.problems
        ):
            self._publish()
        self._check_seconds = time.thread_time() - began

    def _all_problems(self) -> list[Problem]:
        return [problem for problems in self._problems.values() for problem in problems]

    def _is_restful(self) -> bool:
        barriers = self._rounds.barriers
        # A barrier is owed for a moment in every round.
        answered = (barriers.owed_for or 0) < _ROUND_SECONDS / 2
        return (
            barriers.quiet
            and answered
            and not self._published.purging
            and not self._rounds.waiters
            and not any(self._problems.values())
        )

    def _round_is_due(self) -> bool:
        home, rounds = self._home, self._rounds
        since = time.monotonic() - self._round_at
        usual = _RESTFUL_SECONDS if self._restful else _ROUND_SECONDS
        longest = min(_LONGEST_REST_SECONDS, home.settings.alert_stale_seconds / 3)
        usual = max(usual, min(_REST_PER_ROUND * self._round_seconds, longest))
        if since >= usual or mailbox.waiters(home) - rounds.waiters.keys() or mailbox.has_requests(home):
            return True
        if self._identities.failing and since >= _HURRIED_SECONDS:
            return True
        return (
            bool(rounds.waiters or self._is_copying)
            and since >= max(_COPYING_SECONDS if self._has_long_copy else _HURRIED_SECONDS, self._round_seconds)
            and (rounds.barriers.owed_for is None or not rounds.streaming_round)
        )

    def _publish(self) -> None:
        rounds, slot = self._rounds, self._rounds.capture.slot
        self._published_jobs, tables = self._jobs.reports, rounds.tables()
        self._is_copying = any(not table_state.life.whole for table_state in rounds.pipeline_state.followed)
        self._has_long_copy = any((t.rows_estimated or 0) - (t.rows_copied or 0) > _LONG_COPY_ROWS for t in tables[0])
        is_alone = len(self._warehouses) == 1
        warehouses = {
            each.warehouse.kind: WarehouseReport(
                title=each.warehouse.title,
                delay_seconds=each.warehouse.delay_seconds,
                heartbeat_round=each.heartbeat.round,
                heartbeat_at=each.heartbeat.at,
                tables=None if is_alone else own_tables,
                jobs=None if is_alone else jobs,
            )
            for each, own_tables, jobs in zip(rounds.arrivals, tables, self._published_jobs, strict=True)
        }
        heartbeat = min((each.heartbeat for each in rounds.arrivals), key=lambda moment: moment.round)
        by_title = {each.title: own for each, own in zip(self._warehouses, tables, strict=True)}
        report = Report(
            keeper_pid=os.getpid(),
            waiters=rounds.waiters,
            described_round=rounds.described_round,
            streaming_round=rounds.streaming_round,
            heartbeat_round=heartbeat.round,
            heartbeat_at=heartbeat.at,
            retained_wal_bytes=slot.retained_bytes if slot else None,
            tables=tables[0] if is_alone else table_reports.together(by_title),
            purging=[
                (table_state.route.schema_name, table_state.route.name)
                for table_state in rounds.pipeline_state.tables
                if table_state.purging
            ],
            jobs=[min(each, key=lambda job: job.settled_round) for each in zip(*self._published_jobs, strict=True)],
            warehouses=warehouses,
            problems=self._all_problems(),
        )
        if report != self._published:
            # Whoever reads the report may go on to read the pipeline's state, which must be as new.
            rounds.save_lives()
            self._home.report.save(report)
            self._published = report
