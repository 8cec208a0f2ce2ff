"""Gives each topic a raw table to land in, and finds the tables and views that someone has dropped."""

import logging
import re

from cdcctl.folder import mailbox
from cdcctl.folder.home import Home
from cdcctl.folder.jobs import Output
from cdcctl.runtimes.base import Runtime
from cdcctl.tables.state import TableState
from cdcctl.topics.delivery import Delivery
from cdcctl.warehouses.snowflake import views
from cdcctl.warehouses.snowflake.account import view_name
from cdcctl.warehouses.snowflake.generations import Generation
from cdcctl.warehouses.snowflake.landings import Landing
from cdcctl.warehouses.snowflake.owner import Owner

log = logging.getLogger(__name__)
_WATERMARKS = "_CDC_WATERMARKS"
_WATERMARKS_RETENTION = {"retention.ms": str(7 * 86_400_000)}


class Placement:
    def __init__(self, home: Home, runtime: Runtime, owner: Owner) -> None:
        self._home = home
        self._runtime = runtime
        self._owner = owner
        self._state = owner.state
        # The raw tables that are known to be there, and granted.
        self.made = {landing.raw for landing in self._state.all_topics.values() if landing.attached}

    def find_dropped(self) -> None:
        owner, names, state = self._owner, self._owner.names, self._state
        hidden, shown, own = map(owner.names_in, (names.raw_schema, names.schema, names.own_schema))
        there = {*map(names.raw, hidden), *map(names.view, shown), *map(names.own, own)}
        state.views = {view: applied for view, applied in state.views.items() if view in there}
        state.former_watermarks = [raw for raw in state.former_watermarks if raw in hidden]
        # After a restore, the record lacks the tables that were made since its backup. Rows were merged into them.
        numbers = (int(found[1]) for name in hidden if (found := re.search(rf"_{names.mark}_(\d+)$", name)))
        unknown = [number for number in numbers if number > state.tables_made]
        state.tables_made = max([state.tables_made, *unknown])
        for landing in state.all_topics.values():
            past = landing.history
            if past and not hidden.issuperset(each.name for each in past.logs):
                log.warning("A part of the history of %s is gone, so it begins anew", landing.view)
                past.logs = [each for each in past.logs if each.name in hidden]
                past.following, past.unobserved_after, past.gaps = False, 0, []
            gone = landing.tables - hidden - {"" if landing.attached else landing.raw}
            newer = hidden.intersection(names.raw_name(landing.view, str(number)) for number in unknown)
            if gone or newer:
                log.warning("%s lands anew: %s is %s", landing.view, min(gone or newer), "gone" if gone else "unknown")
                landing.delivery, landing.attached, landing.shown, landing.copying = Delivery(), False, None, None
                if past:
                    past.lose_track(past.added_at, following=False)
            pairs = {names.view(landing.view): landing.views}
            for view, pair in (pairs | ({names.history(landing.view): past.views} if past else {})).items():
                pair.applied = pair.applied if view in there and pair.inner in hidden else ""

    def place(self) -> None:
        home, landings = self._home, self._state.topics
        self._place_watermarks()
        for table_state in home.pipeline_state.read().followed:
            former = landings.get(table_state.route.topic)
            if table_state.topic_id and (former is None or former.delivery.topic_id != table_state.topic_id):
                self._place_table(table_state, former)
        for job in home.job_states.read().jobs.values():
            if job.run and job.run.output:
                self._place_result(job.run.output)
        for landing in self._state.all_topics.values():
            if landing.raw not in self.made and not landing.lost:
                self._owner.make_raw(landing.raw)
                self.made.add(landing.raw)

    def drop_results(self, *, but: set[str]) -> None:
        """Of the jobs that were removed, but for these topics."""
        jobs = self._home.job_states.read().jobs
        for landing in list(self._state.topics.values()):
            if landing.output and landing.output.name not in jobs and landing.topic not in but:
                views.drop(self._owner, landing)

    def _place_watermarks(self) -> None:
        state, kafka, topic = self._state, self._runtime.kafka, self._home.topics.watermarks
        topic_id, former = kafka.ensure_topics({topic: _WATERMARKS_RETENTION})[topic].id, state.watermarks
        if former is None or former.delivery.topic_id != topic_id:
            start = Delivery(topic_id=topic_id, position=kafka.ends([topic])[topic])
            state.former_watermarks += [former.raw] if former and not former.lost else []
            raw = self._owner.name_table(_WATERMARKS)
            state.watermarks = Landing(topic=topic, view=_WATERMARKS, raw=raw, delivery=start)
            state.pending = [each.but(offset=None) for each in state.pending or [state.published]]
            state.published = state.published.but(offset=None)

    def _place_table(self, table_state: TableState, former: Landing | None) -> None:
        route, start, kafka = table_state.route, 0, self._runtime.kafka
        # After a purge, the topic is new, and starts with a copy.
        is_lacking = table_state.life.whole_generation and not table_state.awaits_copy_after_purge
        # An earlier copy may hold columns that have been excluded since, which would stay in the raw table.
        is_in_topic = (
            former is None and table_state.life.generation == 1 and not kafka.starts([route.topic])[route.topic]
        )
        if is_lacking and (former is None or former.lost) and not is_in_topic:
            start = kafka.ends([route.topic])[route.topic]
            # For a warehouse that was just added, the keeper has the tables copied in turns.
            if route.id not in self._home.pipeline_state.read().unfilled.get("snowflake", ()):
                mailbox.send(self._home, mailbox.Request(type="recopy", tables=[route.id]))
        self._land(
            route.topic, Delivery(topic_id=table_state.topic_id or "", position=start), route.schema_name, route.name
        )

    def _place_result(self, output: Output) -> None:
        landing = self._state.topics.get(output.topic)
        if landing is None or landing.delivery.topic_id != output.topic_id:
            landing = self._land(output.topic, Delivery(topic_id=output.topic_id), None, output.name)
            landing.copying = Generation.of_output(landing.raw, output)
        landing.output = output

    def _land(self, topic: str, start: Delivery, schema: str | None, name: str) -> Landing:
        """Always in a new raw table: Snowflake remembers a table's offsets, and would skip a new topic's records."""
        landings, former = self._state.topics, self._state.topics.get(topic)
        view = former.view if former else view_name(schema, name, [other.view for other in landings.values()])
        kept = {name: getattr(former, name) for name in ("traffic", "shown", "views", "history", "stood_at") if former}
        landings[topic] = Landing(topic=topic, view=view, raw=self._owner.name_table(view), delivery=start, **kept)
        return landings[topic]
