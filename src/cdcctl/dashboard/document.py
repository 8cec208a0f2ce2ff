"""What the page shows, as JSON. A figure that is unknown is null."""

from dataclasses import fields
from typing import Any

from cdcctl.folder.report import JobReport, TableReport
from cdcctl.monitoring.snapshot import Snapshot
from cdcctl.monitoring.status import Status
from cdcctl.monitoring.trends import Point
from cdcctl.runtimes.health import ServiceStatus
from cdcctl.runtimes.monitors import MONITORS
from cdcctl.runtimes.services import FLINK
from cdcctl.source import source_connector

Document = dict[str, Any]
# What these say, the page says already, and sooner.
_ALERTS_OF_PROBLEMS = (
    "CdcctlTableStopped",
    "CdcctlJobFailed",
    "CdcctlServiceDown",
    "CdcctlVerifyFailed",
    "CdcctlVerifyAborted",
    "CdcctlNewDeadLetters",
)


def _state(status: Status, *services: str) -> str:
    """That of the first of the services that does not run."""
    states = [service.state for service in status.services if service.name in services]
    return next((state for state in states if state != "running"), "running" if status.running else "stopped")


def _connectors_state(snapshot: Snapshot, *, source: bool) -> str:
    if (worker := _state(snapshot.status, "connect")) != "running":
        return worker
    connectors = [each for each in snapshot.readings.connectors or [] if (each.name == source_connector.NAME) == source]
    states = [state.lower() for each in connectors for state in (each.state, *each.tasks)]
    return next((state for state in states if state != "running"), "running" if states else "unknown")


def _flow(snapshot: Snapshot) -> Document:
    status, readings, now = snapshot.status, snapshot.readings, snapshot.points[-1]
    retained, jobs = readings.retained_wal_bytes, status.report.jobs
    source = _state(status, "postgres")
    writers = snapshot.warehouse.additions.services
    job_ages = [age for job in jobs if (age := readings.age(job.settled_at)) is not None]
    troubled = [job.state for job in jobs if job.state not in ("running", "stopped")]
    flink = _state(status, *FLINK)
    return {
        "source": {"state": "unknown" if source == "running" and not retained else source},
        "capture": {
            "state": "paused" if status.paused and status.running else _connectors_state(snapshot, source=True),
            "rate": now.topic_records,
            "lag": max(retained.values(), default=None),
        },
        "kafka": {"state": _state(status, "kafka")},
        "load": {
            "name": snapshot.warehouse.writer_title,
            "state": _state(status, *writers) if writers else _connectors_state(snapshot, source=False),
            "rate": now.changes,
            "lag": now.lag,
        },
        "warehouse": {"name": snapshot.warehouse.title, "freshness": now.freshness},
        "flink": {
            "state": next(iter(troubled), flink) if flink == "running" else flink,
            "rate": now.flink_records,
            "lag": max(job_ages, default=None),
        }
        if jobs
        else None,
    }


def _wrong(snapshot: Snapshot) -> list[Document]:
    status, letters = snapshot.status, snapshot.readings.dead_letters
    found = [("bad", problem.message, problem.fix) for problem in status.problems]
    found += [
        ("bad" if alert.labels.get("severity") == "critical" else "warn", notes["summary"], notes["fix"])
        for alert in snapshot.alerts or []
        if alert.labels["alertname"] not in _ALERTS_OF_PROBLEMS and (notes := alert.annotations)
    ]
    found += [("warn", warning.message, warning.fix) for warning in status.warnings]
    if letters and letters.count:
        found.append(("warn", "Some records could not be read, and were set aside.", "See `cdcctl dlq list`."))
    return [{"level": level, "message": message, "fix": fix} for level, message, fix in found]


def _table(snapshot: Snapshot, table: TableReport, lags: dict[str, int], verified: dict[str, str]) -> Document:
    traffic = snapshot.readings.traffic
    counts = traffic[table.topic].operations if traffic and table.topic in traffic else {}
    return {
        "name": table.label,
        "state": table.state,
        "reason": table.reason,
        "copied": table.rows_copied,
        "estimated": table.rows_estimated,
        "changes": None if traffic is None else sum(counts.values()) - counts.get("copy", 0),
        "lag": lags.get(table.topic),
        "freshness": snapshot.readings.age(table.settled_at),
        "verified": verified.get(table.label),
    }


def _job(snapshot: Snapshot, job: JobReport) -> Document:
    return {
        "name": job.name,
        "state": job.state,
        "reason": job.reason,
        "freshness": snapshot.readings.age(job.settled_at),
        "counts": (snapshot.readings.flink or {}).get(job.name),
    }


def _page(service: ServiceStatus) -> str | None:
    return "flink/" if service.name == FLINK[0] else service.url if service.name in MONITORS else None


def document(snapshot: Snapshot) -> Document:
    status, readings = snapshot.status, snapshot.readings
    lags, verified = readings.lags or {}, readings.verified.of_listed(status.report)
    tables = sorted(status.report.tables, key=lambda table: table.state in ("live", "dropped"))
    return {
        "at": readings.at,
        "healthy": status.healthy,
        "source": status.source,
        "wrong": _wrong(snapshot),
        "flow": _flow(snapshot),
        "free_bytes": readings.free_bytes,
        "trend": {field.name: [getattr(point, field.name) for point in snapshot.points] for field in fields(Point)},
        "tables": [_table(snapshot, table, lags, verified) for table in tables],
        "jobs": [_job(snapshot, job) for job in status.report.jobs],
        "dead_letters": readings.dead_letters,
        "services": [{"name": each.name, "state": each.state, "page": _page(each)} for each in status.services],
    }
