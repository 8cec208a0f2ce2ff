"""The pipeline's state, from its services and from the keeper's report."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from cdcctl.clients.connect import ConnectorStatus
from cdcctl.clients.postgres_url import to_url
from cdcctl.errors import CdcctlError
from cdcctl.folder import disk
from cdcctl.folder.home import Home
from cdcctl.folder.report import Problem, Report, warehouse_subject
from cdcctl.monitoring import current_report, stopped_tables
from cdcctl.runtimes import monitors
from cdcctl.runtimes.base import Runtime
from cdcctl.runtimes.health import Health, ServiceStatus
from cdcctl.tables.patterns import some_of
from cdcctl.verify import verify_record

HEARTBEAT_SECONDS = 20
Probed = tuple[list[ServiceStatus], list[ConnectorStatus]]


@dataclass(frozen=True)
class WarehouseStatus:
    kind: str
    title: str
    # running, behind, failing or stopped.
    state: str
    heartbeat_age: float | None
    freshness: float | None
    # Changes that are in the topics and not yet here, as the keeper last counted them.
    lag: int | None


@dataclass(frozen=True)
class Status:
    running: bool
    paused: bool
    source: str
    services: list[ServiceStatus]
    connectors: list[ConnectorStatus]
    warehouses: list[WarehouseStatus]
    report: Report
    # How long ago the newest heartbeat that has reached the warehouse left the source.
    heartbeat_age: float | None
    problems: list[Problem]
    # What is wrong beside the flow of data.
    warnings: list[Problem]

    @property
    def healthy(self) -> bool:
        return not self.problems


def _not_running(services: list[ServiceStatus], known: list[Problem]) -> list[Problem]:
    told = {problem.subject for problem in known}
    return [
        Problem(subject=name, message=f"{name} is {service.state}.", fix=f"See `cdcctl logs {name}`.")
        for service in services
        if service.state != "running" and (name := service.name) not in told
    ]


def _warehouse(kind: str, report: Report, at: float, stale_after: float) -> WarehouseStatus:
    own, freshness = report.warehouses[kind], report.freshness(at)
    age = max(0, at - own.heartbeat_at) if own.heartbeat_at else None
    is_behind = age is None or age > HEARTBEAT_SECONDS + own.delay_seconds or (freshness or 0) > stale_after
    is_failing = any(problem.subject == warehouse_subject(kind) for problem in report.problems)
    state = "failing" if is_failing else "behind" if is_behind else "running"
    return WarehouseStatus(kind, own.title, state, age, freshness, report.lag)


def _lateness(warehouses: list[WarehouseStatus], stale_after: float, *, is_explained: bool) -> Iterator[Problem]:
    """Stale data is always told of, as its alert is. A late heartbeat is told of only if nothing explains it."""
    fix, is_alone = "It may be working off a backlog. If this lasts, run `cdcctl doctor`.", len(warehouses) < 2
    for each in warehouses or [WarehouseStatus("", "", "behind", None, None, None)]:
        subject, name = ("heartbeat", "the warehouse") if is_alone else (warehouse_subject(each.kind), each.title)
        if (each.freshness or 0) > stale_after:
            message = f"The data in {name} is {each.freshness:,.0f} s behind the source."
            yield Problem(subject=subject, message=message, fix="" if is_explained or each.state == "failing" else fix)
        elif each.state == "behind" and not is_explained:
            since = "yet" if each.heartbeat_age is None else f"for {each.heartbeat_age:.0f} s"
            yield Problem(subject=subject, message=f"No heartbeat has reached {name} {since}.", fix=fix)


class StatusReader:
    def __init__(self, home: Home, runtime: Runtime) -> None:
        self._home = home
        self._runtime = runtime
        self._health = Health(home, runtime)

    def status(self, services: list[ServiceStatus] | None = None) -> Status:
        """`services` spares the probes, for a caller that has just made them."""
        return self.of(self.probe(services), current_report.read(self._home), time.time())

    def probe(self, services: list[ServiceStatus] | None = None) -> Probed:
        services, connectors = services or self._health.services(), []
        if any(service.name == "connect" and service.state == "running" for service in services):
            with suppress(CdcctlError):
                connectors = list(self._runtime.connect.statuses().values())
        return services, connectors

    def of(self, probed: Probed, report: Report, at: float) -> Status:
        (services, connectors), running = probed, self._home.is_running()
        age = max(0, at - report.heartbeat_at) if report.heartbeat_at and running else None
        stale_after = report.stale_after(self._home.settings.alert_stale_seconds)
        warehouses = [
            _warehouse(kind, report.of(kind), at, stale_after)
            if running
            else WarehouseStatus(kind, own.title, "stopped", None, None, None)
            for kind, own in report.warehouses.items()
        ]
        problems = (
            self._problems(services, connectors, warehouses, report)
            if running
            else [Problem(subject="pipeline", message="The pipeline is stopped.", fix="Start it with `cdcctl up`.")]
        )
        source = to_url(self._home.source_parameters, with_password=False) if self._home.config.read().ports else ""
        warnings = self._warnings(services, report) if running else []
        return Status(
            running,
            self._home.config.read().paused,
            source,
            services,
            connectors,
            warehouses,
            report,
            age,
            problems,
            warnings,
        )

    def _warnings(self, services: list[ServiceStatus], report: Report) -> list[Problem]:
        home = self._home
        warnings = [problem for problem in report.problems if problem.subject in monitors.SUBJECTS]
        warnings += _not_running([s for s in services if s.name in monitors.MONITORS], warnings)
        for name, why in monitors.record(home).read().missing.items():
            warnings.append(Problem(subject=name, message=monitors.lacking(name, why), fix=monitors.how_to_get(name)))
        warnings += [warning for table in report.tables for warning in table.held_back_warnings]
        verified = verify_record.read(home)
        if differing := [label for label, result in verified.of_listed(report).items() if result == "different"]:
            message = f"The last `verify` found differences in {some_of(differing)}."
            warnings.append(Problem(subject="verify", message=message, fix="Run `cdcctl verify --repair`."))
        if verified.failure:
            message = f"The scheduled `verify` could not finish. {verified.failure}"
            warnings.append(Problem(subject="verify", message=message, fix="Mend that, then run `cdcctl verify`."))
        return warnings

    def _problems(
        self,
        services: list[ServiceStatus],
        connectors: list[ConnectorStatus],
        warehouses: list[WarehouseStatus],
        report: Report,
    ) -> list[Problem]:
        problems = [p for p in report.problems if " is full, " not in p.message and p.subject not in monitors.SUBJECTS]
        # Several of the keeper's duties may have met the same dead service.
        problems = list({(p.message.partition(": ")[0], p.fix): p for p in problems}.values())
        # Asked here too, since on a full disk the keeper can write no report.
        if full := disk.shortage(self._home):
            problems.insert(0, Problem(subject="disk", message=full.message, fix=full.fix))
        problems += _not_running([s for s in services if s.name not in monitors.MONITORS], problems)
        if self._home.config.read().paused:
            problems.append(Problem(subject="pipeline", message="The pipeline is paused.", fix="Run `cdcctl resume`."))
        for connector in connectors:
            if not connector.running and not problems:
                message = f"The connector {connector.name} is not running. {connector.cause or ''}".strip()
                problems.append(Problem(subject=connector.name, message=message, fix="See `cdcctl connector list`."))
        is_explained = not all(problem.subject in map(warehouse_subject, report.warehouses) for problem in problems)
        stale_after = report.stale_after(self._home.settings.alert_stale_seconds)
        problems += [
            *_lateness(warehouses, stale_after, is_explained=is_explained),
            *stopped_tables.problems(report.tables),
        ]
        for job in (job for job in report.jobs if job.state in ("failed", "restarting")):
            message = f"The job {job.name} is {job.state}. {job.reason}"
            problems.append(Problem(subject=job.name, message=message, fix="See `cdcctl logs flink-jobmanager`."))
        return problems
