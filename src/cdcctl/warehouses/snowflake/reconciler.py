"""The keeper's work in Snowflake: a raw table, a sink and a view for each topic. A usual turn wakes no warehouse."""

import logging
import time
from collections.abc import Iterable

from cdcctl.errors import CdcctlError
from cdcctl.folder import mailbox
from cdcctl.folder.home import Home
from cdcctl.folder.jobs import Output
from cdcctl.folder.report import Problem
from cdcctl.runtimes.base import Runtime
from cdcctl.tables.purge import Purge
from cdcctl.tables.state import TableState
from cdcctl.topics import dead_letters
from cdcctl.topics.delivery import Delivery
from cdcctl.topics.traffic import Traffic
from cdcctl.value import digest
from cdcctl.warehouses.snowflake import landing_updates, objects, views
from cdcctl.warehouses.snowflake.access import Access
from cdcctl.warehouses.snowflake.account import column_name, raw_name, view_name
from cdcctl.warehouses.snowflake.landings import Landing, Landings
from cdcctl.warehouses.snowflake.sessions import KEEPER_SECONDS, Session, StatementFailed
from cdcctl.warehouses.snowflake.sink import SINKS, SinkFailed, SinkRegistration
from cdcctl.warehouses.snowflake.sink_offsets import SinkOffsets, Stretch

log = logging.getLogger(__name__)
_RETRY_SECONDS = 15
# As JSON, a change of this size may pass Snowflake's limit for a value, so it is looked for at once.
_RISKY_BYTES = 8 << 20


class SnowflakeReconciler:
    def __init__(self, home: Home, runtime: Runtime, access: Access) -> None:
        self._home = home
        self._runtime = runtime
        self._access = access
        self._names = self._access.objects
        self._state = self._access.landings.load()
        if self._state.destination != self._access.destination:
            self._state = Landings(
                destination=self._access.destination, raws_made=self._state.raws_made, audited_at=time.time()
            )
        self._sinks = {sink.alias: SinkRegistration(runtime, access, sink) for sink in SINKS}
        self._sink_offsets = SinkOffsets(home, runtime)
        self._session: Session | None = None
        self._login_failure: tuple[float, CdcctlError] | None = None
        self._refused: dict[str, tuple[float, Problem]] = {}
        self._made = {landing.raw for landing in self._state.topics.values() if landing.attached}
        self._current: dict[str, object] = {}
        self._look_at: float | None = 0

    def run(self) -> list[Problem]:
        try:
            if self._look_at is not None and time.monotonic() >= self._look_at:
                self._find_dropped()
            self._purge()
            self._place()
            problems = self._register()
            self._follow()
            self._audit()
        finally:
            self._save()
            if self._session:
                self._session.close()
                self._session = None
        return problems + [problem for _, problem in self._refused.values()] + self._rejected_results()

    def _save(self) -> None:
        self._access.landings.save(self._state)

    def _owner(self) -> Session:
        """Logs in when a turn first needs to, and does not hammer an account that refuses."""
        if self._login_failure and time.monotonic() < self._login_failure[0]:
            raise self._login_failure[1].with_traceback(None)
        try:
            self._session = self._session or self._access.log_in("owner", seconds=KEEPER_SECONDS)
        except CdcctlError as error:
            self._login_failure = time.monotonic() + _RETRY_SECONDS, error
            raise
        return self._session

    def _execute(self, statements: Iterable[str]) -> None:
        for statement in statements:
            self._owner().run(statement)

    def _find_dropped(self) -> None:
        """Finds what was dropped by hand or by a teardown."""
        if self._state.topics:
            raws, views = (
                objects.names_in(self._owner(), self._names, schema)
                for schema in (self._names.raw_schema, self._names.schema)
            )
            for landing in list(self._state.topics.values()):
                if landing.attached and landing.raw not in raws:
                    log.warning("The raw table %s is gone", landing.raw)
                    landing.delivery, landing.shown, landing.attached = Delivery(), None, False
                elif landing.view not in views:
                    landing.applied = ""
        if self._look_at:  # A sink has failed, perhaps for want of a grant.
            self._made.clear()
        self._current.clear()
        self._look_at = None

    def _purge(self) -> None:
        state = self._state
        table_states = self._home.pipeline_state.read().to_purge_from_warehouse(state.purged)
        for table_state in table_states:
            assert table_state.purge is not None
            for landing in list(state.topics.values()):
                if landing.topic == table_state.route.topic:
                    self._purge_table(landing, table_state.purge)
                elif landing.output and landing.output.name in table_state.purge.jobs:
                    self._drop(landing)
            state.purged.append(table_state.purge.id)

    def _purge_table(self, landing: Landing, purge: Purge) -> None:
        shown = [column.name for column in views.columns(landing)] or landing.kept or []
        if not (kept := [name for name in shown if name in map(column_name, purge.kept)]):
            return self._drop(landing)
        table = raw_name(landing.view, f"{self._home.config.read().id}_{purge.id}")
        with self._access.owner() as patient:
            objects.require_unprotected(patient, landing, self._names)
            for statement in objects.keep_only(landing, kept, table, self._names):
                patient.run(statement)
        self._state.topics[landing.topic] = Landing(
            topic=landing.topic, view=landing.view, raw=table, delivery=Delivery(), traffic=landing.traffic, kept=kept
        )
        return None

    def _drop(self, landing: Landing) -> None:
        self._execute(objects.drop(landing, self._names))
        del self._state.topics[landing.topic]
        self._refused.pop(landing.topic, None)

    def _place(self) -> None:
        home, landings = self._home, self._state.topics
        for table_state in home.pipeline_state.read().followed:
            former = landings.get(table_state.route.topic)
            if table_state.topic_id and (former is None or former.delivery.topic_id != table_state.topic_id):
                self._place_table(table_state, former)
        jobs = home.job_states.read().jobs
        for output in (job.run.output for job in jobs.values() if job.run and job.run.output):
            former = landings.get(output.topic)
            if former is None or former.delivery.topic_id != output.topic_id:
                self._land(
                    output.topic, Delivery(topic_id=output.topic_id, staged=output.staged), None, output.name, output
                )
            elif former.output != output:
                former.output = output
                self._current.pop(output.topic, None)
        for landing in list(landings.values()):
            if landing.output and landing.output.name not in jobs:
                self._drop(landing)
            elif landing.raw not in self._made and not landing.lost:
                self._save()  # First, so that no table is made that the next keeper would not know of.
                self._execute(objects.make_raw(landing, self._names))
                self._made.add(landing.raw)

    def _place_table(self, table_state: TableState, former: Landing | None) -> None:
        route, start = table_state.route, 0
        # After a purge, the topic is new, and starts with a copy.
        if (
            table_state.life.whole_generation
            and (former is None or former.lost)
            and not table_state.awaits_copy_after_purge
        ):
            # Its topic's history may be trimmed, or hold columns that have been excluded since.
            start = self._runtime.kafka.ends([route.topic])[route.topic]
            mailbox.send(self._home, mailbox.Request(type="recopy", tables=[route.id]))
        self._land(
            route.topic, Delivery(topic_id=table_state.topic_id or "", position=start), route.schema_name, route.name
        )

    def _land(self, topic: str, start: Delivery, schema: str | None, name: str, output: Output | None = None) -> None:
        """Always in a new raw table: Snowflake remembers a table's offsets, and would skip a new topic's records."""
        state, former = self._state, self._state.topics.get(topic)
        view = former.view if former else view_name(schema, name, [other.view for other in state.topics.values()])
        state.raws_made += 1
        state.topics[topic] = Landing(
            topic=topic,
            view=view,
            raw=raw_name(view, f"{self._home.config.read().id}_{state.raws_made}"),
            delivery=start,
            traffic=former.traffic if former else Traffic(),
            output=output,
            shown=former.shown if former else None,
            kept=former.kept if former else None,
            former_raws=[*former.former_raws, former.raw] if former else [],
        )

    def _register(self) -> list[Problem]:
        problems = []
        for alias, registration in self._sinks.items():
            try:
                registration.run(self._state, self._sink_offsets.is_missing)
            except SinkFailed as error:
                problems.append(Problem(subject=alias, message=error.message, fix=error.fix))
                self._look_at = self._look_at or time.monotonic() + _RETRY_SECONDS
        self._save()
        return problems

    def _follow(self) -> None:
        now = time.monotonic()
        attached = {
            topic: landing
            for topic, landing in self._state.topics.items()
            if landing.attached and now >= self._refused.get(topic, (0,))[0]
        }
        # A job's topic may have been made anew since its landing was.
        topics = self._runtime.kafka.topics(attached)
        landings = {name: attached[name] for name, t in topics.items() if t.id == attached[name].delivery.topic_id}
        stretches = self._sink_offsets.read(self._state, landings) if landings else {}
        for topic, landing in landings.items():
            try:
                if topic in stretches or self._current.get(topic) != landing.raw:
                    self._state.topics[topic] = self._advanced(landing, stretches.get(topic, Stretch()))
                    self._current[topic] = landing.raw
                elif self._sink_offsets.is_stalled(landing):
                    self._sink_offsets.landed[landing.raw] = objects.landed_before(self._owner(), landing, self._names)
                self._refused.pop(topic, None)
            except (StatementFailed, objects.Protected) as error:
                problem = Problem(subject=landing.view, message=f"{landing.view}: {error.message}", fix=error.fix)
                self._refused[topic] = now + _RETRY_SECONDS, problem

    def _advanced(self, before: Landing, stretch: Stretch) -> Landing:
        """Records count as delivered only once the view shows them, so nothing is kept of a failed attempt."""
        landing = before.model_copy(deep=True)
        if unreadable := landing_updates.read(landing, stretch.messages):
            dead_letters.set_aside(
                self._home, self._runtime.kafka, unreadable, {landing.topic: landing.delivery.topic_id}
            )
        landing.delivery = landing.delivery.but(position=max(landing.delivery.position, stretch.following))
        statements = objects.make_view(landing, self._names, self._access.settings.snowflake_dynamic_minutes)
        if statements and landing.applied != digest(statements):
            objects.require_unprotected(self._owner(), landing, self._names)
            self._execute(statements)
            landing.applied = digest(statements)
        if landing.output:
            landing.delivery = landing.delivery.but(staged=landing.output.staged)
        if landing.shows_raw and landing.former_raws:
            self._execute(objects.drop_raws(landing.former_raws, self._names))
            landing.former_raws = []
        if any(len(message) > _RISKY_BYTES for message in stretch.messages):
            self._look_for_rejected(landing)
        return landing

    def _audit(self) -> None:
        asked, state = self._access.audit_request.exists(), self._state
        if asked or time.time() - state.audited_at > self._access.settings.snowflake_audit_hours * 3600:
            # Before it can fail, so that a failing look does not keep the warehouse awake.
            self._access.audit_request.unlink(missing_ok=True)
            state.audited_at = time.time()
            for landing in state.topics.values():
                if landing.attached and (asked or landing.audited != landing.delivery.position):
                    self._look_for_rejected(landing)

    def _look_for_rejected(self, landing: Landing) -> None:
        count = objects.newly_rejected(self._owner(), landing, self._names)
        landing.rejected, landing.audited = landing.rejected + count, landing.delivery.position
        if count > 0:
            landing.delivery = landing.delivery.but(halt=objects.why_rejected(count, landing, self._names))

    def _rejected_results(self) -> list[Problem]:
        return [
            Problem(
                subject=landing.view,
                message=f"The result of the job {landing.output.name} is not whole: {landing.delivery.halt}.",
                fix="Change the job's query, or rebuild its result with `cdcctl verify --repair`.",
            )
            for landing in self._state.topics.values()
            if landing.output and landing.delivery.halt
        ]
