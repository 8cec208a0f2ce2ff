"""Kafka: topics, offsets, and clients with the pipeline's settings. Every topic has one partition."""

import logging
import math
import time
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    ConsumerGroupTopicPartitions,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AclBinding, AdminClient, OffsetSpec
from confluent_kafka.cimpl import NewTopic
from tenacity import retry, retry_if_exception_type, stop_after_delay, wait_fixed

from cdcctl.errors import CdcctlError, Unreachable
from cdcctl.settings.limits import MAX_RECORD_BYTES

TIMEOUT = 10
_NOTICED_ELSEWHERE = (
    *(KafkaError._PARTITION_EOF, KafkaError._AUTO_OFFSET_RESET, KafkaError._TRANSPORT, KafkaError._ALL_BROKERS_DOWN),
    *(KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_PARTITION, KafkaError._UNKNOWN_TOPIC),
    *(KafkaError.UNKNOWN_TOPIC_ID, KafkaError.NOT_LEADER_FOR_PARTITION),
)
_log = logging.getLogger("librdkafka")


@dataclass(frozen=True)
class Topic:
    id: str
    partitions: int


@dataclass(frozen=True)
class Record:
    key: bytes | None
    value: bytes | None
    headers: Mapping[str, str] = field(default_factory=dict)
    # In milliseconds; 0 is now.
    timestamp: int = 0


@dataclass(frozen=True)
class TopicPolicy:
    replicas: int = 1
    max_record_bytes: int = MAX_RECORD_BYTES

    @property
    def config(self) -> dict[str, str]:
        """All is spelt out, since a cluster's defaults may expire or compact what no reader has seen."""
        return {
            "cleanup.policy": "delete",
            "retention.ms": "-1",
            "retention.bytes": "-1",
            "max.message.bytes": str(self.max_record_bytes),
            "min.insync.replicas": "2" if self.replicas >= 3 else "1",
        }


class Kafka:
    def __init__(self, properties: Mapping[str, str], policy: TopicPolicy, group: str) -> None:
        self.policy = policy
        self._group = group
        self._config: dict[str, Any] = {
            **properties,
            "logger": _log,
            "log_level": 2,
            "enable.metrics.push": False,
            "reconnect.backoff.max.ms": 1000,
        }

    @cached_property
    def admin(self) -> AdminClient:
        return AdminClient(self._config | {"allow.auto.create.topics": False})

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except KafkaException as error:
            raise self.failure(error.args[0]) from error

    def failure(self, error: KafkaError) -> CdcctlError:
        return Unreachable(
            f"Kafka at {self._config['bootstrap.servers']} failed: {error.str()}.",
            "`cdcctl status` shows the services, and `cdcctl logs kafka` what it said.",
        )

    def answers(self, timeout: float) -> bool:
        with suppress(KafkaException):
            return bool(self.admin.list_topics("__transaction_state", timeout=timeout).brokers)
        return False

    def topic_names(self) -> set[str]:
        with self._explained():
            return set(self.admin.list_topics(timeout=TIMEOUT).topics)

    def topics(self, names: Collection[str]) -> dict[str, Topic]:
        """Those of the topics that exist."""
        found = {}
        futures = self.admin.describe_topics(TopicCollection(list(names)), request_timeout=TIMEOUT) if names else {}
        with self._explained():
            for name, future in futures.items():
                if _code(future) != KafkaError.UNKNOWN_TOPIC_OR_PART:
                    found[name] = Topic(str(future.result().topic_id), len(future.result().partitions))
        return found

    def ensure_topics(self, configs: Mapping[str, Mapping[str, str]]) -> dict[str, Topic]:
        """Makes those that are missing. By default a topic expires nothing, and takes the largest change."""
        found = self.topics(configs)
        if missing := [name for name in configs if name not in found]:
            usual, replicas = self.policy.config, self.policy.replicas
            new = [NewTopic(name, 1, replicas, config=usual | dict(configs[name])) for name in missing]
            with self._explained():
                for future in self.admin.create_topics(new, request_timeout=3 * TIMEOUT).values():
                    if _code(future) != KafkaError.TOPIC_ALREADY_EXISTS:
                        future.result()
            found = self._once_known(configs)
        return found

    @retry(
        retry=retry_if_exception_type(Unreachable), wait=wait_fixed(0.05), stop=stop_after_delay(TIMEOUT), reraise=True
    )
    def _once_known(self, names: Collection[str]) -> dict[str, Topic]:
        found = self.topics(names)
        if len(found) < len(names):
            raise Unreachable("Kafka does not list a topic that it has just made.")
        return found

    def delete_topics(self, names: Collection[str]) -> None:
        doomed = self.topics(names)
        with self._explained():
            for future in (self.admin.delete_topics(list(doomed), request_timeout=TIMEOUT) if doomed else {}).values():
                if _code(future) != KafkaError.UNKNOWN_TOPIC_OR_PART:
                    future.result()
        # Brokers list a deleted topic a little longer, and it would not be made anew.
        deadline = time.monotonic() + TIMEOUT
        while left := [name for name, topic in self.topics(doomed).items() if topic == doomed[name]]:
            if time.monotonic() > deadline:
                raise Unreachable(f"Kafka has not deleted {', '.join(left)}.", "See `cdcctl logs kafka`.")
            time.sleep(0.05)

    def let_read(self, user: str, *, except_topics: Collection[str], except_groups: Collection[str]) -> None:
        rules = []
        for kind, private in (("TOPIC", except_topics), ("GROUP", except_groups)):
            rules.append(AclBinding(kind, "*", "LITERAL", f"User:{user}", "*", "READ", "ALLOW"))
            rules += [AclBinding(kind, name, "LITERAL", f"User:{user}", "*", "ALL", "DENY") for name in private]
        with self._explained():
            for future in self.admin.create_acls(rules, request_timeout=TIMEOUT).values():
                future.result()

    def _offsets(self, names: Collection[str], spec: Any, *, committed: bool = False) -> dict[str, int]:
        asked = {TopicPartition(name, 0): spec for name in names}
        if not asked:
            return {}
        isolation = IsolationLevel.READ_COMMITTED if committed else IsolationLevel.READ_UNCOMMITTED
        with self._explained():
            futures = self.admin.list_offsets(asked, isolation_level=isolation, request_timeout=TIMEOUT)
            return {partition.topic: future.result().offset for partition, future in futures.items()}

    def ends(self, names: Collection[str], *, committed: bool = False) -> dict[str, int]:
        """Where each topic ends: with its open transactions, or else before the first of them."""
        return self._offsets(names, OffsetSpec.latest(), committed=committed)

    def starts(self, names: Collection[str]) -> dict[str, int]:
        return self._offsets(names, OffsetSpec.earliest())

    def offsets_at(self, names: Collection[str], seconds: float) -> dict[str, int]:
        """The first record of that time or later, or the end."""
        ends = self.ends(names)
        found = self._offsets(names, OffsetSpec.for_timestamp(int(seconds * 1000)))
        return {name: offset if offset >= 0 else ends[name] for name, offset in found.items()}

    def group_offsets(self, group: str) -> dict[str, int]:
        """Through a consumer that joins nothing: the admin client's call breaks that client if Kafka is down."""
        asked = [TopicPartition(name, 0) for name in self.topic_names()]
        with self._explained(), closing(self.consumer({}, **{"group.id": group})) as consumer:
            found = consumer.committed(asked, TIMEOUT) if asked else []
        return {partition.topic: partition.offset for partition in found if partition.offset >= 0}

    def set_group_offsets(self, group: str, offsets: Mapping[str, int]) -> bool:
        """False while the group has members."""
        asked = ConsumerGroupTopicPartitions(group, [TopicPartition(name, 0, at) for name, at in offsets.items()])
        future = self.admin.alter_consumer_group_offsets([asked], request_timeout=TIMEOUT)[group]
        with self._explained():
            busy = _code(future) == KafkaError.UNKNOWN_MEMBER_ID
            return not busy and not any(partition.error for partition in future.result().topic_partitions)

    def delete_groups(self, groups: Collection[str]) -> None:
        """One that still has members is left, and expires by itself."""
        futures = self.admin.delete_consumer_groups(list(groups), request_timeout=TIMEOUT) if groups else {}
        with self._explained():
            for future in futures.values():
                error = error_of(future)
                if error and error.code() not in (KafkaError.GROUP_ID_NOT_FOUND, KafkaError.NON_EMPTY_GROUP):
                    future.result()

    def trim(self, before: Mapping[str, int]) -> None:
        partitions = [TopicPartition(name, 0, offset) for name, offset in before.items()]
        with self._explained():
            for future in (self.admin.delete_records(partitions, request_timeout=TIMEOUT) if before else {}).values():
                future.result()

    def consumer(self, starts: Mapping[str, int], **overrides: Any) -> Consumer:
        """Reads committed records from the given offsets. It joins no group and commits nothing."""
        config = {
            "group.id": self._group,
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "isolation.level": "read_committed",
            "auto.offset.reset": "earliest",
            "fetch.wait.max.ms": 250,
            "fetch.queue.backoff.ms": 10,
            "fetch.error.backoff.ms": 100,
            "fetch.max.bytes": 16 << 20,
            "receive.message.max.bytes": 4 * MAX_RECORD_BYTES,
            "queued.max.messages.kbytes": 32 << 10,
        }
        consumer = Consumer(self._config | config | overrides)
        consumer.assign([TopicPartition(name, 0, offset) for name, offset in starts.items()])
        return consumer

    def read(self, topic: str, start: int = OFFSET_BEGINNING, *, follow: bool = False) -> Iterator[Message]:
        """A topic's records up to its present end, or for ever."""
        if not self.topics([topic]):
            return
        # Kafka says that the end is reached only when a fetch finds nothing, which on a busy topic is never.
        end = math.inf if follow else self.ends([topic])[topic]
        with closing(self.consumer({topic: start})) as consumer:
            while True:
                message = consumer.poll(1 if follow else TIMEOUT)
                if message is not None and not message.error():
                    if (message.offset() or 0) >= end:
                        return
                    yield message
                elif message is not None and (error := fault_of(message)):
                    raise self.failure(error)
                elif not follow and message is None:
                    raise Unreachable(f"Kafka stopped answering while {topic} was read.", "See `cdcctl status`.")
                elif not follow and is_end(message):
                    return

    @cached_property
    def _producer(self) -> Producer:
        limits = {"message.max.bytes": self.policy.max_record_bytes, "message.timeout.ms": 3000 * TIMEOUT}
        return Producer(self._config | {"enable.idempotence": True, **limits})

    def send(self, topic: str, records: Collection[Record]) -> list[int]:
        """Returns their offsets, once Kafka has them all."""
        reports: list[tuple[KafkaError | None, Message]] = []
        with self._explained():
            for record in records:
                self._producer.produce(
                    topic,
                    record.value,
                    record.key,
                    partition=0,
                    timestamp=record.timestamp,
                    headers=list(record.headers.items()),
                    on_delivery=lambda error, message: reports.append((error, message)),
                )
                if len(self._producer) >= 10_000:
                    self._producer.flush()
            self._producer.flush()
            if failure := next((error for error, _ in reports if error), None):
                raise KafkaException(failure)
        return [message.offset() or 0 for _, message in reports]


def is_end(message: Message | None) -> bool:
    error = message.error() if message is not None else None
    return error is not None and error.code() == KafkaError._PARTITION_EOF


def fault_of(message: Message) -> KafkaError | None:
    """Why a consumer cannot read. A broker that is down, and a topic that is gone, are noticed by others."""
    error = message.error()
    return error if error is not None and error.code() not in _NOTICED_ELSEWHERE else None


def header(message: Message, name: str) -> bytes | None:
    found = dict(message.headers() or []).get(name)
    return found.encode() if isinstance(found, str) else found


def error_of(future: Future[Any]) -> KafkaError | None:
    error = future.exception()
    return error.args[0] if isinstance(error, KafkaException) else None


def _code(future: Future[Any]) -> int | None:
    error = error_of(future)
    return None if error is None else error.code()
