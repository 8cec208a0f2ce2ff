"""Applies records so that each commit of the warehouse leaves its live tables at one commit of the source."""

import logging
import time
from collections.abc import Callable, Collection, Mapping

import polars as pl

from cdcctl.tables.schema import TableSchema
from cdcctl.topics.commits import CommitReader, CommitRecord, Limit, State, record_of
from cdcctl.topics.reader import offset_of
from cdcctl.warehouses.loading.backlog import Backlog
from cdcctl.warehouses.loading.batch_writer import BatchWriter
from cdcctl.warehouses.sources import TableSource

log = logging.getLogger(__name__)
_STALL_SECONDS = 2


class Transactions:
    def __init__(
        self,
        writer: BatchWriter,
        backlog: Backlog,
        commits_topic: str,
        tables: Mapping[str, TableSource],
        find_lacking: Callable[[Collection[str]], Collection[str]],
    ) -> None:
        """`find_lacking` says of which topics no more is to be had."""
        self._writer = writer
        self._backlog = backlog
        self._topic = commits_topic
        self._tables = tables
        self._find_lacking = find_lacking
        self._commits = CommitReader(writer.standings.saved_position)
        self._next: CommitRecord | None = None
        # The tables that may have moved since the last commit, and those of them that are short of their goals.
        self._moved = set(tables)
        self._awaited: set[str] = set()
        # Whether a commit record has been taken since, and whether later ones may join it.
        self._has_record = False
        self._may_extend = True
        # Tables that lack records. They hold up no other, and are not live until they reach their goals.
        self._lacking = {
            topic
            for topic in tables
            if writer.standings.state(topic) in ("behind", "stopped") and writer.reached(topic).generation
        }
        self._held_histories: set[str] = set()
        # By table: a record that lies beyond this limit.
        self._stopped_at: dict[str, tuple[int, Limit]] = {}
        self._progressed_at = time.monotonic()

    def step(self) -> bool:
        """Returns whether it got anywhere, so that another step may too."""
        has_taken = self._take_records()
        if self._commits.is_catching_up:
            return has_taken
        self._backlog.expect([topic for topic in self._moved if not self._is_complete(topic)])
        has_applied = self._apply()
        self._awaited = {topic for topic in self._moved if self._is_awaited(topic)}
        if has_taken or has_applied:
            self._progressed_at = time.monotonic()
        elif self._awaited and time.monotonic() - self._progressed_at > _STALL_SECONDS:
            self._progressed_at = time.monotonic()
            for topic in self._find_lacking(self._awaited):
                log.warning("%s lacks records, so the other tables go on without it", topic)
                self._lacking.add(topic)
        if not self._awaited and (self._moved or self._has_record or self._writer.is_amid):
            self._commit()
        return has_taken or has_applied

    def _limit(self, topic: str) -> Limit:
        return self._commits.limits.get(topic, Limit())

    def _take_records(self) -> bool:
        """As many as the backlog has the rows for, so that a batch is large while there is much to do; else one."""
        messages, taken = self._backlog.records.get(self._topic, []), 0
        available: dict[str, int] = {}
        for message in messages:
            record = self._next = self._next or record_of(message)
            if not self._commits.is_catching_up:
                is_routine = all(map(self._may_join_later, self._commits.changed_states(record)))
                if self._has_record and not (self._may_extend and is_routine and self._is_in_hand(record, available)):
                    break
                self._has_record |= record.tables is not None
                self._may_extend = is_routine
            self._commits.take(offset_of(message), record)
            self._moved |= self._tables.keys() & (record.tables or {}).keys()
            self._next, taken = None, taken + 1
        if taken:
            self._backlog.remove(self._topic, taken)
        return bool(taken)

    def _may_join_later(self, topic: str) -> bool:
        """A table that has yet to be live loses nothing if it is first shown at a later commit. A history would."""
        return self._limit(topic).goal == Limit().goal and topic in self._tables and not self._tables[topic].history

    def _is_in_hand(self, record: CommitRecord, available: dict[str, int]) -> bool:
        for topic, standing in (record.tables or {}).items():
            if standing.serial is not None and topic in self._tables and self._follows_commits(topic):
                if topic not in available:
                    available[topic] = self._writer.reached(topic).serial + self._backlog.changes(topic)
                if standing.serial > available[topic]:
                    return False
        return True

    def _apply(self) -> bool:
        has_applied = False
        for topic in [topic for topic in self._backlog.records if topic != self._topic]:
            messages, limit = self._backlog.ready(topic), self._limit(topic)
            if not messages or self._stopped_at.get(topic) == (offset_of(messages[0]), limit):
                continue
            if taken := self._writer.apply(topic, messages, limit, self._commits.times):
                self._backlog.remove(topic, taken)
                self._moved |= self._tables.keys() & {topic}
                has_applied = True
            elif topic in self._tables:
                self._stopped_at[topic] = offset_of(messages[0]), limit
        return has_applied

    def copy_under_way(self, topic: str) -> TableSchema | None:
        """The schema of its copy, if that can be written without regard to commits."""
        is_free = topic in self._tables and not self._commits.is_catching_up and topic not in self._writer.holds
        return self._writer.copy_under_way(topic) if is_free else None

    def apply_rows(self, topic: str, changes: pl.DataFrame, last_offset: int) -> bool:
        """Of such a copy. False if they are not simply its next ones."""
        if is_applied := self._writer.apply_rows(topic, changes, last_offset, self._limit(topic)):
            self._moved.add(topic)
        return is_applied

    def _follows_commits(self, topic: str) -> bool:
        """A table whose copy is still being loaded holds up no other."""
        reached = self._writer.reached(topic)
        is_shown = reached.generation == self._limit(topic).goal[0] and not reached.staged
        return is_shown and reached.fault is None and topic not in self._lacking and topic not in self._writer.holds

    def _is_awaited(self, topic: str) -> bool:
        return self._follows_commits(topic) and self._writer.reached(topic).serial < self._limit(topic).goal[1]

    def _is_complete(self, topic: str) -> bool:
        """Whether a commit record will tell of its topic's next record."""
        reached, limit = self._writer.reached(topic), self._limit(topic)
        return limit.state == "live" and (reached.generation, reached.serial) >= limit.goal

    def _state(self, topic: str) -> State:
        reached, limit = self._writer.reached(topic), self._limit(topic)
        if topic in self._writer.holds:
            return self._writer.holds.state(topic)
        if (reached.generation, reached.serial) >= limit.goal:
            self._lacking.discard(topic)
        if limit.state == "stopped" or (reached.fault and reached.generation >= limit.generation):
            return "stopped"
        if reached.staged or reached.generation < limit.generation:
            return "copying"
        return "behind" if topic in self._lacking else limit.state

    def _commit(self) -> None:
        states = {topic: self._state(topic) for topic in self._moved if topic in self._commits.limits}
        for topic, state in states.items():
            is_held = (
                self._tables[topic].history
                and state in ("behind", "copying")
                and not self._writer.reached(topic).staged
            )
            (self._held_histories.add if is_held else self._held_histories.discard)(topic)
        self._backlog.expect_no_more(filter(self._is_complete, self._moved))
        self._writer.commit(self._commits.position(keep_times=bool(self._held_histories)), states)
        self._moved, self._has_record, self._may_extend = set(), False, True

    def records_end_at(self, offset: int) -> None:
        self._commits.ends_at(offset)
