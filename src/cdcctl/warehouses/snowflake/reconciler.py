"""The keeper's turn in Snowflake. A usual one wakes no warehouse."""

import time
from collections.abc import Callable, Mapping, Sequence

from confluent_kafka import Consumer, Message

from cdcctl.clients.kafka import Record, fault_of, is_end
from cdcctl.errors import CdcctlError
from cdcctl.folder.home import Home
from cdcctl.folder.report import Problem
from cdcctl.runtimes.base import Runtime
from cdcctl.topics import dead_letters
from cdcctl.topics.commits import CommitPosition
from cdcctl.topics.reader import offset_of
from cdcctl.warehouses.snowflake import audits, purges, shared_views, views
from cdcctl.warehouses.snowflake.access import Access
from cdcctl.warehouses.snowflake.account import column_name
from cdcctl.warehouses.snowflake.changes import OFFSET
from cdcctl.warehouses.snowflake.follower import LandingFollower
from cdcctl.warehouses.snowflake.landings import Landing
from cdcctl.warehouses.snowflake.merge_schedule import MergeSchedule
from cdcctl.warehouses.snowflake.owner import RETRY_SECONDS, Owner
from cdcctl.warehouses.snowflake.placement import Placement
from cdcctl.warehouses.snowflake.sink import SINKS, SinkFailed, SinkRegistration
from cdcctl.warehouses.snowflake.sink_offsets import SinkOffsets, Stretch
from cdcctl.warehouses.snowflake.watermarks import Watermarks
from cdcctl.warehouses.sources import TableSource, table_sources

_MOST_COMMIT_RECORDS = 20_000
# One commit record lists all tables about every minute.
_COMMITS_LOOK_BACK_SECONDS = 180


class SnowflakeReconciler:
    def __init__(self, home: Home, runtime: Runtime, access: Access, is_awaited: Callable[[], bool]) -> None:
        self._home = home
        self._kafka = runtime.kafka
        self._access = access
        self._is_awaited = is_awaited
        self._owner = Owner.of_pipeline(access)
        self._state = self._owner.state
        self._placement = Placement(home, runtime, self._owner)
        self._sinks = {sink.alias: SinkRegistration(runtime, access, sink) for sink in SINKS}
        self._sink_offsets = SinkOffsets(home, runtime)
        self._follower = LandingFollower(self._owner, self._set_aside)
        self._merges = MergeSchedule(self._owner, lambda: self._try("audit", self._audit_new_rows))
        self._commits: tuple[Consumer, Watermarks] | None = None
        # By raw table of a job's result: an offset at which one of its checkpoints ended.
        self._checkpoint_ends: dict[str, int] = {}
        # By step: when it is tried again, and why it failed.
        self._failures: dict[str, tuple[float, Problem]] = {}
        self._look_at: float | None = 0

    def run(self) -> list[Problem]:
        sources = table_sources(self._home)
        try:
            if self._look_at is not None and time.monotonic() >= self._look_at:
                self._look_for_dropped()
            self._merges.finish(wait=False)
            self._try("purge", lambda: self._purge(sources))
            self._placement.place()
            shared_views.show(self._owner)
            problems = self._register()
            self._follow()
            self._publish(sources)
            self._try("audit", self._audit)
            request = self._access.merge_request
            self._merges.run(sources, request.read_text() if request.exists() else "")
            self._try("clean-up", self._clean_up)
        finally:
            self._owner.save()
            self._owner.log_out()
        failures = [problem for _, problem in self._failures.values()]
        return problems + failures + self._follower.problems() + self._merges.problems()

    def _try(self, step: str, work: Callable[[], None]) -> None:
        """For what must not keep the views from advancing."""
        if time.monotonic() >= self._failures.get(step, (0,))[0]:
            try:
                work()
                self._failures.pop(step, None)
            except CdcctlError as error:
                problem = Problem(subject=f"Snowflake's {step}", message=error.message, fix=error.fix)
                self._failures[step] = time.monotonic() + RETRY_SECONDS, problem

    def _look_for_dropped(self) -> None:
        self._placement.find_dropped()
        if self._look_at:  # A sink has failed, perhaps for want of a grant.
            self._placement.made.clear()
        self._follower.checked.clear()
        self._look_at = None

    def _clean_up(self) -> None:
        self._placement.drop_results(but={topic for topic in self._state.topics if self._merges.holds(topic)})
        shared_views.show(self._owner)
        self._owner.drop_needless()

    def _purge(self, sources: Mapping[str, TableSource]) -> None:
        owner, state = self._owner, self._state
        if self._merges.is_running:
            return
        for table_state in self._home.pipeline_state.read().to_purge_from_warehouse(state.purged):
            assert table_state.purge is not None
            for landing in list(state.topics.values()):
                if landing.topic == table_state.route.topic:
                    with self._access.log_in("owner", "purge") as session:
                        purges.purge(owner, session, landing, table_state.purge)
                elif landing.output and landing.output.name in table_state.purge.jobs:
                    views.drop(owner, landing)
            owner.drop_needless()
            state.purged.append(table_state.purge.id)
        for landing in [landing for landing in state.topics.values() if landing.topic in sources]:
            hidden = set(map(column_name, sources[landing.topic].hidden))
            columns = landing.history.columns if landing.history else []
            if gone := [column for column in columns if column.dropped_at is not None and column.name in hidden]:
                with self._access.log_in("owner", "purge") as session:
                    purges.drop_history_columns(owner, session, landing, gone)

    def _register(self) -> list[Problem]:
        problems = []
        for alias, registration in self._sinks.items():
            try:
                registration.run(self._state, self._sink_offsets.is_missing)
            except SinkFailed as error:
                problems.append(Problem(subject=alias, message=error.message, fix=error.fix))
                self._look_at = self._look_at or time.monotonic() + RETRY_SECONDS
        self._owner.save()
        return problems

    def _set_aside(self, landing: Landing, unreadable: Sequence[tuple[Message, str]]) -> None:
        dead_letters.set_aside(self._home, self._kafka, unreadable, {landing.topic: landing.delivery.topic_id})

    def _follow(self) -> None:
        state, follower = self._state, self._follower
        attached = {t: each for t, each in state.all_topics.items() if each.attached and not follower.is_resting(t)}
        # A job's topic may have been made anew since its landing was.
        topics = self._kafka.topics(attached)
        landings = {name: attached[name] for name, t in topics.items() if t.id == attached[name].delivery.topic_id}
        stretches = self._sink_offsets.read(state, landings) if landings else {}
        for landing in landings.values():
            if landing.topic not in stretches and self._sink_offsets.is_stalled(landing):
                query = f"SELECT COALESCE(MAX({OFFSET}) + 1, 0) FROM {self._owner.names.raw(landing.raw)}"
                self._sink_offsets.landed[landing.raw] = int(self._owner.session.value(query))
        if state.watermarks and (stretch := stretches.get(state.watermarks.topic)):
            position = max([stretch.following, *(offset_of(message) + 1 for message in stretch.messages)])
            state.watermarks.delivery = state.watermarks.delivery.but(position=position)
        for topic in list(state.topics):
            if topic in stretches or not (topic in follower.checked or follower.is_resting(topic)):
                stretch = stretches.get(topic, Stretch())
                follower.read(topic, stretch.messages, stretch.following)
        self._follow_checkpoints([state.topics[topic] for topic, each in landings.items() if each.output])

    def _follow_checkpoints(self, results: Sequence[Landing]) -> None:
        """A job's topic ends between two of its checkpoints, so its rows count as landed up to such an end."""
        ends = self._kafka.ends([landing.topic for landing in results], committed=True)
        for landing in results:
            if generation := landing.written:
                for end in (self._checkpoint_ends.pop(landing.raw, 0), ends[landing.topic]):
                    if end > landing.delivery.position:
                        self._checkpoint_ends[landing.raw] = end
                        break
                    generation.landed = max(generation.landed, end)

    def _watermarks(self) -> Watermarks | None:
        """With the commit records that have come since. None until their topic is there."""
        state, topic = self._state, self._home.topics.commits
        topic_id = self._home.pipeline_state.read().commits_topic_id
        if not topic_id:
            return None
        if self._commits is None or state.commits.topic_id != topic_id:
            if state.commits.topic_id != topic_id:
                start = self._kafka.offsets_at([topic], time.time() - _COMMITS_LOOK_BACK_SECONDS)[topic]
                micros = state.commits.micros
                state.commits = CommitPosition(topic_id=topic_id, micros=micros, restart=(start, micros))
            if self._commits:
                self._commits[0].close()
            self._commits = self._kafka.consumer({topic: state.commits.restart[0]}), Watermarks(self._owner, self._send)
        consumer, watermarks = self._commits
        room = _MOST_COMMIT_RECORDS - len(watermarks.waiting)
        messages = consumer.consume(room, 0) if room > 0 else []
        watermarks.add(message for message in messages if not message.error())
        watermarks.advance()
        if fault := next(filter(None, map(fault_of, messages)), None):
            raise self._kafka.failure(fault)
        if messages and is_end(messages[-1]):
            watermarks.records_end_at(offset_of(messages[-1]))
        return watermarks

    def _send(self, records: list[Record]) -> list[int]:
        return self._kafka.send(self._home.topics.watermarks, records)

    def _publish(self, sources: Mapping[str, TableSource]) -> None:
        state = self._state
        if (watermarks := self._watermarks()) is None or state.watermarks is None:
            return
        watermarks.note_landed(state.watermarks.delivery.position)
        for topic, landing in list(state.topics.items()):
            serial = watermarks.swap_serial(landing)
            if serial is not None and not self._merges.holds(topic) and not self._follower.is_resting(topic):
                self._follower.swap(topic, serial)
        watermarks.publish(sources, is_awaited=self._is_awaited())

    def _audit(self) -> None:
        request, state = self._access.audit_request, self._state
        if request.exists():
            request.unlink()
            audits.audit(self._owner, [landing for landing in state.topics.values() if landing.attached])
        elif self._is_awaited() or time.time() - state.audited_at > self._access.settings.snowflake_audit_hours * 3600:
            self._audit_new_rows()

    def _audit_new_rows(self) -> None:
        if landings := audits.unaudited(self._owner):
            # Before it can fail, so that a failing look does not keep the warehouse awake.
            self._state.audited_at = time.time()
            audits.audit(self._owner, landings)
