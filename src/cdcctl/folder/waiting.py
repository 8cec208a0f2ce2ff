"""`wait`: returns once all that was committed before the call is in the warehouse."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cdcctl.errors import Unhealthy, UsageError
from cdcctl.folder import disk, mailbox
from cdcctl.folder.home import Home
from cdcctl.folder.report import JobReport, Report, TableReport
from cdcctl.tables.names import JOBS_SCHEMA
from cdcctl.tables.patterns import any_matches, exactly, matches, some_of

_KEEPER_SECONDS = 90


@dataclass(frozen=True)
class CaughtUp:
    seconds: float
    tables: list[TableReport]
    jobs: list[JobReport]

    @property
    def is_empty(self) -> bool:
        """Whether nothing that was waited for is live."""
        return all(table.state != "live" for table in self.tables) and all(job.state != "running" for job in self.jobs)

    @property
    def stopped(self) -> dict[str, str]:
        """The tables and job outputs that were not waited for, with why."""
        tables = {table.label: table.reason or "" for table in self.tables if table.state == "stopped"}
        jobs = {f"{JOBS_SCHEMA}.{job.name}": job.reason or "" for job in self.jobs if job.state == "failed"}
        return tables | jobs


def wait(home: Home, timeout: float | None, patterns: list[str] | None = None, kinds: Sequence[str] = ()) -> CaughtUp:
    """For the warehouses of these kinds, or else for all."""
    started, chosen = time.monotonic(), patterns or ["*"]
    whole: Report | None = None
    with mailbox.waiting(home) as waiter:
        while True:
            home.require_running()
            if home.config.read().paused:
                raise Unhealthy("The pipeline is paused, so it cannot catch up.", "Run `cdcctl resume`.")
            if (newest := home.report.read()) is not whole:
                whole, since = newest, newest.waiters.get(waiter)
                report = whole.of(kinds[0]) if len(kinds) == 1 else whole
                behind = _awaited(whole, chosen, kinds, since)
            described = since is not None and report.described_round >= since
            if described and not behind and len(report.jobs) == len(home.config.read().jobs):
                _require_matches(patterns or [], report)
                return CaughtUp(time.monotonic() - started, *_chosen(report, chosen))
            if timeout is not None and time.monotonic() - started > timeout:
                raise disk.shortage(home) or _timed_out(timeout, behind, report)
            time.sleep(0.02)


def _awaited(report: Report, patterns: list[str], kinds: Sequence[str], since: int | None) -> list[str]:
    behind = []
    for kind in kinds or report.warehouses:
        is_named = kind in report.warehouses and len(report.warehouses) > 1
        where = f" in {report.warehouses[kind].title}" if is_named else ""
        behind += [what + where for what in _behind(*_chosen(report.of(kind), patterns), since)]
    return behind + [f"the purge of {exactly(*name)}" for name in report.purging if any_matches(patterns, *name)]


def _chosen(report: Report, patterns: list[str]) -> tuple[list[TableReport], list[JobReport]]:
    tables = [table for table in report.tables if any_matches(patterns, table.schema_name, table.name)]
    return tables, [job for job in report.jobs if any_matches(patterns, JOBS_SCHEMA, job.name)]


def _behind(tables: list[TableReport], jobs: list[JobReport], since: int | None) -> list[str]:
    def late(settled_round: int) -> bool:
        return since is None or settled_round < since

    return [
        *(
            (
                f"{table.label} "
                f"({'copying' if table.state == 'copying' else 'behind'}{': ' + table.reason if table.reason else ''})"
            )
            for table in tables
            if table.state in ("copying", "live") and late(table.settled_round)
        ),
        *(f"the job {job.name} ({job.reason or job.state})" for job in jobs if late(job.settled_round)),
    ]


def _require_matches(patterns: list[str], report: Report) -> None:
    names = [(table.schema_name, table.name) for table in report.tables] + [
        (JOBS_SCHEMA, job.name) for job in report.jobs
    ]
    for pattern in patterns:
        if not any(matches(pattern, *name) for name in names):
            raise UsageError(f"No table of this pipeline matches {pattern}.", "`cdcctl table list` names them.")


def _timed_out(timeout: float, behind: list[str], report: Report) -> Unhealthy:
    named = some_of(behind)
    problem = report.problems[0] if report.problems else None
    return Unhealthy(
        (
            f"Timed out after {timeout:g} s, waiting for {named or 'the keeper'}. {problem.message if problem else ''}"
        ).strip(),
        problem.fix if problem else "`cdcctl status` shows where it is. Try a longer --timeout.",
    )


def await_keeper(home: Home, done: Callable[[Report, int], bool], what: str) -> Report:
    """Hurries the keeper until `done` holds of its report and of the first round after this call."""
    deadline = time.monotonic() + _KEEPER_SECONDS
    with mailbox.waiting(home) as waiter:
        while True:
            home.require_running()
            report = home.report.read()
            if waiter in report.waiters and done(report, report.waiters[waiter]):
                return report
            if time.monotonic() > deadline:
                cause = f" {report.problems[0].message}" if report.problems else ""
                raise Unhealthy(f"The keeper has not {what} yet; it goes on trying.{cause}", "See `cdcctl status`.")
            time.sleep(0.05)
