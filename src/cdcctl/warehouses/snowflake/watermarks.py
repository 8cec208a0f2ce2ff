"""Works out how far the views may show their raw rows, so that together they are the source at one commit.

Each topic lands by itself. The keeper follows the commit records as far as every live table has landed, and says so
in a watermark, which goes through the sink like any row. That takes no warehouse, and one row moves all the views.
"""

import json
import logging
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping

from confluent_kafka import Message

from cdcctl.clients.kafka import Record
from cdcctl.topics.commits import CommitReader, CommitRecord, Limit, record_of
from cdcctl.topics.reader import offset_of
from cdcctl.warehouses.snowflake.generations import Generation
from cdcctl.warehouses.snowflake.landings import Landing, Standing, Watermark
from cdcctl.warehouses.snowflake.owner import Owner
from cdcctl.warehouses.snowflake.shared_views import TIMES, WATERMARK
from cdcctl.warehouses.sources import TableSource

log = logging.getLogger(__name__)
# After this long without a new row, a table holds up the others no more.
STALL_SECONDS = 30
_IDLE_SECONDS = 60
# A sink that restarts tells of no commit until it has another record.
_REPEAT_SECONDS = 15
_MOST_PENDING = 20
_MOST_TIMES = 50_000


class Watermarks:
    def __init__(self, owner: Owner, send: Callable[[list[Record]], list[int]]) -> None:
        self._owner = owner
        self._state = owner.state
        self._send = send
        self._commits = CommitReader(self._state.commits)
        self.waiting: deque[tuple[int, CommitRecord]] = deque()
        # By topic: the serial at which it has been short of a commit, and since when.
        self._short: dict[str, tuple[int, float]] = {}
        self._sent_at = time.monotonic()

    def add(self, messages: Iterable[Message]) -> None:
        self.waiting.extend((offset_of(message), record_of(message)) for message in messages)

    def records_end_at(self, offset: int) -> None:
        if not self.waiting:
            self._commits.ends_at(offset)

    def _limit(self, topic: str) -> Limit:
        return self._commits.limits.get(topic, Limit())

    def advance(self) -> None:
        """Takes the commit records whose rows have landed."""
        commits = self._commits
        while self.waiting and commits.is_catching_up:
            commits.take(*self.waiting.popleft())
        if any(self._is_awaited(topic, limit) for topic, limit in commits.limits.items()):
            return
        while self.waiting and (len(commits.times) < _MOST_TIMES or self._is_amid):
            moved = (self.waiting[0][1].tables or {}).items()
            if any([self._is_awaited(topic, self._limit(topic).after(now)) for topic, now in moved]):  # noqa: C419
                break
            commits.take(*self.waiting.popleft())

    @property
    def _is_amid(self) -> bool:
        return self._commits.micros <= self._state.commits.micros

    def _is_awaited(self, topic: str, limit: Limit) -> bool:
        """A table whose copy is still landing holds up no other, nor does one that gets no rows."""
        generation = self._state.topics[topic].written if topic in self._state.topics else None
        if generation is None or generation.ended_at is None or generation.number != limit.goal[0]:
            return False
        if generation.landed >= limit.goal[1]:
            return False
        if self._short.get(topic, (None,))[0] != generation.landed:
            self._short[topic] = generation.landed, time.monotonic()
        return time.monotonic() - self._short[topic][1] < STALL_SECONDS

    def _goal(self, landing: Landing, generation: Generation) -> int | None:
        """How far it is to be shown, if it has landed that far."""
        if landing.output:
            return generation.landed
        number, serial = self._limit(landing.topic).goal
        is_halted = landing.delivery.halt and landing.delivery.generation == number
        return serial if generation.number == number and serial <= generation.landed and not is_halted else None

    def swap_serial(self, landing: Landing) -> int | None:
        """Where its new copy can be shown from, if it can.

        A view is not replaced together with the watermark, so `_cdc.tables` must first say that it is not live.
        """
        state, copying = self._state, landing.copying
        if copying is None or copying.ended_at is None or self._commits.is_catching_up:
            return None
        if (landing.output and not landing.output.is_shown_at(copying.landed)) or any(
            watermark.is_live(landing.topic) for watermark in (state.published, *state.pending)
        ):
            return None
        return self._goal(landing, copying)

    def _standing(self, landing: Landing, source: TableSource | None) -> Standing:
        limit, shown, delivery = self._limit(landing.topic), landing.shown, landing.delivery
        is_at_goal = shown is not None and shown.raw and (shown.number, shown.visible) == limit.goal
        state: str = limit.state
        if source is None:  # A purge has taken its topic.
            former = self._state.published.tables.get(landing.topic)
            state = former.state if former and former.state in ("dropped", "removed") else "stopped"
        elif source.status != "followed":
            state = source.status
        elif delivery.halt or (delivery.fault and delivery.generation >= limit.generation and not is_at_goal):
            state = "stopped"
        elif state != "stopped" and (shown is None or not shown.raw or shown.number < limit.generation):
            state = "copying"
        elif state == "live" and not is_at_goal:
            state = "behind"
        return Standing(view=landing.view, state=state, micros=None if state == "live" else landing.stood_at)

    def publish(self, sources: Mapping[str, TableSource], *, is_awaited: bool) -> None:
        """Sends a watermark if there is news. Time alone is news once a minute, or for someone who waits."""
        state, rested = self._state, time.monotonic() - self._sent_at
        if not self._commits.is_catching_up and len(state.pending) < _MOST_PENDING:
            last, now = (state.pending or [state.published])[-1], self._watermark(sources)
            is_due = rested > _IDLE_SECONDS or len(self._commits.times) >= _MOST_TIMES
            is_later = now.micros > last.micros and (is_due or (is_awaited and not state.pending))
            if is_later or (now.serials, now.tables) != (last.serials, last.tables):
                self._prepare(now, sources)
        if state.pending and (state.pending[-1].offset is None or rested > _REPEAT_SECONDS):
            # Saved first: the next keeper must know of every watermark that may land.
            self._owner.save()
            (offset,) = self._send([record_for(state.pending[-1])])
            if state.pending[-1].offset is None:
                state.pending[-1] = state.pending[-1].but(offset=offset)
            self._sent_at = time.monotonic()

    def _watermark(self, sources: Mapping[str, TableSource]) -> Watermark:
        serials = {}
        for landing in self._state.topics.values():
            if (shown := landing.shown) and shown.raw:
                serials[shown.id] = shown.visible = max(shown.visible, self._goal(landing, shown) or 0)
        landings = (landing for landing in self._state.topics.values() if not landing.output)
        tables = {landing.topic: self._standing(landing, sources.get(landing.topic)) for landing in landings}
        return Watermark(micros=self._commits.micros, serials=serials, tables=tables)

    def _prepare(self, watermark: Watermark, sources: Mapping[str, TableSource]) -> None:
        state = self._state
        is_followed = any(landing.history and landing.history.following for landing in state.topics.values())
        if is_followed or any(source.history for source in sources.values()):
            times = {
                lsn: at for lsn, at in self._commits.times.items() if state.commits.micros < at <= watermark.micros
            }
            self._send([times_record(times)] if times else [])
        for topic in filter(watermark.is_live, watermark.tables):
            state.topics[topic].stood_at = watermark.micros
        state.commits = self._commits.position(keep_times=False)
        state.pending.append(watermark)

    def note_landed(self, position: int) -> None:
        """The watermarks' raw table has all before this offset."""
        pending = self._state.pending
        landed = [at for at, each in enumerate(pending) if each.offset is not None and each.offset < position]
        if landed:
            self._state.published, self._state.pending = pending[landed[-1]], pending[landed[-1] + 1 :]


def record_for(watermark: Watermark) -> Record:
    tables = [standing.model_dump(exclude_none=True) for standing in watermark.tables.values()]
    content = {"micros": watermark.micros, "serials": watermark.serials, "tables": tables}
    return Record(WATERMARK.encode(), json.dumps(content, separators=(",", ":")).encode())


def times_record(times: Mapping[int, int]) -> Record:
    content = [{"lsn": lsn, "micros": micros} for lsn, micros in times.items()]
    return Record(TIMES.encode(), json.dumps(content, separators=(",", ":")).encode())
