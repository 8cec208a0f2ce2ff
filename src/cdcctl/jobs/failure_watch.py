"""Reads the topic on which a job tells of a row that its query fails for."""

from cdcctl.clients.kafka import Kafka


class FailureWatch:
    """A job sees half a transaction now and then, and old rows as it catches up. Failures from those go again."""

    def __init__(self, kafka: Kafka, topic: str) -> None:
        self._kafka = kafka
        self._topic = topic
        self._position = 0
        # A round whose barrier may have been sent before the failure was seen.
        self._seen_in = 0
        self.failure: str | None = None

    def read(self, end: int, described: int) -> bool:
        """False if records before `end` are not committed yet."""
        if end > self._position:
            committed = self._kafka.ends([self._topic], committed=True)[self._topic]
            for message in self._kafka.read(self._topic, self._position):
                if (message.offset() or 0) < committed:
                    text = message.value()
                    self.failure, self._seen_in = text.decode(errors="replace") if text else None, described + 1
            self._position = committed
        return self._position >= end

    def is_in_doubt(self, settled_round: int) -> bool:
        """A failure is real once it has lasted through a barrier, at which the job had only whole transactions."""
        return self.failure is not None and settled_round <= self._seen_in
