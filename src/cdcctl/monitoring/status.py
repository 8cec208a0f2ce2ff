"""The pipeline's state, from its services and from the keeper's report."""

import time
from contextlib import suppress
from dataclasses import dataclass

from cdcctl.clients.connect import ConnectorStatus
from cdcctl.clients.postgres_url import to_url
from cdcctl.errors import CdcctlError
from cdcctl.folder import disk
from cdcctl.folder.home import Home
from cdcctl.folder.report import Problem, Report, warehouse_subject
from cdcctl.runtimes import monitors
from cdcctl.runtimes.base import Runtime
from cdcctl.runtimes.health import Health, ServiceStatus
from cdcctl.verify import verify_record

HEARTBEAT_SECONDS = 20


@dataclass(frozen=True)
class WarehouseStatus:
    kind: str
    title: str
    # running, behind, failing or stopped.
    state: str
    heartbeat_age: float | None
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


def _warehouse(kind: str, report: Report, *, running: bool) -> WarehouseStatus:
    own = report.warehouses[kind]
    if not running:
        return WarehouseStatus(kind, own.title, "stopped", None, None)
    age = time.time() - own.heartbeat_at if own.heartbeat_at else None
    if any(problem.subject == warehouse_subject(kind) for problem in report.problems):
        return WarehouseStatus(kind, own.title, "failing", age, None)
    is_behind = age is None or age > HEARTBEAT_SECONDS + own.delay_seconds
    lags = [table.lag for table in report.tables if table.lag is not None]
    return WarehouseStatus(kind, own.title, "behind" if is_behind else "running", age, sum(lags) if lags else None)


def _without_heartbeat(warehouses: list[WarehouseStatus]) -> list[Problem]:
    def problem(subject: str, name: str, age: float | None) -> Problem:
        since = "yet" if age is None else f"for {age:.0f} s"
        fix = "It may be working off a backlog. If this lasts, run `cdcctl doctor`."
        return Problem(subject=subject, message=f"No heartbeat has reached {name} {since}.", fix=fix)

    behind = [warehouse for warehouse in warehouses if warehouse.state == "behind"]
    if len(warehouses) > 1:
        return [problem(warehouse_subject(each.kind), each.title, each.heartbeat_age) for each in behind]
    return (
        [problem("heartbeat", "the warehouse", behind[0].heartbeat_age if behind else None)]
        if behind or not warehouses
        else []
    )


class StatusReader:
    def __init__(self, home: Home, runtime: Runtime) -> None:
        self._home = home
        self._runtime = runtime
        self._health = Health(home, runtime)

    def status(self, services: list[ServiceStatus] | None = None) -> Status:
        """`services` spares the probes, for a caller that has just made them."""
        services = services or self._health.services()
        report, running, connectors = self._home.report.read(), self._home.is_running(), []
        if any(service.name == "connect" and service.state == "running" for service in services):
            with suppress(CdcctlError):
                connectors = list(self._runtime.connect.statuses().values())
        age = time.time() - report.heartbeat_at if report.heartbeat_at and running else None
        warehouses = [_warehouse(kind, report.of(kind), running=running) for kind in report.warehouses]
        problems = (
            self._problems(services, connectors, warehouses, report)
            if running
            else [Problem(subject="pipeline", message="The pipeline is stopped.", fix="Start it with `cdcctl up`.")]
        )
        if not running:
            report = report.but(retained_wal_bytes=None, jobs=[job.but(state="stopped") for job in report.jobs])
        elif not any(service.name == "keeper" and service.state == "running" for service in services):
            report = report.but(retained_wal_bytes=None)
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
            named = ", ".join(differing[:5]) + (f" and {len(differing) - 5} more" if len(differing) > 5 else "")
            message = f"The last `verify` found differences in {named}."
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
        if all(problem.subject in map(warehouse_subject, report.warehouses) for problem in problems):
            problems += _without_heartbeat(warehouses)
        for table in (table for table in report.tables if table.state == "stopped"):
            cause, _, fix = (table.reason or "").partition(" Fix: ")
            problems.append(Problem(subject=table.label, message=f"{table.label} is stopped. {cause}", fix=fix))
        for job in (job for job in report.jobs if job.state in ("failed", "restarting")):
            message = f"The job {job.name} is {job.state}. {job.reason}"
            problems.append(Problem(subject=job.name, message=message, fix="See `cdcctl logs flink-jobmanager`."))
        return problems
