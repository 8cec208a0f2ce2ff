"""The two things that cdcctl makes in a source, a publication and a slot, and the messages that it writes."""

import csv
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass

import psycopg
from tenacity import retry, retry_if_exception_type, stop_after_delay, wait_fixed

from cdcctl import assets
from cdcctl.clients import postgres
from cdcctl.clients.postgres import Connection, Parameters, value
from cdcctl.errors import CdcctlError
from cdcctl.tables.patterns import quote
from cdcctl.tables.source_state import SourceState
from cdcctl.topics.commands import MESSAGE_PREFIX

_SLOT_SECONDS = 240
# The name under which Debezium's sender shows in pg_stat_replication.
_SENDER_NAME = "debezium streaming"
# From these minor versions on, decoding heeds a change to a publication in transactions that are open meanwhile.
_HEEDS_PUBLICATION_CHANGES = {14: 18, 15: 13, 16: 9, 17: 5}
_PUBLISH_ALL = "publish = 'insert, update, delete, truncate'"

# A part is published by a row for itself, for a table above it, or for the schema of either. Published through
# a table between it and its root, its changes would come under that table's name.
_MEMBERSHIPS = """
    WITH RECURSIVE lineage (part, oid) AS (
        SELECT oid, oid FROM unnest(%(parts)s::oid[]) AS oid
        UNION ALL
        SELECT part, inhparent FROM lineage JOIN pg_inherits ON inhrelid = lineage.oid
        JOIN pg_class c ON c.oid = lineage.oid AND c.relispartition
    ), schemas AS ({schemas})
    SELECT part, string_agg(concat(p.xmin, ':', r.oid, ':', s.oid), ',' ORDER BY lineage.oid)
    FROM lineage
    JOIN pg_class c ON c.oid = lineage.oid
    JOIN pg_publication p ON p.pubname = %(name)s
    LEFT JOIN pg_publication_rel r ON r.prpubid = p.oid AND r.prrelid = lineage.oid
    LEFT JOIN schemas s ON s.pnpubid = p.oid AND s.pnnspid = c.relnamespace
    WHERE p.puballtables OR r.oid IS NOT NULL OR s.oid IS NOT NULL
    GROUP BY part
    HAVING bool_and(coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NULL
                    OR NOT %(whole)s AND NOT c.relispartition AND (c.relkind = 'r' OR p.pubviaroot))
       AND (NOT bool_or(p.pubviaroot) OR bool_or(NOT c.relispartition) OR bool_and(lineage.oid = part))"""
_SCHEMAS = "SELECT * FROM pg_publication_namespace"
_NO_SCHEMAS = "SELECT 0::oid AS oid, 0::oid AS pnpubid, 0::oid AS pnnspid"


@dataclass(frozen=True)
class Publication:
    oid: int
    all_operations: bool
    via_root: bool
    # Whether the stream has the values of generated columns, which it can from Postgres 18.
    streams_generated: bool


@dataclass(frozen=True)
class Slot:
    lost: bool
    active_pid: int | None
    retained_bytes: int
    confirmed_lsn: int
    # Whether standbys keep a copy of it.
    failover: bool


def publication(connection: Connection, name: str) -> Publication | None:
    row = connection.execute(
        "SELECT oid, pubinsert AND pubupdate AND pubdelete AND pubtruncate, pubviaroot, "
        "to_jsonb(p) ->> 'pubgencols' IS NOT DISTINCT FROM 's' FROM pg_publication p WHERE pubname = %s",
        [name],
    ).fetchone()
    return Publication(*row) if row else None


def can_stream_generated(connection: Connection) -> bool:
    """Such a server refuses UPDATE and DELETE where a replica identity has a generated column that is unpublished."""
    return connection.info.server_version >= 180000


def publications_lacking_generated(connection: Connection) -> list[str]:
    """Those that make the application's UPDATE and DELETE fail in that way."""
    if not can_stream_generated(connection):
        return []
    rows = connection.execute(
        """SELECT DISTINCT p.pubname FROM pg_publication p
        CROSS JOIN pg_get_publication_tables(p.pubname::text) t
        JOIN pg_class c ON c.oid = t.relid
        JOIN pg_attribute a ON a.attrelid = c.oid AND a.attgenerated = 's' AND NOT a.attisdropped
        WHERE p.pubgencols = 'n' AND (p.pubupdate OR p.pubdelete) AND a.attnum <> ALL (t.attrs::int2[])
          AND (c.relreplident = 'f' OR EXISTS (
              SELECT FROM pg_index WHERE indrelid = c.oid AND a.attnum = ANY (indkey::int2[])
              AND CASE c.relreplident WHEN 'i' THEN indisreplident WHEN 'd' THEN indisprimary END))
        ORDER BY 1"""
    )
    return [name for (name,) in rows]


def _options(connection: Connection) -> str:
    generated = ", publish_generated_columns = stored" if can_stream_generated(connection) else ""
    return f"({_PUBLISH_ALL}, publish_via_partition_root = false{generated})"


def create_publication(connection: Connection, name: str) -> None:
    connection.execute(f"CREATE PUBLICATION {quote(name)} WITH {_options(connection)}")


def reset_publication(connection: Connection, name: str) -> None:
    """Puts back the options that cdcctl makes it with, if they differ."""
    found = publication(connection, name)
    if found and (
        found.via_root or not found.all_operations or found.streams_generated != can_stream_generated(connection)
    ):
        with suppress(psycopg.errors.InternalError_):  # Another of the keeper's threads has just done it.
            connection.execute(f"ALTER PUBLICATION {quote(name)} SET {_options(connection)}")


def can_replace_publication(connection: Connection) -> bool:
    major, minor = divmod(connection.info.server_version, 10000)
    return minor >= _HEEDS_PUBLICATION_CHANGES.get(major, 0)


def replace_publication(connection: Connection, name: str, relations: Collection[str]) -> None:
    """Makes it anew with just these. In one transaction, the stream has no gap. It locks no other relation."""
    drop_publication(connection, name)
    create_publication(connection, name)
    if relations:
        listed = ", ".join(f"ONLY {relation}" for relation in relations)
        connection.execute(f"ALTER PUBLICATION {quote(name)} ADD TABLE {listed}")


def drop_publication(connection: Connection, name: str) -> None:
    connection.execute(f"DROP PUBLICATION IF EXISTS {quote(name)}")


def listed_relations(connection: Connection, name: str) -> dict[int, str]:
    return dict(
        connection.execute(
            "SELECT prrelid, prrelid::regclass::text FROM pg_publication_rel r "
            "JOIN pg_publication p ON p.oid = r.prpubid WHERE pubname = %s",
            [name],
        ).fetchall()
    )


def unpublishable_relations(connection: Connection, name: str) -> dict[int, str]:
    return dict(connection.execute(assets.text("sql/source/unpublishable.sql"), [name]).fetchall())


def memberships(connection: Connection, name: str, parts: Collection[int], *, whole: bool = True) -> dict[int, str]:
    """For each part that is published: a text that changes if it was ever unpublished, or got another filter or list.

    Unless `whole`, its table may have a row filter and a column list.
    """
    query = _MEMBERSHIPS.format(schemas=_SCHEMAS if connection.info.server_version >= 150000 else _NO_SCHEMAS)
    return dict(connection.execute(query, {"parts": list(parts), "name": name, "whole": whole}).fetchall())


def publish(connection: Connection, name: str, relation: str) -> None:
    connection.execute(f"ALTER PUBLICATION {quote(name)} ADD TABLE ONLY {relation}")


def unpublish(connection: Connection, name: str, relation: str) -> None:
    connection.execute(f"ALTER PUBLICATION {quote(name)} DROP TABLE ONLY {relation}")


def _session(pid: int | None, user: str | None) -> str:
    return f"pid {pid}, user {user}" if pid else "a prepared one, in pg_prepared_xacts"


def writers(connection: Connection, relations: Collection[int]) -> dict[tuple[int, str], str]:
    """The open transactions that may have written to the relations, each with the relation; and whose each is."""
    rows = connection.execute(
        "SELECT relation, virtualtransaction, pid, usename FROM pg_locks LEFT JOIN pg_stat_activity USING (pid) "
        "WHERE relation = ANY (%s::oid[]) AND granted "
        "AND database = (SELECT oid FROM pg_database WHERE datname = current_database()) "
        "AND mode IN ('RowExclusiveLock', 'AccessExclusiveLock')",
        [list(relations)],
    )
    return {(relation, transaction): _session(pid, user) for relation, transaction, pid, user in rows}


def oldest_transaction(connection: Connection) -> str:
    """Whose it is, of those that have written."""
    found = "SELECT pid, usename FROM pg_stat_activity WHERE backend_xid IS NOT NULL ORDER BY age(backend_xid) DESC"
    return _session(*connection.execute(found).fetchone() or (None, None))


def slot(connection: Connection, name: str) -> Slot | None:
    row = connection.execute(
        "SELECT wal_status = 'lost' OR restart_lsn IS NULL, active_pid, "
        "coalesce(pg_current_wal_lsn() - restart_lsn, 0)::bigint, coalesce(confirmed_flush_lsn - '0/0', 0)::bigint, "
        "to_jsonb(s) ->> 'failover' IS NOT DISTINCT FROM 'true' FROM pg_replication_slots s WHERE slot_name = %s",
        [name],
    ).fetchone()
    return Slot(*row) if row else None


def has_failover_slots(connection: Connection) -> bool:
    return connection.info.server_version >= 170000


def command(parameters: Parameters, text: str) -> list[str]:
    """Runs one of the replication protocol's, and returns its row."""
    with postgres.connect(parameters, plain=True, replication="database") as connection:
        result = connection.pgconn.exec_(text.encode())
    if result.status == psycopg.pq.ExecStatus.FATAL_ERROR:
        raise CdcctlError(f"The server refused a replication command: {result.get_error_message().splitlines()[0]}.")
    return [(result.get_value(0, at) or b"").decode(errors="replace") for at in range(result.nfields)]


def create_slot(connection: Connection, name: str) -> None:
    """Waits for the transactions that are open, but only for a while: it raises LockNotAvailable."""
    patience, connection.patience = connection.patience, _SLOT_SECONDS
    try:
        with connection.transaction():
            connection.execute("SET LOCAL lock_timeout = '10s'")
            failover = ", failover => true" if has_failover_slots(connection) else ""
            connection.execute(f"SELECT pg_create_logical_replication_slot(%s, 'pgoutput'{failover})", [name])
    finally:
        connection.patience = patience


@retry(
    retry=retry_if_exception_type(psycopg.errors.ObjectInUse),
    wait=wait_fixed(0.1),
    stop=stop_after_delay(20),
    reraise=True,
)
def drop_slot(connection: Connection, name: str) -> None:
    end_sender(connection, name)
    connection.execute(
        "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = %s", [name]
    )


def sender_is_decoding(connection: Connection, name: str) -> bool:
    """Whether the slot's sender is at work, and waits neither for WAL nor for its reader."""
    return bool(
        connection.execute(
            "SELECT FROM pg_replication_slots JOIN pg_stat_activity ON pid = active_pid WHERE slot_name = %s "
            "AND state = 'active' AND coalesce(wait_event_type, 'IO') IN ('IO', 'LWLock')",
            [name],
        ).rowcount
    )


def sender_awaits_standby(connection: Connection, name: str) -> bool:
    waiting = (
        "SELECT wait_event FROM pg_replication_slots JOIN pg_stat_activity ON pid = active_pid WHERE slot_name = %s"
    )
    return bool(value(connection, waiting, name) == "WaitForStandbyConfirmation")


def end_sender(connection: Connection, name: str) -> None:
    """Ends the server's side of the pipeline's own replication connection."""
    connection.execute("SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots WHERE slot_name = %s", [name])


def would_be_synchronous(connection: Connection) -> bool:
    """Whether Postgres would take the pipeline's sender for a synchronous standby."""
    setting = value(connection, "SELECT current_setting('synchronous_standby_names')")
    listed = re.sub(r"(?is)^\s*(?:(?:first|any)\s+)?\d+\s*\((.*)\)\s*$", r"\1", setting)
    names = next(csv.reader([" ".join(listed.split())], skipinitialspace=True), [])
    return any(name.strip().lower() in ("*", _SENDER_NAME) for name in names)


def source_state(connection: Connection, slot_name: str) -> SourceState:
    return SourceState.model_validate(
        value(
            connection,
            """SELECT json_build_object(
                'system_id', (SELECT system_identifier::text FROM pg_control_system()),
                'database_oid', (SELECT oid::bigint FROM pg_database WHERE datname = current_database()),
                'timeline', ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::int,
                'started_at', pg_postmaster_start_time(),
                'lsn', pg_current_wal_flush_lsn() - '0/0',
                'slot_restart_lsn', (SELECT restart_lsn - '0/0' FROM pg_replication_slots WHERE slot_name = %s))""",
            slot_name,
        )
    )


def has_committed(connection: Connection, xid: int) -> bool | None:
    """None while the transaction is open."""
    try:
        status = value(connection, "SELECT pg_xact_status(%s::text::xid8)", xid)
    except psycopg.errors.InvalidParameterValue:
        return False  # The source has crashed, and forgotten that it gave out the number.
    return None if status == "in progress" else status != "aborted"


def emit(connection: Connection, messages: Iterable[str]) -> None:
    """As bytes, which the server does not convert to the database's encoding."""
    with connection.cursor() as cursor:
        cursor.executemany(
            "SELECT pg_logical_emit_message(true, %s::text, %s::bytea)",
            [(MESSAGE_PREFIX, text.encode()) for text in messages],
        )
