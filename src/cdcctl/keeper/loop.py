"""The keeper: the one controller. It watches the source, the services and the jobs, and mends what differs."""

import logging
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from cdcctl.errors import CdcctlError
from cdcctl.folder import disk, mailbox
from cdcctl.folder.report import Problem, Report
from cdcctl.jobs.job_checkpoints import JobCheckpoints
from cdcctl.jobs.reconciler import JobKeeping
from cdcctl.keeper.rounds import Rounds
from cdcctl.lifecycle.daemon import start
from cdcctl.lifecycle.pipeline import Pipeline
from cdcctl.monitoring import keeper_duties
from cdcctl.runtimes.health import Nursing
from cdcctl.source import replica_identities

log = logging.getLogger(__name__)
_ROUND_SECONDS = 2.0
_RESTFUL_SECONDS = 4.0
_SLEEPY_SECONDS = 8.0
_HURRIED_SECONDS = 0.25
_TRIM_SECONDS = 300.0
_STUCK_SECONDS = 300


class Keeper:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._rounds = Rounds(pipeline)
        self._jobs = JobKeeping(pipeline)
        self._checkpoints = JobCheckpoints(pipeline)
        self._nursing = Nursing(pipeline)
        self._identities = replica_identities.IdentityWatch(pipeline)
        # Told when a duty's pause may have become shorter.
        self._hurry = threading.Condition()
        self._restful = False
        self._problems: dict[str, list[Problem]] = {}
        self._turned_at = time.monotonic()
        self._round_at = 0.0
        self._published = Report()

    def run(self, stopping: threading.Event) -> None:
        retention = self._pipeline.settings.retention_days * 86400
        duties: dict[str, keeper_duties.Duty] = {
            **keeper_duties.duties(self._pipeline, self._nursing),
            "services": (self._nursing.run, self._nursing_pause),
            "identities": (self._identities.run, lambda: replica_identities.SECONDS),
            "jobs": (self._keep_jobs, self._jobs_pause),
            "checkpoints": (self._checkpoint_jobs, lambda: 0.1 if self._rounds.waiters else 1),
            "trimming": (self._trim, lambda: min(_TRIM_SECONDS, max(_ROUND_SECONDS, retention))),
            "beat": (self._beat, lambda: 1),
        }
        if self._pipeline.settings.warehouse == "snowflake":
            from cdcctl.warehouses.snowflake import reconciler, upkeep

            duties["snowflake"] = (
                reconciler.SnowflakeKeeping(self._pipeline).run,
                lambda: 0.2 if self._rounds.waiters else 1,
            )
            duties["compaction"] = lambda: upkeep.compact_if_due(self._pipeline.snowflake), lambda: _TRIM_SECONDS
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
            self._pipeline.home.beat.touch()

    def _keep_jobs(self) -> None:
        self._jobs.run(dict(self._rounds.tracking.settled), self._rounds.described_round)

    def _checkpoint_jobs(self) -> None:
        self._checkpoints.run(self._jobs.behind)

    def _nursing_pause(self) -> float:
        if not self._nursing.all_well:
            return _ROUND_SECONDS
        return _SLEEPY_SECONDS if self._restful else _RESTFUL_SECONDS

    def _jobs_pause(self) -> float:
        if self._rounds.waiters:
            return 0.1
        changing = self._jobs.behind or any(job.state in ("starting", "restarting") for job in self._jobs.reports)
        return _RESTFUL_SECONDS if self._restful and not changing else _ROUND_SECONDS

    def _trim(self) -> None:
        with suppress(CdcctlError):  # Whichever service is down is reported by itself.
            disk.trim_topics(self._pipeline)

    def _turn(self) -> None:
        self._turned_at = time.monotonic()
        rounds, tracking, published = self._rounds, self._rounds.tracking, self._published
        ran = self._round_is_due()
        if ran:
            self._attempt("source", rounds.run)
            self._round_at = time.monotonic()
        was_restful, self._restful = self._restful, self._is_restful()
        if not self._restful and (ran or was_restful):
            with self._hurry:
                self._hurry.notify_all()
        if tracking.read_replies(0.02 if tracking.undelivered and rounds.waiters else 0.1):
            rounds.capture.replied()
        checking = tracking.undelivered
        if checking:
            self._attempt("warehouse", tracking.check_deliveries)
        if ran or checking or (self._jobs.reports, self._all_problems()) != (published.jobs, published.problems):
            self._publish()

    def _all_problems(self) -> list[Problem]:
        return [problem for problems in self._problems.values() for problem in problems]

    def _is_restful(self) -> bool:
        tracking = self._rounds.tracking
        # A barrier is owed for a moment in every round.
        answered = (tracking.owed_for or 0) < _ROUND_SECONDS / 2
        return (
            tracking.quiet
            and answered
            and not self._published.purging
            and not self._rounds.waiters
            and not any(self._problems.values())
        )

    def _round_is_due(self) -> bool:
        home, rounds = self._pipeline.home, self._rounds
        since = time.monotonic() - self._round_at
        usual = _RESTFUL_SECONDS if self._restful else _ROUND_SECONDS
        if since >= usual or mailbox.waiters(home) - rounds.waiters.keys() or mailbox.has_requests(home):
            return True
        if self._identities.failing and since >= _HURRIED_SECONDS:
            return True
        hurried = rounds.waiters or any(not entry.whole for entry in rounds.ledger.followed)
        return (
            bool(hurried)
            and since >= _HURRIED_SECONDS
            and (rounds.tracking.owed_for is None or not rounds.streaming_round)
        )

    def _publish(self) -> None:
        rounds, slot = self._rounds, self._rounds.capture.slot
        report = Report(
            keeper_pid=os.getpid(),
            waiters=rounds.waiters,
            described_round=rounds.described_round,
            streaming_round=rounds.streaming_round,
            heartbeat_round=rounds.tracking.heartbeat.round,
            heartbeat_at=rounds.tracking.heartbeat.at,
            retained_wal_bytes=slot.retained_bytes if slot else None,
            tables=self._pipeline.warehouse.with_own_names(rounds.tables()),
            purging=[(entry.place.schema_name, entry.place.name) for entry in rounds.ledger.entries if entry.purging],
            jobs=self._jobs.reports,
            problems=self._all_problems(),
        )
        if report != self._published:
            # Whoever reads the report may go on to read the ledger, which must be as new.
            rounds.save()
            self._pipeline.home.report.save(report)
            self._published = report


if __name__ == "__main__":
    pipeline, stopping = start()
    Keeper(pipeline).run(stopping)
    os._exit(0)
