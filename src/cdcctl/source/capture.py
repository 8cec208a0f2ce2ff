"""Keeps the way out of the source open: the publication, the slot and the connector."""

import logging
import secrets
import time

import psycopg

from cdcctl import hosts
from cdcctl.clients.postgres import Connection
from cdcctl.errors import CdcctlError, Unhealthy
from cdcctl.folder.home import Home
from cdcctl.runtimes.base import Runtime
from cdcctl.source import failover, preflight, replication, source_connector
from cdcctl.tables.patterns import mend_command
from cdcctl.tables.source_state import LastSeen, SourceState, has_failed_over, may_be_restored, why_not_the_same
from cdcctl.tables.state import PipelineState
from cdcctl.tables.state_machine import Outdated, SourceReplaced
from cdcctl.value import digest

log = logging.getLogger(__name__)
# They are written with every transaction, and read whole at each start.
_OFFSETS = {"cleanup.policy": "compact", "segment.bytes": str(50 << 20)}
_FIRST_STALL_SECONDS = 25
_MOST_RESTART_PAUSE = 20
_UNSENDABLE = "Postgres cannot send a change"


def give_up_slot(pipeline_state: PipelineState, why: str, *, fault: bool) -> None:
    """Without its slot the stream has a gap, so every table is to be mended, or copied again."""
    for table_state in pipeline_state.tables:
        table_state.former_epoch = table_state.former_epoch or pipeline_state.epoch
        table_state.tell(Outdated(why, fault=fault, mendable=True))
    pipeline_state.epoch = None


class Capture:
    def __init__(self, home: Home, runtime: Runtime, pipeline_state: PipelineState) -> None:
        self._home = home
        self._runtime = runtime
        self._pipeline_state = pipeline_state
        self.slot: replication.Slot | None = None
        self.described_before = home.last_seen.read().described_before
        # Whether the connector has been seen to write anything.
        self.has_flowed = False
        self._address: hosts.Address = ("", "")
        self._may_ask_for_failover = True
        self._restarts = 0
        self._restart_after = 0.0
        self._stall_seconds = _FIRST_STALL_SECONDS
        self._last_motion = (-1, time.monotonic())

    def check_source(self, connection: Connection) -> None:
        """Raises while the source is not the one that the warehouse is a copy of."""
        pipeline_state, name = self._pipeline_state, self._home.slot
        now = replication.source_state(connection, name)
        self.slot = replication.slot(connection, name)
        before = self._home.last_seen.read().source
        self._address = connection.info.host, str(connection.info.port)
        if before and not pipeline_state.source_replaced:
            pipeline_state.source_replaced = self._why_replaced(before, now)
            if pipeline_state.source_replaced:
                self._keep_old_tables(pipeline_state.source_replaced)
        if pipeline_state.source_replaced:
            self.stop_connector()
            replication.drop_slot(connection, name)  # It is of no more use, and would hold WAL.
            raise Unhealthy(
                f"Nothing is read, since {pipeline_state.source_replaced}. "
                "The warehouse may hold the only copy of some rows.",
                "Run `cdcctl table mend '*'`, which offers to save them first.",
            )
        self._saw(now)

    def _why_replaced(self, before: SourceState, now: SourceState) -> str | None:
        if has_failed_over(before, now):
            return self._why_unproven(before, now)
        lacks_slot = self._pipeline_state.epoch and self.slot is None and may_be_restored(before, now)
        restarted = "the source restarted without its slot, as after a restore" if lacks_slot else None
        return why_not_the_same(before, now) or restarted

    def _why_unproven(self, before: SourceState, now: SourceState) -> str | None:
        """The connector reads no other timeline than its config's, but may still be writing what it has read."""
        if not self.stop_connector():
            raise Unhealthy("The source has a new primary, which is not proven yet.", "That takes a few seconds.")
        history = failover.history_of(self._server(), now.timeline)
        read = source_connector.position(self._runtime.connect, self._pipeline_state.epoch or "")
        if (why := failover.why_unproven(failover.switch_point(history, before.timeline), read, self.slot)) is None:
            log.warning(
                "The source failed over to %s, which has all that was read, and the slot", ":".join(self._address)
            )
        return why

    def _server(self) -> dict[str, str]:
        return hosts.with_addresses(self._home.source_parameters, [self._address])

    def accept_source(self) -> None:
        """Takes whatever database is there now for the source."""
        if self._pipeline_state.source_replaced:
            self.described_before = None
            self._saw(None)
            self._pipeline_state.source_replaced = None

    def _saw(self, source: SourceState | None) -> None:
        self._home.last_seen.save(
            LastSeen(source=source, address=self._address, described_before=self.described_before)
        )

    def _keep_old_tables(self, why: str) -> None:
        log.warning("Keeping the old tables: %s", why)
        give_up_slot(self._pipeline_state, why, fault=False)
        for table_state in self._pipeline_state.tables:
            fix = f"Fix: `{mend_command(table_state.route.label)}`, which offers to save them first."
            table_state.tell(SourceReplaced(f"Its old rows are kept, since {why}. {fix}"))
        self._home.pipeline_state.save(self._pipeline_state)

    def ensure_slot(self, connection: Connection, publication: replication.Publication) -> None:
        pipeline_state = self._pipeline_state
        # The slot reads the catalog as it was, so it cannot get past a time without its publication.
        why = (
            "its publication was dropped"
            if publication.oid != pipeline_state.publication_oid
            else "the replication slot was dropped"
            if self.slot is None
            else "the source invalidated the replication slot"
            if self.slot.lost
            else None
        )
        if pipeline_state.epoch and why:
            log.warning("Starting from a new slot: %s", why)
            give_up_slot(pipeline_state, why, fault=True)
            self._home.pipeline_state.save(pipeline_state)
        if pipeline_state.epoch is None:
            self.stop_connector()
            replication.drop_slot(connection, self._home.slot)
            try:
                replication.create_slot(connection, self._home.slot)
            except psycopg.errors.LockNotAvailable as error:
                raise CdcctlError(
                    "The replication slot cannot be made while an old transaction is open in the source.",
                    "It is tried again by itself. To hurry it, end the oldest one: "
                    f"{replication.oldest_transaction(connection)}.",
                ) from error
            pipeline_state.epoch, pipeline_state.publication_oid = secrets.token_hex(4), publication.oid
            self._saw(replication.source_state(connection, self._home.slot))
            self._home.pipeline_state.save(pipeline_state)
        elif self.slot and not self.slot.failover and replication.has_failover_slots(connection):
            self._have_standbys_keep_slot(connection)

    def _have_standbys_keep_slot(self, connection: Connection) -> None:
        """Postgres alters only a slot that is not being read."""
        if not self._may_ask_for_failover:
            return
        if not self.stop_connector() or (self.slot and self.slot.active_pid):
            replication.end_sender(connection, self._home.slot)
            raise Unhealthy("The replication slot is being made a failover slot.", "That takes a few seconds.")
        try:
            replication.command(self._server(), f"ALTER_REPLICATION_SLOT {self._home.slot} (FAILOVER true)")
        except CdcctlError as error:
            log.warning("The slot stays one that standbys do not keep. %s", error.message)
            self._may_ask_for_failover = False

    def ensure_publication(self, connection: Connection) -> replication.Publication:
        name, owned = self._home.config.read().publication, self._home.config.read().owns_publication
        if owned and replication.publication(connection, name) is None:
            replication.create_publication(connection, name)
        elif owned:
            replication.reset_publication(connection, name)
        found = replication.publication(connection, name)
        if found is None or not found.all_operations:
            raise Unhealthy(
                f"The publication {name} is missing, or leaves out some operations.",
                "Have it publish 'insert, update, delete, truncate'; the tables are then copied again.",
            )
        return found

    def refuse_to_be_synchronous(self, connection: Connection) -> None:
        if replication.would_be_synchronous(connection):
            self.stop_connector()
            raise Unhealthy(f"Nothing is read. {preflight.SYNCHRONOUS}", preflight.NAME_THE_STANDBYS)

    def stop_connector(self) -> bool:
        """Returns whether it had come to a stop already."""
        status = self._runtime.connect.statuses().get(source_connector.NAME)
        if status and status.state != "STOPPED":
            self._runtime.connect.stop(source_connector.NAME)
        return status is None or (status.state == "STOPPED" and not status.tasks)

    def _own_topics(self) -> dict[str, dict[str, str]]:
        topics, offsets = self._home.topics, self._runtime.offsets_topic
        short_lived = {"retention.ms": "3600000", "segment.ms": str(self._runtime.short_segment_ms)}
        always = {topics.barriers: short_lived, topics.heartbeat: short_lived, topics.commits: {}}
        return always | ({offsets: _OFFSETS} if offsets else {})

    def ensure_connector(self) -> None:
        connect, name = self._runtime.connect, source_connector.NAME
        topics = self._runtime.kafka.ensure_topics(self._own_topics())
        self._pipeline_state.commits_topic_id = topics[self._home.topics.commits].id
        wanted = source_connector.config(self._home, self._runtime, self._pipeline_state.epoch or "")
        status = connect.statuses().get(name)
        # A change by hand stays, for `doctor` to tell of, until cdcctl's own config changes.
        if status is None or self._pipeline_state.applied_connectors.get(name) != digest(wanted):
            connect.apply(name, wanted)
            self._pipeline_state.applied_connectors[name] = digest(wanted)
            self._moved()
        elif status.state in ("STOPPED", "PAUSED"):
            connect.resume(name)
            self._moved()
        elif status.failed and _UNSENDABLE in (status.cause or ""):
            # Nothing says which table it is, and the slot cannot get past it. The table's own copy then stops it.
            log.warning("Starting from a new slot: %s", status.cause)
            give_up_slot(self._pipeline_state, "the source could not send a change", fault=True)
            raise Unhealthy(f"{status.cause}.", "The tables are mended or copied again, from a new slot.")
        elif status.failed:
            if time.monotonic() >= self._restart_after:
                log.warning("Restarting the connector, which failed: %s", status.cause)
                self._restarts += 1
                self._restart_after = time.monotonic() + min(2**self._restarts, _MOST_RESTART_PAUSE)
                connect.restart(name)
            raise Unhealthy(
                f"The connector failed: {status.cause}", f"It is restarted. See `cdcctl connector show {name}`."
            )

    def replied(self) -> None:
        self._restarts, self._stall_seconds = 0, _FIRST_STALL_SECONDS
        self.has_flowed = True
        self._moved()

    def _moved(self, offset: int = -1) -> None:
        self._last_motion = offset, time.monotonic()

    def restart_if_stalled(self, connection: Connection) -> None:
        """For a connector that says RUNNING, and has owed a reply for long without writing anything."""
        heartbeat = self._home.topics.heartbeat
        end = self._runtime.kafka.ends([heartbeat])[heartbeat]
        if end != self._last_motion[0]:
            self.has_flowed |= self._last_motion[0] >= 0
            self._moved(end)
        elif time.monotonic() - self._last_motion[1] > self._stall_seconds:
            if replication.sender_awaits_standby(connection, self._home.slot):
                raise Unhealthy(
                    "The source sends nothing, since a standby in its synchronized_standby_slots is behind, or gone.",
                    "Bring that standby back, or take its slot out of that setting.",
                )
            # Postgres is silent while it decodes a huge transaction, and would have to begin it again.
            if replication.sender_is_decoding(connection, self._home.slot):
                return
            log.warning("Restarting the connector, which has written nothing for %s s", self._stall_seconds)
            # In case it was only slow, each try gives it twice as long.
            self._stall_seconds *= 2
            self._moved(end)
            replication.end_sender(connection, self._home.slot)
            self._runtime.connect.restart(source_connector.NAME)
