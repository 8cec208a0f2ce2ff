"""Decides when to merge and which tables, and runs each merge beside the keeper's turns."""

import logging
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from threading import Thread

from cdcctl.errors import CdcctlError
from cdcctl.folder.report import Problem
from cdcctl.warehouses.snowflake import positions
from cdcctl.warehouses.snowflake.attachments import NotCarried
from cdcctl.warehouses.snowflake.landings import Landing, MergeRecord
from cdcctl.warehouses.snowflake.merges import Merge
from cdcctl.warehouses.snowflake.owner import Owner
from cdcctl.warehouses.snowflake.sessions import StatementFailed
from cdcctl.warehouses.sources import TableSource

log = logging.getLogger(__name__)
# A merge that fails costs credits too.
_RETRY_SECONDS = 900


class MergeSchedule:
    def __init__(self, owner: Owner, before_merge: Callable[[], None] = lambda: None) -> None:
        self._owner = owner
        self._state = owner.state
        self._settings = owner.access.settings
        self._before_merge = before_merge
        self._running: tuple[Merge, Future[None], str] | None = None
        self._retry_at = 0.0

    @property
    def is_running(self) -> bool:
        return self._running is not None

    def holds(self, topic: str) -> bool:
        """Whether its tables are being written, and must stay."""
        return self._running is not None and topic in {*self._running[0].tables, *self._running[0].expiring}

    def run(self, sources: Mapping[str, TableSource], request: str = "") -> None:
        """`request` is that of a `snowflake compact`."""
        self.finish(wait=False)
        state, hours = self._state, self._settings.snowflake_compact_hours
        if self._running or state.published.offset is None:
            return
        is_asked = request not in ("", state.last_merge.request)
        is_due = is_asked or bool(hours and time.time() - state.merged_at > hours * 3600)
        landings = [each for each in state.topics.values() if each.shown and each.shown.raw and each.views.applied]
        urgent = [each.topic for each in landings if self._history_needs_merge(each, sources.get(each.topic))]
        if is_due:
            topics = [each.topic for each in landings if each.topic in urgent or self._has_unmerged(each)]
            expiring = self._expiring(is_awake=bool(topics))
            if topics or expiring or is_asked:
                state.merged_at = time.time()
                self._start(topics, expiring, sources, request)
        elif urgent and time.monotonic() >= self._retry_at:
            self._start(urgent, [], sources, "")

    def _has_unmerged(self, landing: Landing) -> bool:
        shown = landing.shown
        if shown is None:
            return False
        return self._state.published.serial(shown) > shown.merged or any(t.types != shown.types for t in shown.tables)

    def _catches_up(self, landing: Landing, source: TableSource | None) -> bool:
        published, shown = self._state.published, landing.shown
        is_live = published.is_live(landing.topic) and shown is not None and shown.id in published.serials
        is_whole = shown is not None and is_live and published.serial(shown) >= shown.copied_at
        return is_whole and positions.lacks_history(landing, source)

    def _history_needs_merge(self, landing: Landing, source: TableSource | None) -> bool:
        """To begin or be mended, to end, or to get the last changes before a new copy takes their place."""
        if not (landing.history and landing.history.following):
            return self._catches_up(landing, source)
        is_swap_due = landing.copying is not None and landing.copying.ended_at is not None
        is_left = not self._state.published.is_live(landing.topic)
        return (
            self._catches_up(landing, source)
            or (source is not None and not source.history)
            or (is_swap_due and is_left and self._has_unmerged(landing))
        )

    @property
    def _expire_before(self) -> int:
        days = self._settings.history_days
        return self._state.published.micros - int(days * 86400e6) if days else 0

    def _expiring(self, *, is_awake: bool) -> list[str]:
        """An idle pipeline wakes the warehouse for this once, when the last version that has ended is old enough."""
        before = self._expire_before
        return [
            topic
            for topic, landing in self._state.topics.items()
            if (past := landing.history) and past.logs and before
            if is_awake or past.expired_before < past.added_at <= before
        ]

    def _start(self, topics: list[str], expiring: list[str], sources: Mapping[str, TableSource], request: str) -> None:
        owner, state = self._owner, self._state
        assert state.watermarks is not None
        self._retry_at = time.monotonic() + _RETRY_SECONDS
        if topics:
            self._before_merge()
        merge = Merge(state.published, state.watermarks.raw, expire_before=self._expire_before)
        for topic in topics:
            landing, source = state.topics[topic], sources.get(topic)
            ends_history = source is not None and not source.history and topic in state.published.tables
            try:
                merge.add(owner, topic, catches_up=self._catches_up(landing, source), ends_history=ends_history)
            except (StatementFailed, NotCarried) as error:
                merge.failures[topic] = error.message
        for topic, landing in state.topics.items():
            if landing.history and topic in expiring:
                merge.expiring[topic] = landing.history.model_copy(deep=True)
            if landing.history and (landing.history.following or topic in merge.tables):
                standing = state.published.tables.get(topic)
                if (standing and standing.state == "behind") or self._has_unmerged(landing):
                    merge.need_times.add(topic)
        outcome: Future[None] = Future()
        # A daemon, so that the keeper stops at once. Snowflake rolls back a transaction that blocks another for 5 min.
        Thread(target=self._work, args=(merge, outcome), daemon=True).start()
        self._running = merge, outcome, request

    def _work(self, merge: Merge, outcome: Future[None]) -> None:
        try:
            if merge.tables or merge.expiring:
                with self._owner.access.log_in("owner", "merge") as session:
                    merge.run(session, self._owner.names)
            outcome.set_result(None)
        except Exception as error:
            outcome.set_exception(error)

    def finish(self, *, wait: bool) -> None:
        if self._running is None or not (wait or self._running[1].done()):
            return
        (merge, outcome, request), self._running = self._running, None
        state, done = self._state, {*merge.tables, *merge.expiring} & self._state.topics.keys()
        try:
            outcome.result()
        except CdcctlError as error:
            merge.failures, done = merge.failures | dict.fromkeys(done, error.message), set()
        for topic in sorted(done):
            try:
                merge.finish(self._owner, topic)
            except CdcctlError as error:
                merge.failures[topic] = error.message
        if done and not merge.keeps_times and merge.watermarks == (state.watermarks and state.watermarks.raw):
            state.former_watermarks = []
        views = {topic: landing.view for topic, landing in state.topics.items()}
        state.last_merge = MergeRecord(
            request=request or state.last_merge.request,
            deleted={views[topic]: merge.tables[topic].deleted for topic in sorted(done & merge.tables.keys())},
            failures={views[topic]: why for topic, why in merge.failures.items() if topic in views},
        )
        if not merge.failures:
            self._retry_at = 0
        log.info("Merged %s raw rows", sum(state.last_merge.deleted.values()))

    def problems(self) -> list[Problem]:
        fix = "The next merge tries again, and `cdcctl snowflake compact` does so at once."
        return [
            Problem(subject=view, message=f"{view} could not be merged. {why}", fix=fix)
            for view, why in self._state.last_merge.failures.items()
        ]
