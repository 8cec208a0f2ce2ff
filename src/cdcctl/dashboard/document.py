"""What the page shows, as JSON. A figure that is unknown is null."""

from dataclasses import fields
from typing import Any

from cdcctl.folder.report import JobReport, TableReport
from cdcctl.monitoring.readings import WarehouseReadings
from cdcctl.monitoring.snapshot import Snapshot
from cdcctl.monitoring.status import Status
from cdcctl.monitoring.trends import Point
from cdcctl.runtimes.health import ServiceStatus
from cdcctl.runtimes.monitors import MONITORS
from cdcctl.runtimes.services import FLINK
from cdcctl.source import source_connector
from cdcctl.tables.patterns import exactly
from cdcctl.topics.traffic import Traffic
from cdcctl.warehouses.base import Warehouse

Document = dict[str, Any]
# What these say, the page says already, and sooner.
_ALERTS_OF_PROBLEMS = (
    "CdcctlDataStale",
    "CdcctlTableStopped",
    "CdcctlJobFailed",
    "CdcctlServiceDown",
    "CdcctlWarehouseDown",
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


def _warehouse(snapshot: Snapshot, warehouse: Warehouse) -> Document:
    status, now = snapshot.status, snapshot.trends[warehouse.kind][-1]
    writer = _state(status, *warehouse.services) if warehouse.services else _connectors_state(snapshot, source=False)
    is_failing = any((each.kind, each.state) == (warehouse.kind, "failing") for each in status.warehouses)
    return {
        "kind": warehouse.kind,
        "name": warehouse.title,
        "freshness": now.freshness,
        "load": {
            "name": warehouse.writer_title,
            "state": "failing" if is_failing and writer == "running" else writer,
            "rate": now.changes,
            "copied": now.copied,
            "lag": now.lag,
        },
    }


def _flinks_lag(snapshot: Snapshot) -> float | None:
    """By the warehouse where its results are freshest, since a slow one says nothing of Flink."""
    readings = snapshot.readings
    ages = (
        [age for job in own.report.jobs if (age := readings.age(job.settled_at)) is not None]
        for own in readings.warehouses.values()
    )
    return min(map(max, filter(None, ages)), default=None)


def _flow(snapshot: Snapshot) -> Document:
    status, readings, now = snapshot.status, snapshot.readings, next(iter(snapshot.trends.values()))[-1]
    retained, jobs = readings.retained_wal_bytes, status.report.jobs
    source = _state(status, "postgres")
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
        "warehouses": [_warehouse(snapshot, warehouse) for warehouse in snapshot.warehouses],
        "flink": {
            "state": next(iter(troubled), flink) if flink == "running" else flink,
            "rate": now.flink_records,
            "lag": _flinks_lag(snapshot),
        }
        if jobs
        else None,
    }


def _wrong(snapshot: Snapshot) -> list[Document]:
    status, letters = snapshot.status, snapshot.readings.dead_letters
    found = [("bad", problem.message, problem.fix) for problem in status.problems]
    # The verdict is that of `status`, so only its problems are red.
    found += [
        ("warn", notes["summary"], notes["fix"])
        for alert in snapshot.alerts or []
        if alert.labels["alertname"] not in _ALERTS_OF_PROBLEMS and (notes := alert.annotations)
    ]
    found += [("warn", warning.message, warning.fix) for warning in status.warnings]
    if letters and letters.count:
        found.append(("warn", "Some records could not be read, and were set aside.", "See `cdcctl dlq list`."))
    return [{"level": level, "message": message, "fix": fix} for level, message, fix in found]


def _table(snapshot: Snapshot, table: TableReport, own: WarehouseReadings, verified: dict[str, str]) -> Document:
    return {
        "name": table.label,
        "state": table.state,
        "reason": table.reason,
        "copied": table.rows_copied,
        "estimated": table.rows_estimated,
        "changes": None if own.traffic is None else own.traffic.get(table.topic, Traffic()).changes,
        "lag": table.lag,
        "held_back": list(table.held_back),
        "history": table.history and exactly(*table.history),
        "freshness": snapshot.readings.age(table.settled_at),
        "verified": verified.get(table.label),
    }


def _job(snapshot: Snapshot, job: JobReport) -> Document:
    return {
        "name": job.name,
        "state": job.state,
        "reason": job.reason,
        "dialect": job.dialect,
        "freshness": snapshot.readings.age(job.settled_at),
        "counts": (snapshot.readings.flink or {}).get(job.name),
    }


def _page(service: ServiceStatus) -> str | None:
    return "flink/" if service.name == FLINK[0] else service.url if service.name in MONITORS else None


def _details(snapshot: Snapshot, kind: str) -> Document:
    """What the page shows of the warehouse that is chosen."""
    own, points = snapshot.readings.warehouses[kind], snapshot.trends[kind]
    report, verified = own.report, snapshot.readings.verified.of_listed(own.report)
    tables = sorted(report.tables, key=lambda table: table.urgency[0])
    return {
        "trend": {field.name: [getattr(point, field.name) for point in points] for field in fields(Point)},
        "tables": [_table(snapshot, table, own, verified) for table in tables],
        "jobs": [_job(snapshot, job) for job in report.jobs],
    }


def document(snapshot: Snapshot) -> Document:
    status, readings = snapshot.status, snapshot.readings
    return {
        "at": readings.at,
        "healthy": status.healthy,
        "source": status.source,
        "wrong": _wrong(snapshot),
        "flow": _flow(snapshot),
        "free_bytes": readings.free_bytes,
        "warehouses": {kind: _details(snapshot, kind) for kind in readings.warehouses},
        "dead_letters": readings.dead_letters,
        "services": [{"name": each.name, "state": each.state, "page": _page(each)} for each in status.services],
    }
