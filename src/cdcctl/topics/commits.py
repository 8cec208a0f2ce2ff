"""Topics have no order among them. Commit records say where each table's topic stood at a commit of the source."""

import logging
from dataclasses import dataclass
from typing import Literal

from confluent_kafka import Message
from pydantic import ValidationError

from cdcctl.value import Value

log = logging.getLogger(__name__)
State = Literal["live", "copying", "behind", "stopped"]


class Standing(Value):
    state: State
    generation: int
    # Of a live table's last record.
    serial: int | None = None


class CommitRecord(Value):
    # Each one since the record before, with its LSN and its time in microseconds.
    transactions: list[tuple[int, int]]
    # Those that have moved. None if the connector was amid a transaction.
    tables: dict[str, Standing] | None = None
    complete: bool = False


def record_of(message: Message) -> CommitRecord:
    try:
        return CommitRecord.model_validate_json(message.value() or b"")
    except ValidationError:
        log.warning("The commit record at offset %s is none of cdcctl's", message.offset())
        return CommitRecord(transactions=[])


@dataclass(frozen=True)
class Limit:
    """How far a reader may take a table, if what it shows is to be whole transactions."""

    state: State = "behind"
    # The newest one that has begun.
    generation: int = 0
    # The generation and the serial at which it was last live.
    goal: tuple[int, int] = (0, 0)

    def after(self, standing: Standing) -> "Limit":
        goal = self.goal if standing.serial is None else (standing.generation, standing.serial)
        return Limit(standing.state, standing.generation, goal)


class CommitPosition(Value):
    """A warehouse's place in the commit records."""

    topic_id: str = ""
    # The next offset, and the time and the LSN of the commit that the live tables stand at.
    position: int = 0
    micros: int = 0
    lsn: int = 0
    # The first two, from before a record that lists all tables. A reader that starts there learns all that it knew.
    restart: tuple[int, int] = (0, 0)


class CommitReader:
    def __init__(self, stored: CommitPosition) -> None:
        self._stored = stored
        self._next, self._micros = stored.restart
        self._restart = stored.restart
        self.limits: dict[str, Limit] = {}
        # By LSN: each transaction's time. They always go up, even where the source's clock did not.
        self.times: dict[int, int] = {}

    @property
    def is_catching_up(self) -> bool:
        """On the records that the warehouse has dealt with already."""
        return self._next < self._stored.position

    @property
    def micros(self) -> int:
        """The time of the last commit that a record has marked."""
        return self._stored.micros

    def ends_at(self, offset: int) -> None:
        """The topic has no more."""
        if self.is_catching_up:
            self._next = offset
            self._stored = self._stored.but(position=offset)

    def changed_states(self, record: CommitRecord) -> list[str]:
        """Its tables that are not as they were, apart from their serials."""
        known = ((topic, self.limits.get(topic, Limit()), now) for topic, now in (record.tables or {}).items())
        return [topic for topic, was, now in known if (was.state, was.generation) != (now.state, now.generation)]

    def take(self, offset: int, record: CommitRecord) -> None:
        if record.complete:
            self._restart = offset, self._micros
        for lsn, micros in record.transactions:
            # The connector names its last one again after a restart.
            if lsn not in self.times:
                self.times[lsn] = self._micros = max(micros, self._micros + 1)
        for topic, standing in (record.tables or {}).items():
            self.limits[topic] = self.limits.get(topic, Limit()).after(standing)
        self._next = offset + 1
        if record.tables is not None and not self.is_catching_up:
            micros, lsn = max(self._micros, self._stored.micros), next(reversed(self.times), self._stored.lsn)
            self._stored = self._stored.but(position=self._next, micros=micros, lsn=lsn)

    def position(self, *, keep_times: bool) -> CommitPosition:
        """To commit with the rows. With `keep_times`, some table has yet to get transactions that were read."""
        if not keep_times:
            self.times = {lsn: at for lsn, at in self.times.items() if at >= self._stored.micros}
            self._stored = self._stored.but(restart=self._restart)
        return self._stored
