"""Tables that cannot be written just now. Their records wait in Kafka, while the other tables go on."""

import logging
import time
from dataclasses import dataclass

from cdcctl.topics.commits import State
from cdcctl.topics.delivery import Delivery
from cdcctl.warehouses.loading.faults import Blocked

log = logging.getLogger(__name__)
# Each try holds up the other tables for a moment.
_FIRST_SECONDS, _LONGEST_SECONDS = 1, 10


@dataclass
class _Hold:
    cause: Exception
    # Where the table stood.
    delivery: Delivery | None
    seconds: float
    until: float


class Holds:
    def __init__(self) -> None:
        # Replaced whole, so other threads may read it.
        self._held: dict[str, _Hold] = {}
        self._released: dict[str, _Hold] = {}

    def __contains__(self, topic: str) -> bool:
        return topic in self._held

    def add(self, topic: str, cause: Exception, delivery: Delivery | None) -> None:
        now, last = time.monotonic(), self._released.get(topic)
        is_again = last is not None and now - last.until < _LONGEST_SECONDS
        seconds = min(2 * last.seconds, _LONGEST_SECONDS) if last and is_again else _FIRST_SECONDS
        if not is_again:
            log.warning("%s waits: %s", topic, cause)
        self._held = self._held | {topic: _Hold(cause, delivery, seconds, now + seconds)}

    def release(self) -> bool:
        """Those that may be tried again. Returns whether there are any."""
        now, over = time.monotonic(), {}
        for topic, hold in self._held.items():
            if hold.until < now:
                hold.until = now + _FIRST_SECONDS
                if not isinstance(hold.cause, Blocked) or hold.cause.is_over():
                    over[topic] = hold
        self._released = self._released | over
        self._held = {topic: hold for topic, hold in self._held.items() if topic not in over}
        return bool(over)

    def drop(self, topic: str) -> None:
        self._held = {other: hold for other, hold in self._held.items() if other != topic}

    def state(self, topic: str) -> State:
        return "stopped" if isinstance(self._held[topic].cause, Blocked) else "behind"

    def noted(self, deliveries: dict[str, Delivery]) -> dict[str, Delivery]:
        """A table that is being tried again counts as held until it has moved."""
        unmoved = {topic: hold for topic, hold in self._released.items() if hold.delivery == deliveries.get(topic)}
        return deliveries | {
            topic: deliveries[topic].but(
                **{"blocked" if isinstance(hold.cause, Blocked) else "waits_for": str(hold.cause)}
            )
            for topic, hold in (unmoved | self._held).items()
            if topic in deliveries
        }
