"""A team's own Kafka: logging in, and asking what this login may do there."""

import logging
import re
import socket
import time
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress

from confluent_kafka import KafkaError, KafkaException, Producer, TopicCollection
from confluent_kafka.admin import AclOperation, ConfigResource
from confluent_kafka.cimpl import NewTopic

from cdcctl.clients import kafka_faults
from cdcctl.clients.kafka import TIMEOUT, Kafka, TopicPolicy, error_of
from cdcctl.errors import CdcctlError
from cdcctl.folder.logins import KafkaLogin

# librdkafka repeats an error only after 30 s.
_LATELY_SECONDS = 60


class _Failures(logging.Handler):
    """Why connections failed. Of a broker that hangs up, librdkafka tells in its log alone."""

    def __init__(self) -> None:
        super().__init__()
        self._lines: deque[tuple[float, str]] = deque(maxlen=50)

    def emit(self, record: logging.LogRecord) -> None:
        if failure := re.match(r"FAIL \[.*?\] \[thrd:\S*\]: (.*)", record.getMessage()):
            self._lines.append((time.monotonic(), failure[1]))

    def lately(self) -> list[str]:
        return [line for at, line in list(self._lines) if time.monotonic() - at < _LATELY_SECONDS]


class RemoteKafka(Kafka):
    def __init__(self, login: KafkaLogin, policy: TopicPolicy, group: str) -> None:
        super().__init__(login.for_librdkafka(), policy, group)
        self._failures = _Failures()
        self._has_answered = False
        logger = logging.Logger("librdkafka")
        logger.addHandler(self._failures)
        self._config |= {"logger": logger, "log_level": 6}

    @contextmanager
    def _explained(self) -> Iterator[None]:
        self.admin.poll(0)  # So that an old failure is not heard as new.
        with super()._explained():
            yield
        self._has_answered = True

    def failure(self, error: KafkaError) -> CdcctlError:
        self.admin.poll(0.1)
        servers = self._config["bootstrap.servers"]
        return kafka_faults.explained(servers, error, self._failures.lately(), has_answered=self._has_answered)

    def brokers(self) -> int:
        """How many there are. Raises unless each can be reached where it says that it is."""
        with self._explained():
            brokers = self.admin.list_topics(timeout=TIMEOUT).brokers
        for number, broker in sorted(brokers.items()):
            try:
                with closing(socket.create_connection((broker.host, broker.port), TIMEOUT)):
                    pass
            except OSError:
                raise kafka_faults.wrongly_advertised(number, f"{broker.host}:{broker.port}") from None
        return len(brokers)

    def refusal_to_create(self, topic: str) -> KafkaError | None:
        """Asks without making it."""
        new = NewTopic(topic, 1, self.policy.replicas, config=self.policy.config)
        error = error_of(self.admin.create_topics([new], validate_only=True, request_timeout=TIMEOUT)[topic])
        return None if error and error.code() == KafkaError.TOPIC_ALREADY_EXISTS else error

    def topic_operations(self, topic: str) -> set[str] | None:
        """What may be done to a topic that exists; None if Kafka does not say."""
        asked = TopicCollection([topic])
        future = self.admin.describe_topics(asked, include_authorized_operations=True, request_timeout=TIMEOUT)[topic]
        with self._explained():
            return _named(future.result().authorized_operations)

    def group_operations(self, group: str) -> set[str] | None:
        futures = self.admin.describe_consumer_groups(
            [group], include_authorized_operations=True, request_timeout=TIMEOUT
        )
        if error := error_of(futures[group]):
            return set() if kafka_faults.is_denied(error) else None
        return _named(futures[group].result().authorized_operations)

    def refusal_of_transactions(self, transactional_id: str, timeout_ms: int) -> KafkaError | None:
        producer = Producer(self._config | {"transactional.id": transactional_id, "transaction.timeout.ms": timeout_ms})
        try:
            producer.init_transactions(3 * TIMEOUT)
        except KafkaException as error:
            refusal: KafkaError = error.args[0]
            return refusal
        return None

    def message_limits(self, topics: Collection[str]) -> dict[str, int]:
        asked = [ConfigResource(ConfigResource.Type.TOPIC, topic) for topic in topics]
        futures = self.admin.describe_configs(asked, request_timeout=TIMEOUT) if asked else {}
        with self._explained():
            return {topic.name: int(future.result()["max.message.bytes"].value) for topic, future in futures.items()}

    def request_limit(self) -> int | None:
        """A broker's socket.request.max.bytes, where this login may read it."""
        with suppress(KafkaException, KeyError, TypeError):
            broker = ConfigResource(
                ConfigResource.Type.BROKER, str(min(self.admin.list_topics(timeout=TIMEOUT).brokers))
            )
            config = self.admin.describe_configs([broker], request_timeout=TIMEOUT)[broker].result()
            return int(config["socket.request.max.bytes"].value)
        return None


def _named(operations: list[AclOperation] | None) -> set[str] | None:
    return None if operations is None else {each.name.title().replace("_", "") for each in operations}
