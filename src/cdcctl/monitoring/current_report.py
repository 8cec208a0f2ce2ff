"""The keeper's report, as `status`, the page and the metrics all take it."""

import time

from cdcctl.folder.home import Home
from cdcctl.folder.report import JobReport, Report, TableReport

_KEEPER_SILENT_SECONDS = 15


def read(home: Home) -> Report:
    """A figure that the keeper no longer measures is unknown, and not its last value."""
    report, is_running = home.report.read(), home.is_running()
    if is_running and home.beat.exists() and time.time() - home.beat.stat().st_mtime < _KEEPER_SILENT_SECONDS:
        return report

    def lists(tables: list[TableReport] | None, jobs: list[JobReport] | None) -> dict[str, object]:
        return {
            "tables": tables and [table.but(lag=None) for table in tables],
            "jobs": jobs if is_running or not jobs else [job.but(state="stopped") for job in jobs],
        }

    warehouses = {kind: own.but(**lists(own.tables, own.jobs)) for kind, own in report.warehouses.items()}
    return report.but(retained_wal_bytes=None, warehouses=warehouses, **lists(report.tables, report.jobs))
