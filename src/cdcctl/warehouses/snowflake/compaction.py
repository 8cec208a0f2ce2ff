"""`snowflake compact`: a merge now."""

import secrets
import time

from cdcctl.errors import Unhealthy, UsageError
from cdcctl.folder.files import write
from cdcctl.warehouses.snowflake.access import Access
from cdcctl.warehouses.snowflake.landings import MergeRecord
from cdcctl.warehouses.snowflake.merge_schedule import MergeSchedule
from cdcctl.warehouses.snowflake.merges import merged_raw_rows
from cdcctl.warehouses.snowflake.owner import Owner
from cdcctl.warehouses.sources import table_sources

_START_SECONDS = 120


def compact(access: Access, *, dry_run: bool) -> dict[str, int]:
    """By view, the raw rows that it no longer needs once they are merged."""
    state = access.landings.read()
    if state.destination != access.destination or state.published.offset is None:
        raise UsageError(
            "This pipeline has nothing in that schema to merge.",
            "Run `cdcctl up --warehouse snowflake`, and then `cdcctl wait`.",
        )
    landings = [(landing, landing.shown) for landing in state.topics.values() if landing.shown and landing.shown.raw]
    if dry_run:
        with access.log_in("owner", "merge") as session:
            clauses = {
                landing.view: merged_raw_rows(landing, state.published.serial(shown), access.objects)
                for landing, shown in landings
            }
            return {view: int(session.value(f"SELECT COUNT(*) {rows}")) for view, rows in clauses.items()}
    request = secrets.token_hex(8)
    record = _by_keeper(access, request) if access.home.is_running() else _here(access, request)
    if record.failures:
        failures = " ".join(f"{view} could not be merged. {why}" for view, why in record.failures.items())
        raise Unhealthy(failures, "No row is lost. Run `cdcctl snowflake check`.")
    return {landing.view: record.deleted.get(landing.view, 0) for landing, _ in landings}


def _by_keeper(access: Access, request: str) -> MergeRecord:
    """The keeper must know which tables the views are to read, so it does the merge."""
    with access.home.exclusively("snowflake compact"):
        write(access.merge_request, request)
        troubled_since = None
        try:
            while (record := access.landings.read().last_merge).request != request:
                access.home.require_running()
                problem = next((p for p in access.home.report.read().problems if p.subject == "snowflake"), None)
                troubled_since = (troubled_since or time.monotonic()) if problem else None
                if problem and troubled_since and time.monotonic() - troubled_since > _START_SECONDS:
                    raise Unhealthy(f"The keeper cannot merge. {problem.message}", problem.fix)
                time.sleep(0.2)
        finally:
            access.merge_request.unlink(missing_ok=True)
    return record


def _here(access: Access, request: str) -> MergeRecord:
    with access.home.exclusively("snowflake compact"):
        owner = Owner.of_pipeline(access)
        try:
            schedule = MergeSchedule(owner)
            schedule.run(table_sources(access.home), request)
            schedule.finish(wait=True)
        finally:
            owner.save()
            owner.log_out()
    return owner.state.last_merge
