"""Whether the pipeline can go on with a new primary, and whether it could if the present one failed."""

from contextlib import suppress

from cdcctl.checks import Finding
from cdcctl.clients import postgres
from cdcctl.clients.postgres import Connection, Parameters, value
from cdcctl.errors import CdcctlError
from cdcctl.source import replication
from cdcctl.source.replication import Slot
from cdcctl.source.source_connector import Position

_ON_THE_STANDBY = """-- On each standby that may be promoted, with dbname in its primary_conninfo:
-- primary_slot_name = '<its physical slot>', hot_standby_feedback = on, sync_replication_slots = on"""
_UNSET = """
    SELECT string_agg(name, ', ' ORDER BY name) FROM pg_settings WHERE setting IN ('off', '')
    AND name IN ('sync_replication_slots', 'hot_standby_feedback', 'primary_slot_name')"""
_HAS_SLOT = "SELECT NOT temporary AND wal_status <> 'lost' FROM pg_replication_slots WHERE slot_name = %s"
_STANDBYS = """
    SELECT count(*) FROM pg_stat_replication
    WHERE pid NOT IN (SELECT active_pid FROM pg_replication_slots WHERE slot_type = 'logical' AND active)"""


def switch_point(history: str, timeline: int) -> int | None:
    """Where the timeline with this history left that one; None if it does not come from it."""
    for fields in map(str.split, history.splitlines()):
        if fields[:1] == [str(timeline)]:
            high, low = fields[1].split("/")
            return int(high, 16) << 32 | int(low, 16)
    return None


def history_of(parameters: Parameters, timeline: int) -> str:
    return replication.command(parameters, f"TIMELINE_HISTORY {timeline}")[1] if timeline > 1 else ""


def why_unproven(switched_at: int | None, read: Position | None, slot: Slot | None) -> str | None:
    """None if the new primary has all that is in Kafka, and its slot all that is not."""
    if switched_at is None or read is None:
        return "the source was restored, or failed over"
    if read.read_lsn > switched_at:
        return "the source failed over, or was restored, to a server that lacks commits which were read"
    if slot is None or slot.lost:
        return "the source failed over, or was restored, to a server without the replication slot"
    if slot.confirmed_lsn > read.replay_lsn:
        return "the source failed over, to a server whose replication slot has let go of changes"
    return None


def readiness(connection: Connection, others: list[Parameters], slot_name: str) -> Finding:
    """`others` are the standbys that the user has named."""
    physical = value(connection, "SELECT string_agg(slot_name, ', ') FROM pg_replication_slots WHERE database IS NULL")
    if not (others or physical or value(connection, _STANDBYS)):
        return "ok", "No standby follows this server.", ""
    if not replication.has_failover_slots(connection):
        return (
            "warning",
            "Before Postgres 17, a failover stops every table, unless Patroni or the provider keeps the slot.",
            f"-- Patroni: list the slot under `slots`, with type logical, plugin pgoutput and the name {slot_name}",
        )
    faults, fixes = [], []
    if not value(connection, "SHOW synchronized_standby_slots"):
        faults.append("the stream may run ahead of the standbys")
        named = physical or "<the standby''s physical slot>"
        fixes.append(f"ALTER SYSTEM SET synchronized_standby_slots = '{named}'; SELECT pg_reload_conf();")
    is_made = replication.slot(connection, slot_name) is not None
    lacking = [why for each in others if (why := _lack(each, slot_name if is_made else None))]
    if faults or lacking:
        detail = f"A failover may stop every table: {'; '.join(faults + lacking)}."
        return "warning", detail, "\n".join([*fixes, *([_ON_THE_STANDBY] if lacking or not others else [])])
    if not others:
        return (
            "unknown",
            "The primary is ready for a failover. To check the standbys, add their hosts to the URL.",
            _ON_THE_STANDBY,
        )
    return "ok", "The pipeline would go on through a failover.", ""


def _lack(parameters: Parameters, slot_name: str | None) -> str | None:
    where = f"{parameters['host']}:{parameters['port']}"
    with suppress(CdcctlError), postgres.connect(parameters, plain=True) as standby:
        if unset := value(standby, _UNSET):
            return f"{where} has not set {unset}"
        return (
            f"{where} has no copy of the slot yet" if slot_name and not value(standby, _HAS_SLOT, slot_name) else None
        )
    return f"{where} does not answer"
