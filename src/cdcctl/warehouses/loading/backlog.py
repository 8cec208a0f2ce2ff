"""The records that the loader has fetched, and not yet applied. Beyond a bound, they wait in Kafka."""

import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby, takewhile

from confluent_kafka import Consumer, KafkaException, Message, TopicPartition

from cdcctl.clients.kafka import is_end
from cdcctl.topics.reader import offset_of

BATCH_RECORDS = 100_000
BATCH_BYTES = 48 << 20
# A fetch costs both sides for each topic that it names. So among more than these, quiet ones are left out.
_FEW_TOPICS = 100
_QUIET_SECONDS = 10
# So many stay in the processor's cache while they are looked over.
_CACHED_RECORDS = 2000


def _by_topic(records: list[Message]) -> Iterator[tuple[str, list[Message]]]:
    start = 0
    for topic, run in groupby([record.topic() for record in records]):
        end = start + len(list(run))
        yield topic or "", records[start:end]
        start = end


class Backlog:
    def __init__(self, consumer: Consumer, starts: Mapping[str, int], results: Collection[str] = ()) -> None:
        """`results` are the jobs' topics."""
        self._consumer = consumer
        self.records: dict[str, list[Message]] = {}
        self._sizes: dict[str, list[int]] = {}
        # By topic: the offset that the next record will have at least.
        self.fetched: dict[str, int] = dict(starts)
        self._paused: set[str] = set()
        # Those that are left out until a commit record names them.
        self._resting: set[str] = set()
        # Since when no record has been expected of each of the others, the earliest first.
        self._quiet_since: dict[str, float] = {}
        # Where each was last found to end, which is always between two of its job's checkpoints.
        self._result_ends = dict.fromkeys(results, 0)

    def close(self) -> None:
        self._consumer.close()

    def fetch(self, timeout: float) -> tuple[Counter[str], list[Message]]:
        """Returns how many records each topic gave, and the events: ends of topics, and errors."""
        self._pause_what_waits()
        self._rest_what_is_quiet()
        first = self._consumer.poll(timeout)
        counts, events, size = Counter[str](), list[Message](), 0
        messages = [] if first is None else [first]
        while messages:
            if found := [message for message in messages if message.error()]:
                events += found
                messages = [message for message in messages if not message.error()]
            for topic, run in _by_topic(messages):
                counts[topic] += len(run)
                size += self._add(topic, run)
            is_full = counts.total() >= BATCH_RECORDS or size >= BATCH_BYTES
            messages = [] if is_full else self._consumer.consume(_CACHED_RECORDS, 0)
        for end in filter(is_end, events):
            self.fetched[end.topic() or ""] = max(offset_of(end), self.fetched[end.topic() or ""])
            if end.topic() in self._result_ends:
                self._result_ends[end.topic() or ""] = offset_of(end)
        return counts, events

    def expect(self, topics: Collection[str]) -> None:
        for topic in topics:
            self._quiet_since.pop(topic, None)
        if woken := self._resting.intersection(topics):
            self._resting -= woken
            self.take_back(*woken)

    def expect_no_more(self, topics: Iterable[str]) -> None:
        for topic in topics if len(self.fetched) > _FEW_TOPICS else ():
            if topic not in self._resting:
                self._quiet_since.setdefault(topic, time.monotonic())

    def lend(self, topic: str) -> bool:
        """Stops fetching it, unless some of its records wait here. Whoever reads on keeps `fetched` up to date."""
        if is_free := topic not in self.records and topic not in self._paused:
            self._consumer.incremental_unassign([TopicPartition(topic, 0)])
        return is_free

    def take_back(self, *topics: str) -> None:
        self._consumer.incremental_assign([TopicPartition(topic, 0, self.fetched[topic]) for topic in topics])

    def ready(self, topic: str) -> Sequence[Message]:
        """Of a job's topic, only whole checkpoints, unless there are too many records to keep."""
        records = self.records[topic]
        if topic not in self._result_ends or len(records) > BATCH_RECORDS or sum(self._sizes[topic]) > BATCH_BYTES:
            return records
        return records[: bisect_left(records, self._result_ends[topic], key=offset_of)]

    def _add(self, topic: str, new: list[Message]) -> int:
        """Returns their size."""
        if offset_of(new[0]) < self.fetched[topic]:
            new = [record for record in new if offset_of(record) >= self.fetched[topic]]
        if sizes := list(map(len, new)):
            self.records.setdefault(topic, []).extend(new)
            self._sizes.setdefault(topic, []).extend(sizes)
            self.fetched[topic] = offset_of(new[-1]) + 1
        return sum(sizes)

    def changes(self, topic: str) -> int:
        """How many of its records have a value."""
        sizes: Sequence[int] = self._sizes.get(topic, ())
        return len(sizes) - sizes.count(0)

    def remove(self, topic: str, count: int) -> None:
        del self.records[topic][:count], self._sizes[topic][:count]
        if not self.records[topic]:
            del self.records[topic], self._sizes[topic]

    def _pause_what_waits(self) -> None:
        """Such as the start of a large transaction. A topic that a commit needs is emptied, and so goes on."""
        count, size = sum(map(len, self._sizes.values())), sum(map(sum, self._sizes.values()))
        fullness = max(count / BATCH_RECORDS, size / BATCH_BYTES)
        paused = (
            set(self.records) if fullness > 1.5 else self._paused & self.records.keys() if fullness > 0.5 else set()
        )
        paused -= self._result_ends.keys()
        for change, topics in (
            (self._consumer.pause, paused - self._paused),
            (self._consumer.resume, self._paused - paused),
        ):
            if topics:
                with suppress(KafkaException):  # A topic that is gone is reported by itself.
                    change([TopicPartition(topic, 0) for topic in topics])
        self._paused = paused

    def _rest_what_is_quiet(self) -> None:
        before = time.monotonic() - _QUIET_SECONDS
        quiet = takewhile(lambda topic: self._quiet_since[topic] < before, self._quiet_since)
        if topics := [topic for topic in quiet if topic in self.fetched and topic not in self.records]:
            self._consumer.incremental_unassign([TopicPartition(topic, 0) for topic in topics])
            self._resting.update(topics)
            for topic in topics:
                del self._quiet_since[topic]
