"""Follows barriers from the source through the connector, whose replies say where each topic then ended."""

import secrets
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from confluent_kafka import Consumer
from pydantic import ValidationError

from cdcctl.clients.kafka import Kafka, fault_of
from cdcctl.folder.home import Home
from cdcctl.folder.report import Moment
from cdcctl.tables.patterns import resync_command
from cdcctl.tables.state import PipelineState, TableState
from cdcctl.tables.state_machine import Failed, Outdated
from cdcctl.topics.commands import Command, Phase, Progress, Reply

MOST_BARRIERS = 16
_PATIENT_FETCHES = {"fetch.wait.max.ms": 2000}


@dataclass
class Barrier:
    moment: Moment
    # The tables that were wholly described when it was sent, with their schemas' versions.
    versions: dict[int, int]
    complete: bool
    token: str = field(default_factory=lambda: secrets.token_hex(8))
    sent_at: float = field(default_factory=time.monotonic)
    reply: Reply | None = None
    replied_at: float = 0

    def current(self, pipeline_state: PipelineState) -> list[TableState]:
        """The tables that have been told nothing new since."""
        return [
            table_state
            for table_state in pipeline_state.followed
            if table_state.table_schema
            and not table_state.life.copy_reason
            and self.versions.get(table_state.route.id) == table_state.table_schema.version
        ]

    def progress(self, table_state: TableState) -> Progress:
        assert self.reply is not None
        return self.reply.tables[table_state.route.id]


def halted(table_state: TableState, why: str | None, remedy: str = "mend that in the source") -> str:
    return f"It stopped: {why}. Fix: {remedy}, then `{resync_command(table_state.route.label)}`."


class BarrierTracker:
    def __init__(
        self, home: Home, kafka: Kafka, pipeline_state: PipelineState, answered: Callable[[Barrier], None]
    ) -> None:
        self._home = home
        self._kafka = kafka
        self._answered = answered
        self._pipeline_state = pipeline_state
        self._consumer: Consumer | None = None
        self._topic_id = ""
        self._unanswered: list[Barrier] = []
        self.answered_round = 0
        self._blocked: dict[int, float] = {}
        # Whether the last two barriers found every table at the same place.
        self.quiet = False
        self.progress: Mapping[int, Progress] = {}
        # Whether some table is to be mended.
        self.has_damage = False

    @property
    def owed_for(self) -> float | None:
        """Seconds since the newest barrier was sent, if it has no reply yet."""
        return time.monotonic() - self._unanswered[-1].sent_at if self._unanswered else None

    def barrier(self, moment: Moment, pending: Mapping[int, str], *, complete: bool) -> Command:
        topic = self._home.topics.barriers
        topic_id = self._kafka.topics([topic])[topic].id
        if self._consumer is None or topic_id != self._topic_id:
            kafka = self._kafka
            self._consumer, self._topic_id = kafka.consumer(kafka.ends([topic]), **_PATIENT_FETCHES), topic_id
        described = (
            table_state
            for table_state in self._pipeline_state.followed
            if table_state.route.id not in pending and not table_state.life.copy_reason
        )
        barrier = Barrier(
            moment,
            {
                table_state.route.id: table_state.table_schema.version
                for table_state in described
                if table_state.table_schema
            },
            complete,
        )
        # In a long backlog the first ones matter, since they tell of the copies, and the last.
        self._unanswered = [*self._unanswered[:MOST_BARRIERS], barrier]
        return Command(type="barrier", token=barrier.token)

    def read_replies(self, timeout: float) -> bool:
        """Waits for a reply, and says whether one came."""
        if self._consumer is None:
            time.sleep(timeout)
            return False
        answered = False
        while message := self._consumer.poll(0 if answered else timeout):
            if error := fault_of(message):
                raise self._kafka.failure(error)
            try:
                reply = Reply.model_validate_json(b"" if message.error() else message.value() or b"")
            except ValidationError:
                timeout = 0
                continue
            for place, barrier in enumerate(self._unanswered):
                if barrier.token == reply.token:
                    self._unanswered = self._unanswered[place + 1 :]
                    self._take(barrier, reply)
                    answered = True
        return answered

    def _take(self, barrier: Barrier, reply: Reply) -> None:
        self.quiet, self.answered_round = reply.tables == self.progress, barrier.moment.round
        barrier.reply, barrier.replied_at, self.progress = reply, time.monotonic(), reply.tables
        self.has_damage = any(progress.damage for progress in reply.tables.values())
        for table_state in barrier.current(self._pipeline_state):
            self._judge(table_state, reply.tables.get(table_state.route.id), barrier)
        self._answered(barrier)

    def _judge(self, table_state: TableState, progress: Progress | None, barrier: Barrier) -> None:
        table = table_state.route.id
        if progress is None or progress.version < barrier.versions[table]:
            table_state.tell(Outdated("the connector lost its place in it", fault=True))
        elif progress.phase in (Phase.LOST, Phase.INTERRUPTED):
            table_state.tell(Outdated(progress.reason or "", fault=True, mendable=progress.live_serial > 0))
        elif progress.phase == Phase.OUTDATED:
            table_state.tell(Outdated(progress.reason or ""))
        elif progress.phase == Phase.FAILED:
            table_state.tell(Failed(halted(table_state, progress.reason)))
        elif progress.phase != Phase.BLOCKED:
            self._blocked.pop(table, None)
        elif table not in self._blocked:
            self._blocked[table] = barrier.replied_at
        elif barrier.sent_at > self._blocked[table] + 1:
            # The catalog was read again since, and showed nothing that would explain the stream's columns.
            del self._blocked[table]
            table_state.tell(Outdated("its schema changed and changed back"))

    def strays(self) -> list[Command]:
        """Stops for tables that the connector still writes, though they are not followed, or are being purged."""
        ids = [
            table_state.route.id
            for table_state in self._pipeline_state.tables
            if table_state.status != "followed" or table_state.purging
        ]
        return [
            Command(type="stop", table=table)
            for table in ids
            if table in self.progress and not self.progress[table].phase.ended
        ]

    def progress_of(self, table_state: TableState) -> Progress | None:
        """None unless it is of the table's present generation."""
        progress = self.progress.get(table_state.route.id)
        return progress if progress and progress.generation == table_state.life.generation else None

    def has_stopped(self, table_state: TableState, *, since: int) -> bool:
        """Whether the connector wrote the table no more, at a barrier of that round or a later one."""
        progress = self.progress.get(table_state.route.id)
        return self.answered_round >= since and (progress is None or progress.phase.ended)
