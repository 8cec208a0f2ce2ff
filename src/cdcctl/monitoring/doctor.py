"""`doctor`: checks what states do not show. Each finding names its fix."""

import time
from collections.abc import Iterator, Sequence

import psycopg

from cdcctl.checks import Check, Finding
from cdcctl.clients import postgres
from cdcctl.clients.flink import Flink
from cdcctl.clients.kafka import Kafka
from cdcctl.errors import CdcctlError
from cdcctl.folder import disk, mailbox
from cdcctl.folder.home import Home
from cdcctl.monitoring import connectors
from cdcctl.monitoring.status import StatusReader
from cdcctl.runtimes.base import Runtime
from cdcctl.source import replication
from cdcctl.source.connecting import connect_to_source
from cdcctl.tables.patterns import resync_command
from cdcctl.topics import dead_letters
from cdcctl.warehouses.base import Warehouse

_HEARTBEAT_SECONDS = 15
_SLOT_SECONDS = 8
_LOW_DISK_BYTES = 2 * 10**9
_RESTARTS, _RESTART_WINDOW_SECONDS = 3, 600


def examine(home: Home, runtime: Runtime, warehouses: Sequence[Warehouse]) -> list[Check]:
    status = StatusReader(home, runtime).status()
    checks = [Check(problem.subject, "problem", problem.message, problem.fix) for problem in status.problems]
    checks += [Check(warning.subject, "warning", warning.message, warning.fix) for warning in status.warnings]
    for name, (findings_of, well) in _examinations(home, runtime, warehouses).items():
        if not home.is_running() and name != "disk":
            continue
        try:
            findings = list(findings_of)
        except (CdcctlError, psycopg.Error) as error:
            findings = [("unknown", f"Could not check: {postgres.first_line(error)}.", "")]
        checks += [Check(name, *finding) for finding in findings or [("ok", well, "")]]
    return checks


def _heartbeat(home: Home) -> Iterator[Finding]:
    started = time.time()
    with mailbox.waiting(home):
        while (home.report.read().heartbeat_at or 0) < started:
            if time.time() - started > _HEARTBEAT_SECONDS or home.config.read().paused:
                yield (
                    "problem",
                    "A heartbeat that was written to the source has not reached the warehouse.",
                    "Mend what else is found here. With a backlog, `cdcctl wait` shows when it is through.",
                )
                return
            time.sleep(0.1)


def _slot(home: Home) -> Iterator[Finding]:
    with connect_to_source(home) as connection:
        first = now = replication.slot(connection, home.slot)
        deadline = time.monotonic() + _SLOT_SECONDS
        while first and now and now.confirmed_lsn == first.confirmed_lsn and time.monotonic() < deadline:
            time.sleep(0.25)
            now = replication.slot(connection, home.slot)
        limit = postgres.value(
            connection, "SELECT pg_size_bytes(nullif(current_setting('max_slot_wal_keep_size'), '-1'))"
        )
    if first is None or now is None or now.lost:
        yield (
            "problem",
            f"The slot {home.slot} is missing or invalidated.",
            "The keeper makes a new one: see `cdcctl status`.",
        )
    elif now.confirmed_lsn == first.confirmed_lsn:
        fix = (
            "Run `cdcctl resume`."
            if home.config.read().paused
            else "Run `cdcctl connector restart`; then see `cdcctl logs connect`."
        )
        yield "problem", f"The slot does not advance, and holds {now.retained_bytes // 10**6} MB of WAL.", fix
    elif limit and now.retained_bytes > limit / 2:
        fix = "End the source's oldest open transaction, or raise max_slot_wal_keep_size."
        yield "warning", "The slot holds more than half of the WAL that it may.", fix


def _publication(home: Home) -> Iterator[Finding]:
    followed = home.pipeline_state.read().followed
    reports = {table.label: table for table in home.report.read().tables}
    with connect_to_source(home) as connection:
        listed = replication.listed_relations(connection, home.config.read().publication)
    known = {
        oid
        for table_state in followed
        if table_state.seen
        for oid in (table_state.seen.oid, *(part.oid for part in table_state.seen.parts))
    }
    for name in (name for oid, name in listed.items() if oid not in known):
        yield (
            "warning",
            f"{name} is published, but not copied.",
            f"Follow it with `cdcctl table add {name}`, or unpublish it.",
        )
    for table in (
        reports[table_state.route.label]
        for table_state in followed
        if not table_state.life.copies and table_state.route.label in reports
    ):
        if table.rows_copied:
            yield "warning", f"The first copy of {table.label} is under way.", "`cdcctl table list` shows its progress."
        else:
            why = f": {table.reason}" if table.reason else ""
            yield (
                "problem",
                f"{table.label} is published, but was never copied{why}.",
                f"Mend that, or run `{resync_command(table.label)}`.",
            )


def _topics(home: Home, kafka: Kafka, warehouses: Sequence[Warehouse]) -> Iterator[Finding]:
    followed = [table_state for table_state in home.pipeline_state.read().followed if table_state.table_schema]
    topics = kafka.topics([table_state.route.topic for table_state in followed])
    readers = {warehouse.title: warehouse.positions() for warehouse in warehouses}
    for table_state in followed:
        name, resync = table_state.route.topic, f"Run `{resync_command(table_state.route.label)}`"
        if astray := [
            title
            for title, deliveries in readers.items()
            if name not in topics or name not in deliveries or deliveries[name].topic_id != topics[name].id
        ]:
            yield (
                "problem",
                f"{astray[0]} is not reading the topic {name} that {table_state.route.label} goes to.",
                f"{resync}.",
            )
        elif topics[name].partitions > 1:
            yield (
                "problem",
                f"{name} has {topics[name].partitions} partitions, and must have one.",
                f"{resync}, which makes it anew.",
            )


def _connectors(home: Home, runtime: Runtime, warehouses: Sequence[Warehouse]) -> Iterator[Finding]:
    for name, keys in connectors.drift(home, runtime, warehouses).items():
        yield (
            "problem",
            f"The connector {name} was changed by hand: {', '.join(keys)}.",
            f"Run `cdcctl connector apply {name}`.",
        )
    existing = runtime.kafka.topic_names()
    for name in runtime.connect.statuses():
        asked = (topic.strip() for topic in (runtime.connect.config(name) or {}).get("topics", "").split(","))
        for topic in (topic for topic in asked if topic and topic not in existing):
            fix = "Correct its `topics`; `cdcctl table list --json` gives each table's."
            yield "problem", f"The connector {name} reads {topic}, which does not exist.", fix


def _jobs(home: Home, flink: Flink) -> Iterator[Finding]:
    for job in flink.active_jobs() if home.config.read().jobs else ():
        recent = [failure for failure in flink.failures(job.id) if time.time() - failure.at < _RESTART_WINDOW_SECONDS]
        if len(recent) >= _RESTARTS:
            message = (
                f"The job {job.name} restarted {len(recent)} times in ten minutes. The last cause: {recent[0].cause}"
            )
            yield "warning" if job.state == "RUNNING" else "problem", message, "See `cdcctl logs flink-taskmanager`."


def _dead_letters(home: Home, kafka: Kafka) -> Iterator[Finding]:
    if letters := dead_letters.letters(home, kafka):
        yield (
            "warning",
            f"{len(letters)} records could not be read.",
            "See `cdcctl dlq list`, and find what writes them.",
        )


def _disk(home: Home) -> Iterator[Finding]:
    if (free := disk.free_bytes(home)) < _LOW_DISK_BYTES:
        yield "warning", f"{free // 10**6} MB of disk is left.", "Make room, or lower CDCCTL_RETENTION_DAYS."


def _examinations(
    home: Home, runtime: Runtime, warehouses: Sequence[Warehouse]
) -> dict[str, tuple[Iterator[Finding], str]]:
    """Each runs when its findings are taken. With it goes what to say if there are none."""
    return {
        "heartbeat": (
            _heartbeat(home),
            "One went from the source to the warehouse, and no record before it is missing.",
        ),
        "slot": (_slot(home), "It advances."),
        "publication": (_publication(home), "Each published table has been copied."),
        "topics": (_topics(home, runtime.kafka, warehouses), "Each has one partition, and is being read."),
        "connectors": (_connectors(home, runtime, warehouses), "Their config is cdcctl's, and their topics exist."),
        "jobs": (_jobs(home, runtime.flink), "None keeps restarting."),
        "dead letters": (_dead_letters(home, runtime.kafka), "There are none."),
        "disk": (_disk(home), "There is room."),
    }
