"""Reads each topic as far as Snowflake has committed it, which the sinks' consumer groups tell for free."""

import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from confluent_kafka import Consumer, Message, TopicPartition

from cdcctl.clients.kafka import fault_of, is_end
from cdcctl.folder.home import Home
from cdcctl.runtimes.base import Runtime
from cdcctl.topics import dead_letters
from cdcctl.topics.reader import offset_of
from cdcctl.warehouses.snowflake.landings import Landing, Landings
from cdcctl.warehouses.snowflake.sink import SINKS

_MOST_RECORDS = 200_000
_MOST_BYTES = 48 << 20
_PATIENCE_SECONDS = 2
_STALL_SECONDS = 120


@dataclass
class Stretch:
    """Records that are in Snowflake, and where to go on: past any transaction's own records."""

    messages: list[Message] = field(default_factory=list)
    following: int = 0


class SinkOffsets:
    def __init__(self, home: Home, runtime: Runtime) -> None:
        self._home = home
        self._runtime = runtime
        self._consumer: Consumer | None = None
        # By raw table: the record that it was found to lack, and since when. None once Snowflake was asked about it.
        self._awaited: dict[str, tuple[int, float | None]] = {}
        # By raw table: how far it was found to reach, when its group did not say.
        self.landed: dict[str, int] = {}

    def note_dead_letters(self, state: Landings) -> None:
        """A record that the sink set aside is in no raw table, even if it was sound."""
        kafka, topic = self._runtime.kafka, self._home.topics.dead_letters
        end = kafka.ends([topic])[topic]
        names = {self._runtime.scope + sink.name(self._home) for sink in SINKS}
        for message in kafka.read(topic, state.dead_letters_read) if end != state.dead_letters_read else ():
            letter = dead_letters.parse(message)
            landing = state.all_topics.get(letter.topic)
            if landing and letter.connector in names and letter.offset >= landing.delivery.position:
                landing.set_aside.append(letter.offset)
        state.dead_letters_read = end

    def read(self, state: Landings, landings: Mapping[str, Landing]) -> dict[str, Stretch]:
        kafka = self._runtime.kafka
        committed: dict[str, int] = {}
        for sink in (sink for sink in SINKS if sink.landings(state)):
            committed |= kafka.group_offsets(sink.group(self._runtime))
        # After the offsets: a record is set aside before the group passes it.
        self.note_dead_letters(state)
        ends, limits = kafka.ends(landings), {}
        for topic, landing in landings.items():
            position, limit = landing.delivery.position, max(committed.get(topic, 0), self.landed.get(landing.raw, 0))
            held_up = (
                self._awaited.get(landing.raw, (-1,))[0] == position >= limit and position not in landing.set_aside
            )
            if position < ends[topic] and not held_up:
                limits[topic] = limit
        return self._fetch(landings, limits) if limits else {}

    def _fetch(self, landings: Mapping[str, Landing], limits: dict[str, int]) -> dict[str, Stretch]:
        consumer = self._consumer = self._consumer or self._runtime.kafka.consumer({})
        consumer.assign([TopicPartition(topic, 0, landings[topic].delivery.position) for topic in limits])
        found: dict[str, Stretch] = defaultdict(Stretch)
        records = size = 0
        try:
            while limits and records < _MOST_RECORDS and size < _MOST_BYTES:
                if (message := consumer.poll(_PATIENCE_SECONDS)) is None:
                    # A consumer that knew a topic before it was made anew may never get its records.
                    self._consumer = None
                    break
                if error := fault_of(message):
                    raise self._runtime.kafka.failure(error)
                topic, at = message.topic() or "", offset_of(message)
                if topic not in limits or (message.error() and not is_end(message)):
                    continue
                if not is_end(message) and (at < limits[topic] or at in landings[topic].set_aside):
                    found[topic].messages.append(message)
                    records, size = records + 1, size + len(message)
                    continue
                found[topic].following = at
                if not is_end(message):
                    self._awaited[landings[topic].raw] = at, time.monotonic()
                consumer.incremental_unassign([TopicPartition(topic, 0)])
                del limits[topic]
        finally:
            consumer.unassign() if self._consumer else consumer.close()
        return found

    def is_stalled(self, landing: Landing) -> bool:
        """True once for each record that is long overdue.

        A sink that restarts between Snowflake's commit and its group's commits nothing until another record comes.
        """
        at, since = self._awaited.get(landing.raw, (-1, None))
        stalled = at == landing.delivery.position and since is not None and time.monotonic() - since > _STALL_SECONDS
        if stalled:
            self._awaited[landing.raw] = at, None
        return stalled

    def is_missing(self, landing: Landing) -> bool:
        """Whether such a record was not in the raw table either."""
        at = landing.delivery.position
        return self._awaited.get(landing.raw) == (at, None) and self.landed.get(landing.raw, 0) <= at
