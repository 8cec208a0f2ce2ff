"""Brings the landings and their views past the records that have landed, and swaps new copies in."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from confluent_kafka import Message

from cdcctl.folder.report import Problem
from cdcctl.warehouses.snowflake import audits, landing_updates, views
from cdcctl.warehouses.snowflake.attachments import NotCarried
from cdcctl.warehouses.snowflake.landings import Landing
from cdcctl.warehouses.snowflake.owner import RETRY_SECONDS, Owner
from cdcctl.warehouses.snowflake.sessions import StatementFailed

log = logging.getLogger(__name__)
# As JSON, a change of this size may pass Snowflake's limit for a value, so it is looked for at once.
_RISKY_BYTES = 8 << 20
SetAside = Callable[[Landing, Sequence[tuple[Message, str]]], None]


class LandingFollower:
    def __init__(self, owner: Owner, set_aside: SetAside) -> None:
        self._owner = owner
        self._state = owner.state
        self._set_aside = set_aside
        self._refused: dict[str, tuple[float, Problem]] = {}
        # The topics whose views this keeper has tried to bring in step.
        self.checked: set[str] = set()

    def is_resting(self, topic: str) -> bool:
        """After a statement for it was refused."""
        return time.monotonic() < self._refused.get(topic, (0,))[0]

    @contextmanager
    def _holding_up_no_other(self, landing: Landing) -> Iterator[None]:
        try:
            yield
            self._refused.pop(landing.topic, None)
            self.checked.add(landing.topic)
        except (StatementFailed, NotCarried) as error:
            problem = Problem(subject=landing.view, message=f"{landing.view}: {error.message}", fix=error.fix)
            self._refused[landing.topic] = time.monotonic() + RETRY_SECONDS, problem
            self.checked.discard(landing.topic)

    def read(self, topic: str, messages: Sequence[Message], following: int) -> None:
        """Records count as landed only once the views can show them, so nothing is kept of a failed attempt."""
        former = self._state.topics[topic]
        with self._holding_up_no_other(former):
            landing = former.model_copy(deep=True)
            if unreadable := landing_updates.read(landing, messages):
                self._set_aside(landing, unreadable)
            landing.delivery = landing.delivery.but(position=max(landing.delivery.position, following))
            if any(len(message) > _RISKY_BYTES for message in messages):
                audits.audit(self._owner, [landing])
            self._adopt(landing, former, is_swap=False)

    def swap(self, topic: str, serial: int) -> None:
        former = self._state.topics[topic]
        past, shown = former.history, former.shown
        if past and past.following and shown and shown.visible > shown.merged:
            return  # A merge puts its last changes in the history first.
        with self._holding_up_no_other(former):
            landing = former.model_copy(deep=True)
            assert landing.copying is not None
            landing.copying.floor = landing.copying.visible = serial
            landing.shown, landing.copying = landing.copying, None
            if landing.history:
                landing.history.lose_track(landing.stood_at, following=False)
            self._adopt(landing, former, is_swap=True)

    def _adopt(self, landing: Landing, former: Landing, *, is_swap: bool) -> None:
        try:
            views.adopt(self._owner, landing)
        except NotCarried as error:
            if landing.output:
                raise
            log.warning("%s: %s", landing.view, error.message)
            landing.shown, landing.views, landing.history = former.shown, former.views, former.history
            if is_swap or landing.copying is None:
                landing.halt(error.message)
            self._state.topics[landing.topic] = landing

    def problems(self) -> list[Problem]:
        self._refused = {topic: each for topic, each in self._refused.items() if topic in self._state.topics}
        return [problem for _, problem in self._refused.values()] + [
            Problem(
                subject=landing.view,
                message=f"The result of the job {landing.output.name} is not whole: {landing.delivery.halt}.",
                fix="Change the job's query, or rebuild its result with `cdcctl verify --repair`.",
            )
            for landing in self._state.topics.values()
            if landing.output and landing.delivery.halt
        ]
