"""Removes the old values of columns that have become hidden, or all that is kept of a table.

A table's purge goes through its stages in order, at most one a round. Each is safe to do again.
"""

import logging
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from cdcctl.folder.home import Home
from cdcctl.jobs import job_builder, job_values
from cdcctl.jobs.dialect import script_names
from cdcctl.jobs.dialect.job_files import Script
from cdcctl.keeper.barriers import BarrierTracker
from cdcctl.runtimes.base import Runtime
from cdcctl.tables.purge import Purge
from cdcctl.tables.state import PipelineState, TableState
from cdcctl.topics import dead_letters
from cdcctl.warehouses.base import Warehouse

log = logging.getLogger(__name__)
# Kafka removes a deleted topic's files a moment later.
_FILE_DELETION_SECONDS = 4


class Purger:
    def __init__(
        self,
        home: Home,
        runtime: Runtime,
        warehouses: Sequence[Warehouse],
        pipeline_state: PipelineState,
        barriers: BarrierTracker,
        former: Sequence[Warehouse],
    ) -> None:
        self._home = home
        self._runtime = runtime
        self._warehouses = warehouses
        self._pipeline_state = pipeline_state
        self._barriers = barriers
        self._former = former
        self._pool = ThreadPoolExecutor(1)
        # By purge: its work in the warehouses that the pipeline has left, which must not hold up a round.
        self._at_rest: dict[str, Future[None]] = {}
        # By purge: the first round of this keeper in which it was under way.
        self._first_round: dict[str, int] = {}

    def run(self, round_: int) -> None:
        for table_state in self._pipeline_state.tables:
            if table_state.purge and table_state.purging:
                self._advance(
                    table_state, table_state.purge, self._first_round.setdefault(table_state.purge.id, round_)
                )

    def _advance(self, table_state: TableState, purge: Purge, first_round: int) -> None:
        kafka, topic = self._runtime.kafka, table_state.route.topic
        if purge.stage == "topic":
            self._find_jobs(table_state, purge)
            # Until the connector has taken the stop, it would write the old values to the next topic too.
            if self._barriers.has_stopped(table_state, since=first_round):
                kafka.delete_topics([topic])
                table_state.topic_id, purge.stage = None, "jobs"
        elif purge.stage == "jobs":
            self._find_jobs(table_state, purge)
            states = self._home.job_states.read().jobs
            if not any(state.run or state.topics for name, state in states.items() if name in purge.jobs):
                purge.stage = "warehouse"
        elif purge.stage == "warehouse":
            is_done = all(purge.id in warehouse.purged() for warehouse in self._warehouses)
            if is_done and self._is_purged_at_rest(table_state, purge):
                purge.stage, purge.keys = "dead letters", []
        elif purge.stage == "dead letters":
            dead_letters.erase(self._home, self._runtime.kafka, [topic, *purge.job_topics])
            purge.stage, purge.at = "files", time.time()
        elif time.time() - purge.at > _FILE_DELETION_SECONDS:
            if table_state.status == "stopped":
                table_state.topic_id = kafka.ensure_topics({topic: {}})[topic].id
            log.info(
                "Purged %s of %s",
                "all" if purge.whole else ", ".join(purge.columns) or "the past",
                table_state.route.label,
            )
            purge.stage, purge.at = "done", time.time()

    def _is_purged_at_rest(self, table_state: TableState, purge: Purge) -> bool:
        def work() -> None:
            for warehouse in self._former:
                warehouse.purge_at_rest([table_state])

        if purge.id not in self._at_rest:
            self._at_rest[purge.id] = self._pool.submit(work)
        if is_done := self._at_rest[purge.id].done():
            self._at_rest.pop(purge.id).result()
        return is_done

    def _find_jobs(self, table_state: TableState, purge: Purge) -> None:
        """Those that read the table in any way, and the scripts that read such a job's topic."""
        states, jobs = self._home.job_states.read().jobs, self._home.config.read().jobs
        while found := [
            name
            for name, state in states.items()
            if name not in purge.jobs
            and state.run
            and (
                table_state.route.id in state.run.inputs or (name in jobs and self._reads_any(name, table_state, purge))
            )
        ]:
            purge.jobs += found
            purge.job_topics += [topic for name in found for topic in states[name].topics]

    def _reads_any(self, name: str, table_state: TableState, purge: Purge) -> bool:
        job, run = self._home.config.read().jobs[name], self._home.job_states.read().jobs[name].run
        if job.program:
            return bool(run and set(run.design.read_topics) & set(purge.job_topics))
        if not isinstance(script := job_builder.parsed(job), Script):
            return False
        values = job_values.for_checking(self._home, self._runtime, job, script)
        if script_names.reads_from_source(script, values, table_state.route.schema_name, table_state.route.name):
            return True
        return any(
            script_names.reads_topic(script, values, topic) for topic in [table_state.route.topic, *purge.job_topics]
        )
