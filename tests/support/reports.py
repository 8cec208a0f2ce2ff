"""The keeper's report, made by hand."""

from cdcctl.folder.report import Report, TableReport, WarehouseReport


def table(label, state="live", reason=None, **more):
    names = dict.fromkeys(["schema_name", "name", "label", "topic", "target_schema", "target_name"], label)
    return TableReport(**names, state=state, reason=reason, copies=1, columns={}, **more)


def report_of(*tables, heartbeat_at=None, delay_seconds=0, **more):
    own = WarehouseReport(title="DuckDB", heartbeat_at=heartbeat_at, delay_seconds=delay_seconds)
    return Report(tables=list(tables), heartbeat_at=heartbeat_at, warehouses={"duckdb": own}, **more)
