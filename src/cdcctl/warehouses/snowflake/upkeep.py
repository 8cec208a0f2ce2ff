"""`snowflake compact` and `snowflake suspend`: keeping the bill small."""

import logging
import time

from cdcctl.errors import Unhealthy, UsageError
from cdcctl.tables.patterns import quote
from cdcctl.warehouses.snowflake import views
from cdcctl.warehouses.snowflake.access import Access

log = logging.getLogger(__name__)


def compact(access: Access, *, dry_run: bool) -> dict[str, int]:
    """By view, the raw rows that it does not need. Rows that arrive meanwhile are left alone."""
    state, counts = access.landings.read(), {}
    if state.destination != access.destination:
        raise UsageError("This pipeline has put nothing in that schema.", "Run `cdcctl up --warehouse snowflake`.")
    with access.owner() as session:
        for landing in state.topics.values():
            if (plan := views.compaction(landing, access.objects)) is None:
                continue
            needless, with_it = plan
            if dry_run:
                counts[landing.view] = int(session.value(f"SELECT COUNT(*) {needless}"))
                continue
            session.run("BEGIN")
            counts[landing.view] = int(session.value(f"DELETE {needless}"))
            for statement in [*with_it, "COMMIT"]:
                session.run(statement)
    return counts


def compact_if_due(access: Access) -> None:
    hours, stamp = access.settings.snowflake_compact_hours, access.home.path / "snowflake.compacted"
    if not hours or not access.landings.read().topics:
        return
    if not stamp.exists():
        stamp.touch()
    elif time.time() - stamp.stat().st_mtime > hours * 3600:
        stamp.touch()  # First, so that a failing compaction does not keep the warehouse awake.
        log.info("Compaction deleted %s raw rows", sum(compact(access, dry_run=False).values()))


def suspend(access: Access, *, dry_run: bool) -> bool:
    """Whether the warehouse was awake."""
    name = access.objects.warehouse
    with access.owner() as session:
        if (found := session.find("WAREHOUSE", name)) is None:
            raise Unhealthy(f"The warehouse {name} is missing, or not granted.", "Run `cdcctl snowflake bootstrap`.")
        awake = not found["state"].startswith("SUSPEND")
        if awake and not dry_run:
            session.run(f"ALTER WAREHOUSE {quote(name)} SUSPEND")
    return awake
