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
from cdcctl.keeper.barriers import Tracking
from cdcctl.runtimes.base import Runtime
from cdcctl.tables.purge import Purge
from cdcctl.tables.state import Entry, Ledger
from cdcctl.topics import dead_letters
from cdcctl.warehouses.base import Warehouse

log = logging.getLogger(__name__)
# Kafka removes a deleted topic's files a moment later.
_FILE_DELETION_SECONDS = 4


class Purging:
    def __init__(
        self,
        home: Home,
        runtime: Runtime,
        warehouse: Warehouse,
        ledger: Ledger,
        tracking: Tracking,
        former: Sequence[Warehouse],
    ) -> None:
        self._home = home
        self._runtime = runtime
        self._warehouse = warehouse
        self._ledger = ledger
        self._tracking = tracking
        self._former = former
        self._pool = ThreadPoolExecutor(1)
        # By purge: its work in the warehouses that the pipeline has left, which must not hold up a round.
        self._at_rest: dict[str, Future[None]] = {}
        # By purge: the first round of this keeper in which it was under way.
        self._first_round: dict[str, int] = {}

    def run(self, round_: int) -> None:
        for entry in self._ledger.entries:
            if entry.purge and entry.purging:
                self._advance(entry, entry.purge, self._first_round.setdefault(entry.purge.id, round_))

    def _advance(self, entry: Entry, purge: Purge, first_round: int) -> None:
        kafka, topic = self._runtime.kafka, entry.place.topic
        if purge.stage == "topic":
            self._find_jobs(entry, purge)
            # Until the connector has taken the stop, it would write the old values to the next topic too.
            if self._tracking.has_stopped(entry, since=first_round):
                kafka.delete_topics([topic])
                entry.topic_id, purge.stage = None, "jobs"
        elif purge.stage == "jobs":
            self._find_jobs(entry, purge)
            states = self._home.job_states.read().jobs
            if not any(state.run or state.topics for name, state in states.items() if name in purge.jobs):
                purge.stage = "warehouse"
        elif purge.stage == "warehouse":
            if purge.id in self._warehouse.purged() and self._is_purged_at_rest(entry, purge):
                purge.stage = "dead letters"
        elif purge.stage == "dead letters":
            dead_letters.erase(self._home, self._runtime.kafka, [topic, *purge.job_topics])
            purge.stage, purge.at = "files", time.time()
        elif time.time() - purge.at > _FILE_DELETION_SECONDS:
            if entry.status == "stopped":
                entry.topic_id = kafka.ensure_topics({topic: {}})[topic].id
            log.info("Purged %s of %s", "all" if purge.whole else ", ".join(purge.columns), entry.place.label)
            purge.stage, purge.at = "done", time.time()

    def _is_purged_at_rest(self, entry: Entry, purge: Purge) -> bool:
        def work() -> None:
            for warehouse in self._former:
                warehouse.purge_at_rest([entry])

        if purge.id not in self._at_rest:
            self._at_rest[purge.id] = self._pool.submit(work)
        if is_done := self._at_rest[purge.id].done():
            self._at_rest.pop(purge.id).result()
        return is_done

    def _find_jobs(self, entry: Entry, purge: Purge) -> None:
        """Those that read the table in any way, and the scripts that read such a job's topic."""
        states, jobs = self._home.job_states.read().jobs, self._home.config.read().jobs
        while found := [
            name
            for name, state in states.items()
            if name not in purge.jobs
            and state.run
            and (entry.place.id in state.run.inputs or (name in jobs and self._reads_any(name, entry, purge)))
        ]:
            purge.jobs += found
            purge.job_topics += [topic for name in found for topic in states[name].topics]

    def _reads_any(self, name: str, entry: Entry, purge: Purge) -> bool:
        job = self._home.config.read().jobs[name]
        if not isinstance(script := job_builder.parsed(job), Script):
            return False
        values = job_values.for_checking(self._home, self._runtime, job, script)
        if script_names.reads_from_source(script, values, entry.place.schema_name, entry.place.name):
            return True
        return any(script_names.reads_topic(script, values, topic) for topic in [entry.place.topic, *purge.job_topics])
