"""Follows barriers from the topics into one warehouse: the proof that its tables are current."""

import time
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass

from cdcctl.clients.kafka import Kafka
from cdcctl.errors import CdcctlError
from cdcctl.folder.report import Moment, Problem, Settled, warehouse_subject
from cdcctl.keeper.barriers import MOST_BARRIERS, Barrier
from cdcctl.tables.state import PipelineState, TableState
from cdcctl.tables.state_machine import CopyArrived, Current
from cdcctl.topics.commands import Phase
from cdcctl.topics.delivery import Delivery
from cdcctl.warehouses.base import Warehouse
from cdcctl.warehouses.polling import PositionPoll

_SUSPICIOUS_SECONDS = 2


@dataclass
class Fault:
    """The warehouse cannot complete this generation of a table."""

    generation: int
    reason: str
    # If so, a new copy would fare no better.
    is_lasting: bool = False
    # Set once it is decided that the table is stopped in this warehouse alone.
    stop_reason: str | None = None


class Arrivals:
    def __init__(self, warehouse: Warehouse, kafka: Kafka, pipeline_state: PipelineState) -> None:
        self.warehouse = warehouse
        self._kafka = kafka
        self._pipeline_state = pipeline_state
        self._poll = PositionPoll(warehouse)
        self._undelivered: deque[Barrier] = deque()
        # Where the topics ended, some time after that barrier's reply.
        self._ends: tuple[Barrier, dict[str, int]] | None = None
        self._faults: dict[int, Fault] = {}
        self._problems: list[Problem] = []
        self.settled: dict[int, Settled] = {}
        # Of the tables that are blocked here, how current their topics are.
        self.passed_over: dict[int, Settled] = {}
        self.heartbeat = Moment()
        self.deliveries: Mapping[str, Delivery] = {}

    @property
    def undelivered(self) -> bool:
        return bool(self._undelivered)

    @property
    def unfilled(self) -> list[int]:
        """The tables that the pipeline had before this warehouse, and that have not reached it yet."""
        return self._pipeline_state.unfilled[self.warehouse.place]

    def expect(self, barrier: Barrier) -> None:
        if len(self._undelivered) >= MOST_BARRIERS:
            self._undelivered.pop()
        self._undelivered.append(barrier)

    def fault(self, table_state: TableState) -> Fault | None:
        found = self._faults.get(table_state.route.id)
        return found if found and found.generation == table_state.life.generation else None

    def stop_reason(self, table_state: TableState) -> str | None:
        """Why the table is stopped in this warehouse, though it is followed."""
        delivery, fault = self.deliveries.get(table_state.route.topic), self.fault(table_state)
        return (delivery and delivery.blocked) or (
            fault.stop_reason if fault and not table_state.life.copy_reason else None
        )

    def check(self) -> list[Problem]:
        try:
            if self._undelivered and (deliveries := self._poll.answer()) is not None:
                self.deliveries = deliveries
                self._check_barriers()
        except CdcctlError as error:
            self._problems = [
                Problem(subject=warehouse_subject(self.warehouse.kind), message=error.message, fix=error.fix)
            ]
        return self._problems

    def _check_barriers(self) -> None:
        for barrier in list(self._undelivered):
            behind = [state for state in barrier.current(self._pipeline_state) if not self._arrived(state, barrier)]
            if not behind:
                self._undelivered.remove(barrier)
                if barrier.complete and barrier.moment.round > self.heartbeat.round:
                    self.heartbeat = barrier.moment
            elif barrier is self._undelivered[0] and time.monotonic() - barrier.replied_at > _SUSPICIOUS_SECONDS:
                self._look_for_holes(barrier, behind)
        self._problems = self.warehouse.check(self.deliveries)

    def _arrived(self, table_state: TableState, barrier: Barrier) -> bool:
        progress, delivery = barrier.progress(table_state), self.deliveries.get(table_state.route.topic)
        if progress.phase.ended or progress.serial == 0:
            return True
        if delivery is None or delivery.topic_id != table_state.topic_id:
            return False
        if delivery.blocked:
            topic = table_state.route.topic
            # Its records wait in the topic, whose last offset is Kafka's own mark of a transaction's end.
            self._settle(self.passed_over, table_state, barrier, self._kafka.ends([topic], committed=True)[topic] - 1)
            return True
        if (why := delivery.halt or delivery.fault) and delivery.generation == progress.generation:
            self._note(table_state, Fault(progress.generation, why, is_lasting=bool(delivery.halt)))
        if fault := self.fault(table_state):
            return fault.stop_reason is not None
        if (delivery.generation, delivery.serial) < (progress.generation, progress.serial):
            # A warehouse does not show the last records of a table that is held up.
            is_shown = delivery.generation == progress.generation and not delivery.staged
            return progress.phase != Phase.LIVE and is_shown
        if table_state.route.id in self.unfilled:
            self.unfilled.remove(table_state.route.id)
        self._settle(self.settled, table_state, barrier, delivery.past_last_record)
        return True

    def _settle(self, settled: dict[int, Settled], table_state: TableState, barrier: Barrier, offset: int) -> None:
        progress, table = barrier.progress(table_state), table_state.route.id
        if progress.phase in (Phase.LIVE, Phase.HELD):
            table_state.tell(CopyArrived(progress.generation))
        if progress.phase == Phase.LIVE and barrier.moment.round > settled.get(table, Settled()).moment.round:
            table_state.tell(Current())
            settled[table] = Settled(barrier.moment, offset)

    def _note(self, table_state: TableState, fault: Fault) -> None:
        if self.fault(table_state) is None:
            self._faults[table_state.route.id] = fault

    def _look_for_holes(self, barrier: Barrier, behind: list[TableState]) -> None:
        """A reader that has read to the topic's end, and still lacks records, will never get them."""
        if self._ends is None or self._ends[0] is not barrier:
            self._ends = barrier, self._kafka.ends([table_state.route.topic for table_state in behind])
        for table_state in behind:
            delivery, end = self.deliveries.get(table_state.route.topic), self._ends[1].get(table_state.route.topic)
            if delivery is None or end is None or delivery.topic_id != table_state.topic_id or delivery.position < end:
                continue
            progress = barrier.progress(table_state)
            if (delivery.generation, delivery.serial + delivery.unshown) < (progress.generation, progress.serial):
                self._note(table_state, Fault(progress.generation, "its topic lacks records that the warehouse needs"))
