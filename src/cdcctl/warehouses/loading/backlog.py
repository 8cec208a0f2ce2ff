"""The records that the loader has fetched, and not yet applied. Beyond a bound, they wait in Kafka."""

from bisect import bisect_left
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from operator import methodcaller

from confluent_kafka import Consumer, KafkaException, Message, TopicPartition

from cdcctl.clients.kafka import is_end
from cdcctl.topics.reader import offset_of

BATCH_RECORDS = 100_000
_BATCH_BYTES = 48 << 20


class Backlog:
    def __init__(self, consumer: Consumer, starts: Mapping[str, int], results: Collection[str] = ()) -> None:
        """`results` are the jobs' topics."""
        self._consumer = consumer
        self.records: dict[str, list[Message]] = {}
        self._sizes: dict[str, list[int]] = {}
        # By topic: the offset that the next record will have at least.
        self.fetched: dict[str, int] = dict(starts)
        self._paused: set[str] = set()
        # Where each was last found to end, which is always between two of its job's checkpoints.
        self._result_ends = dict.fromkeys(results, 0)

    def close(self) -> None:
        self._consumer.close()

    def fetch(self, timeout: float) -> tuple[list[Message], list[Message]]:
        """Returns the new records, and the events: ends of topics, and errors."""
        self._pause_what_waits()
        first = self._consumer.poll(timeout)
        messages, size = ([first], len(first)) if first is not None else ([], 0)
        while messages and len(messages) < BATCH_RECORDS and size < _BATCH_BYTES:
            if not (more := self._consumer.consume(10_000, 0)):
                break
            messages += more
            size += sum(map(len, more))
        events = [message for message in messages if message.error()]
        records = [message for message in messages if not message.error()] if events else messages
        for topic, run in groupby(records, methodcaller("topic")):
            self._add(topic or "", list(run))
        for end in filter(is_end, events):
            self.fetched[end.topic() or ""] = max(offset_of(end), self.fetched[end.topic() or ""])
            if end.topic() in self._result_ends:
                self._result_ends[end.topic() or ""] = offset_of(end)
        return records, events

    def ready(self, topic: str) -> Sequence[Message]:
        """Of a job's topic, only whole checkpoints, unless there are too many records to keep."""
        records = self.records[topic]
        if topic not in self._result_ends or len(records) > BATCH_RECORDS or sum(self._sizes[topic]) > _BATCH_BYTES:
            return records
        return records[: bisect_left(records, self._result_ends[topic], key=offset_of)]

    def _add(self, topic: str, new: list[Message]) -> None:
        if offset_of(new[0]) < self.fetched[topic]:
            new = [record for record in new if offset_of(record) >= self.fetched[topic]]
        if new:
            self.records.setdefault(topic, []).extend(new)
            self._sizes.setdefault(topic, []).extend(map(len, new))
            self.fetched[topic] = offset_of(new[-1]) + 1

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
        fullness = max(count / BATCH_RECORDS, size / _BATCH_BYTES)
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
