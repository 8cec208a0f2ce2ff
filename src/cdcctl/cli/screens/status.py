"""`status` and `table list`, as documents and as screens."""

import time
from typing import TYPE_CHECKING, Any

from rich.console import Group, RenderableType
from rich.text import Text

from cdcctl.cli.screens.console import counted, size, table, visible
from cdcctl.folder.report import Problem, TableReport, allowing_command
from cdcctl.tables.patterns import exactly

if TYPE_CHECKING:
    from cdcctl.monitoring.status import Status
    from cdcctl.monitoring.trends import Point

_MOST_TABLES = 15


def _age(at: float | None) -> float | None:
    return round(max(0, time.time() - at), 3) if at else None


def table_document(report: TableReport) -> dict[str, Any]:
    copying = report.state == "copying"
    return {
        "schema": report.schema_name,
        "name": report.name,
        "state": report.state,
        "reason": report.reason,
        "copies": report.copies,
        "topic": report.topic,
        "warehouse": {"schema": report.target_schema, "name": report.target_name},
        "history": {"schema": report.history[0], "name": report.history[1]} if report.history else None,
        "columns": report.columns,
        "widened": report.widened,
        "held_back": [
            {"column": column, "reason": why, "allow": allowing_command(report.label, column)}
            for column, why in report.held_back.items()
        ],
        "purge": report.purge and {"columns": report.purge.columns, "done": report.purge.finished_at is not None},
        "progress": {"rows": report.rows_copied or 0, "estimated_rows": report.rows_estimated} if copying else None,
        "lag": report.lag,
        "freshness_seconds": _age(report.settled_at),
    }


def document(status: "Status") -> dict[str, Any]:
    return {
        "healthy": status.healthy,
        "running": status.running,
        "paused": status.paused,
        "source": status.source,
        "services": status.services,
        "connectors": status.connectors,
        "warehouses": [
            {
                "kind": each.kind,
                "state": each.state,
                "heartbeat_age_seconds": each.heartbeat_age and round(each.heartbeat_age, 3),
                "freshness_seconds": each.freshness and round(each.freshness, 3),
                "lag": each.lag,
            }
            for each in status.warehouses
        ],
        "jobs": [
            {
                "name": job.name,
                "state": job.state,
                "reason": job.reason,
                "dialect": job.dialect,
                "slots": job.slots,
                "freshness_seconds": _age(job.settled_at),
            }
            for job in status.report.jobs
        ],
        "tables": list(map(table_document, status.report.tables)),
        "heartbeat_age_seconds": status.heartbeat_age and round(status.heartbeat_age, 3),
        "retained_wal_bytes": status.report.retained_wal_bytes,
        "problems": status.problems,
        "warnings": status.warnings,
    }


def _ago(at: float | None) -> str:
    return "" if at is None else f"{_age(at):,.0f} s ago"


def _note(report: TableReport, *, with_reason: bool) -> str:
    notes = [report.reason] if report.reason and (with_reason or report.state != "stopped") else []
    if report.state == "copying" and report.rows_copied is not None:
        notes.append(
            f"{report.rows_copied:,}"
            + (f" of about {report.rows_estimated:,} rows" if report.rows_estimated else " rows")
        )
    if report.history:
        notes.append(f"history in {exactly(*report.history)}")
    if report.widened:
        notes.append(f"widened to text: {', '.join(report.widened)}")
    if report.held_back:
        notes.append(f"held back: {', '.join(report.held_back)}")
    if report.purge and (at := report.purge.finished_at):
        when = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(at))
        notes.append(f"old values of {', '.join(report.purge.columns)} purged at {when}")
    elif report.purge:
        notes.append(f"purging {', '.join(report.purge.columns)}")
    return "; ".join(notes)


def tables(reports: list[TableReport], *, with_reasons: bool = True) -> RenderableType:
    rows = [
        (
            report.label,
            report.state,
            report.copies,
            report.lag,
            _ago(report.settled_at),
            _note(report, with_reason=with_reasons),
        )
        for report in reports
    ]
    return table(["TABLE", "STATE", "COPIES", "LAG", "CURRENT AS OF", ""], rows, right=(2, 3), state=1)


def problems(found: list[Problem], mark: str = "✗", style: str = "red") -> list[RenderableType]:
    lines: list[RenderableType] = []
    for problem in found:
        lines.append(Text(f"{mark} {visible(problem.message)}", style))
        lines += [Text(f"  {visible(line)}") for line in problem.fix.splitlines()]
    return lines


def screen(status: "Status", trends: "dict[str, list[Point]] | None" = None) -> RenderableType:
    from cdcctl.cli.screens import sparklines

    report = status.report
    heartbeat = "none" if status.heartbeat_age is None else f"{status.heartbeat_age:.1f} s ago"
    headline = Text.assemble(
        ("Healthy", "bold green") if status.healthy else ("Not healthy", "bold red"),
        f"  {visible(status.source)}  heartbeat {heartbeat}  retained WAL {size(report.retained_wal_bytes)}",
    )
    services = [(service.name, service.state, service.pid, service.url) for service in status.services]
    warehouses = [
        (each.kind, each.state, each.lag, "" if each.freshness is None else f"{each.freshness:,.0f} s ago")
        for each in status.warehouses
    ]
    work = [
        *(
            (f"connector {item.name}", "FAILED" if item.failed else item.state, item.cause)
            for item in status.connectors
        ),
        *((f"job {job.name}", job.state, _ago(job.settled_at)) for job in report.jobs),
        *(
            (f"slot {slot.name}", "lost" if slot.lost else "ok", f"holds {size(slot.retained_bytes)} of WAL")
            for job in report.jobs
            for slot in job.slots
        ),
    ]
    listed = sorted(report.tables, key=lambda item: item.urgency)
    parts = [
        headline,
        *problems(status.problems),
        *problems(status.warnings, "!", "yellow"),
        *(part for kind, points in (trends or {}).items() for part in ("", sparklines.chart(kind, points))),
        *(
            ["", table(["WAREHOUSE", "STATE", "LAG", "CURRENT AS OF"], warehouses, right=(2,), state=1)]
            if len(warehouses) > 1
            else []
        ),
        "",
        table(["SERVICE", "STATE", "PID", "URL"], services, right=(2,), state=1),
    ]
    parts += ["", table(["WORK", "STATE", ""], work, state=1)] if work else []
    parts += ["", tables(listed[:_MOST_TABLES], with_reasons=not status.running)] if listed else []
    if len(listed) > _MOST_TABLES:
        parts.append(
            Text(f"and {counted(len(listed) - _MOST_TABLES, 'more table')}: `cdcctl table list` shows all", "dim")
        )
    return Group(*parts)
