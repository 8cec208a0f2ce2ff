"""Keeps each job running from its newest state, and rebuilds it when its query or its inputs change."""

import logging
import secrets
import shutil
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

import psycopg

from cdcctl.clients import postgres
from cdcctl.clients.flink import Failure, FlinkJob
from cdcctl.clients.http import Refused
from cdcctl.errors import CdcctlError, Unhealthy, Unreachable
from cdcctl.folder import mailbox
from cdcctl.folder.home import Home
from cdcctl.folder.jobs import Design, Job, JobRun, JobSlot, JobState
from cdcctl.folder.report import JobReport, Moment, Settled
from cdcctl.jobs import designs, job_builder, job_slots, job_topics, savepoints
from cdcctl.jobs.dialect import flink_errors
from cdcctl.jobs.job_progress import JobProgress
from cdcctl.jobs.programs import program_designs, python_errors, resuming
from cdcctl.jobs.programs.clients import Client
from cdcctl.jobs.programs.job_services import JobServices
from cdcctl.jobs.programs.resuming import StateDoesNotFit
from cdcctl.runtimes.base import Runtime
from cdcctl.source.connecting import connect_to_source
from cdcctl.tables.state import TableState
from cdcctl.value import digest
from cdcctl.warehouses.base import Warehouse

log = logging.getLogger(__name__)
_FAILURES_IN_A_LOOP = 3
_LOOP_SECONDS = 120
_WATCH_SECONDS = 5
_SLOT_SECONDS = 2
_SOURCE_SECONDS = 5
# Of a transaction's timeout. The transaction is older than the checkpoint that closes it.
_SAFE_SHARE = 0.9
# A script may take checkpoints seldom, and counts as running once it has not failed for this long.
_STEADY_SECONDS = 30
_UNKNOWN_TO_FLINK = "0" * 32
_PASSING = (Unreachable, Unhealthy, Refused, psycopg.Error)


class JobReconciler:
    def __init__(self, home: Home, runtime: Runtime, warehouses: Sequence[Warehouse]) -> None:
        self._home = home
        self._runtime = runtime
        self._stored = home.job_states.load()
        self._progress = JobProgress(home, runtime.kafka, warehouses)
        self._services = JobServices(home, runtime, self._save)
        self._slots: list[JobSlot] = []
        self._slots_at = 0.0
        self._source = postgres.Reconnecting(lambda: home.source_parameters, _SOURCE_SECONDS)
        self._views: str | None = None
        self._views_round = -1
        self._watched_at: dict[str, float] = {}
        # For each warehouse.
        self.reports: list[list[JobReport]] = [[] for _ in warehouses]
        self.behind: set[str] = set()

    def run(self, tables: Mapping[int, Settled], described: int) -> None:
        """`tables` says how current each table's topic is, and `described` how current the pipeline's state is."""
        jobs, states = self._home.config.read().jobs, self._stored.jobs
        try:
            if jobs or states:
                self._runtime.renew_claim()
            self._look_at_slots()
            self._look_at_views(described)
            active = self._active(needed=bool(jobs)) if jobs or states else {}
            running = {}
            for name, job in jobs.items():
                state = states.setdefault(name, JobState())
                if self._tend(job, state, active.get(name)) and state.run:
                    running[name] = state.run
                elif state.status in ("stopped", "failed"):
                    # Nothing is to come; but only a look that began after a round can say so of that round.
                    self._progress.has_ended(name, Moment(described))
            for name in states.keys() - jobs.keys():
                self._discard(states[name], active.get(name))
                self._services.remove(name, states[name])
                self._progress.forget(name)
                del states[name]
            self._progress.track(running, tables, described)
            for name, failure in self._progress.failures.items():
                states[name].failure = failure
        finally:
            self.behind = self._progress.behind()
            self._save()
            reports = [
                [self._report(name, states.get(name, JobState()), each.settled.get(name, Moment())) for name in jobs]
                for each in self._progress.arrivals
            ]
            self.reports = self.reports if reports == self.reports else reports

    def _save(self) -> None:
        self._home.job_states.save(self._stored)

    def _report(self, name: str, state: JobState, settled: Moment) -> JobReport:
        return JobReport(
            name=name,
            state=state.shown[0],
            reason=state.shown[1],
            dialect=state.run.design.dialect if state.run else None,
            slots=self._slots_of(state.run),
            settled_round=settled.round,
            settled_at=settled.at,
        )

    def _slots_of(self, run: JobRun | None) -> list[JobSlot]:
        return [slot for slot in self._slots if run and run.slot and slot.name.startswith(run.slot)]

    def _look_at_slots(self) -> None:
        due = time.monotonic() - self._slots_at > _SLOT_SECONDS
        if due and any(state.run and state.run.slot for state in self._stored.jobs.values()):
            with suppress(*_PASSING):  # A source that is down is reported by itself.
                self._slots = job_slots.find_all(self._home)
            self._slots_at = time.monotonic()

    def _active(self, *, needed: bool) -> dict[str, FlinkJob]:
        """Flink's job for each of ours. Without any job, Flink need not be running."""
        flink, active = self._runtime.flink, {}
        try:
            listed = flink.active_jobs()
        except Unreachable:
            if not needed:
                return {}
            for state in (state for state in self._stored.jobs.values() if state.status == "running"):
                state.status, state.reason = "restarting", "Flink does not answer."
            raise
        for job in listed:
            if known := self._stored.jobs.get(job.name):
                if known.run and known.run.flink_id == job.id:
                    active[job.name] = job
                else:
                    # A submission that was cut short. It would write beside the next one.
                    flink.cancel(job.id)
        return active

    def _tend(self, job: Job, state: JobState, active: FlinkJob | None) -> bool:
        """Returns whether the job runs. One job's trouble does not keep the others waiting."""
        before = state.model_copy(update={"topics": dict(state.topics)})
        try:
            self._keep(job, state, active)
        except _PASSING as error:
            state.status = "starting" if state.status == "starting" else "restarting"
            state.reason = f"{postgres.first_line(error)}."
        if state != before or not active:
            self._save()
        return state.status == "running" and self._described()

    def _keep(self, job: Job, state: JobState, active: FlinkJob | None) -> None:
        if purged := self._purged_input(job):
            self._discard(state, active)
            self._progress.forget(job.name)
            waits = purged.purging or purged.status == "followed"
            state.status = "stopped" if not job.running else "starting" if waits else "failed"
            state.reason = f"It reads {purged.route.label}, whose old values are purged, and waits for its new copy."
            state.ended_as, state.attempt = None, job.attempt
            return
        if not job.running:
            if active and state.run:
                savepoints.stop_with_savepoint(self._runtime, active, state.run)
            self._services.stop(job.name, state)
            if state.ended_as is None:
                state.reason = None
            state.status, state.attempt = "stopped", job.attempt
            return
        if not self._described():
            return
        self._services.start(job, state)
        # A job that has ended is tried again when anything that it depends on has changed.
        as_it_is = digest(self._dependencies(job), job.attempt)
        if state.ended_as == as_it_is:
            return
        if state.attempt != job.attempt:
            state.status, state.reason, state.attempt = "starting", None, job.attempt
        try:
            design = self._design(job, state)
            state.misfit = None
            if not (self._resumes if job.program else self._intact)(job, state, design, active):
                self._rebuild(job, state, active, design)
                active = None
            assert state.run is not None
            if active and state.run.submitted_with != job_builder.connections(
                self._home, self._runtime, job, state.run
            ):
                savepoints.stop_with_savepoint(self._runtime, active, state.run)
            elif active:
                self._watch(job, state, state.run, active)
            elif self._has_finished(job, state.run):
                state.status, state.reason, state.ended_as = "stopped", "It has finished.", as_it_is
            else:
                self._submit(job, state, state.run)
        except _PASSING:
            raise
        except CdcctlError as error:
            log.warning("The job %s failed: %s", job.name, error.message)
            if active:
                self._runtime.flink.cancel(active.id)
            if job.program and state.run and state.run.flink_id:
                state.run.flink_id = _UNKNOWN_TO_FLINK
            state.misfit = error.why if isinstance(error, StateDoesNotFit) else None
            state.status, state.reason, state.ended_as = "failed", f"{error.message} {error.fix}".strip(), as_it_is

    def _purged_input(self, job: Job) -> TableState | None:
        """A table whose purge takes the job's state and output with it, until there is something to build anew from."""
        for table_state in self._home.pipeline_state.read().tables:
            if table_state.purge and job.name in table_state.purge.jobs:
                uncopied = (
                    table_state.table_schema is not None
                    and table_state.table_schema.generation == table_state.purge.generation
                )
                if table_state.purging or (uncopied and table_state.status in ("followed", "stopped")):
                    return table_state
        return None

    def _described(self) -> bool:
        """Whether the keeper has described the source's tables yet."""
        pipeline_state = self._home.pipeline_state.read()
        return bool(pipeline_state.tables) and all(table_state.table_schema for table_state in pipeline_state.followed)

    def _dependencies(self, job: Job) -> object:
        if job.program:
            return program_designs.basis(self._home, job)
        if designs.may_be_postgres(job):
            return designs.basis(self._home, job, self._home.config.read().jobs), self._views
        tables = job_builder.inputs(self._home, job)
        return job_builder.fingerprint(self._home, job, tables), [table.table_schema.generation for table in tables]

    def _look_at_views(self, described: int) -> None:
        """Once a round, so that a `wait` after a view has changed is for the new one."""
        if described != self._views_round and any(map(designs.may_be_postgres, self._home.config.read().jobs.values())):
            with suppress(*_PASSING):  # A source that is down is reported by itself.
                self._views, self._views_round = designs.views_stamp(self._source.connection()), described

    def _design(self, job: Job, state: JobState) -> Design:
        known = [design for design in (job.design, state.run.design if state.run else None) if design]
        for design in known:
            if designs.is_current(self._home, job, design, self._views):
                return design
        was_postgres = next((design.dialect for design in known if design.dialect), None) == "postgres"
        jobs = self._home.config.read().jobs
        return designs.design(self._home, self._runtime, job, jobs, keep_postgres=was_postgres)[0]

    def _resumes(self, job: Job, state: JobState, design: Design, active: FlinkJob | None) -> bool:
        """For a program, which goes on from its state after a failure, and with changed code."""
        if (run := state.run) is None or run.rebuilds != job.rebuilds:
            return False
        if run.flink_id == _UNKNOWN_TO_FLINK:
            state.ended_as = None
        why = resuming.misfit(run.design, design)
        if why is None and run.design.fingerprint != design.fingerprint:
            self._extend(state, run, design)
        if why is None and self._intact(job, state, design, active):
            return True
        if run.checkpointed_at:
            raise StateDoesNotFit(why or "it has finished, or its checkpoints or topics are lost or too old")
        return False

    def _extend(self, state: JobState, run: JobRun, design: Design) -> None:
        """Changed code may read more tables, and write more topics."""
        run.inputs |= self._first_generations([table for table in design.tables if table not in run.inputs])
        job_topics.make(self._runtime.kafka, state.topics, design.topics, self._save)
        run.design = design

    def _intact(self, job: Job, state: JobState, design: Design, active: FlinkJob | None) -> bool:
        run = state.run
        if (
            state.ended_as
            or run is None
            or (run.design.fingerprint, run.rebuilds) != (design.fingerprint, job.rebuilds)
        ):
            return False
        run.design = run.design.but(dialect=design.dialect or "flink", basis=design.basis, views=design.views)
        if not job_topics.are_intact(self._runtime.kafka, state.topics):
            return False
        if run.flink_id is None:
            return True
        if run.slot and not active:
            self._slots = job_slots.find_all(self._home)
        slots = self._slots_of(run)
        # The connector would make a new slot, and pass over the changes in between.
        if any(slot.lost for slot in slots) or (run.slot and not active and not slots):
            return False
        return bool(
            active
            or savepoints.states(self._runtime, run)
            or self._runtime.flink.state(run.flink_id) not in (None, "CANCELED")
        )

    def _rebuild(self, job: Job, state: JobState, active: FlinkJob | None, design: Design) -> None:
        # A run that could not be submitted is built again, so nothing is discarded while that would be futile.
        self._runtime.gateway.get("/v3/info")
        log.info("Building the job %s", job.name)
        state.status, state.reason = "starting", None
        self._progress.forget(job.name)
        has_result = bool(state.run and state.run.output)
        self._discard(state, active)
        if output := design.output:
            others = {topic: compacted for topic, compacted in design.topics.items() if topic != output.topic}
            output = output.but(topic=job_topics.for_result(self._home, self._runtime, job.name))
            design = design.but(output=output, topics=others | {output.topic: True})
        token = secrets.token_hex(4)
        run = JobRun(
            id=f"{self._home.settings.topic_prefix}-{job.name}-{token}",
            design=design,
            inputs=self._first_generations(design.tables),
            epoch=time.time_ns() // 1_000_000,
            output=None,
            rebuilds=job.rebuilds,
            slot=job_slots.name(self._home, job.name, token) if design.has_slots else None,
        )
        topics = design.topics | ({run.failures_topic: True} if run.failures_topic else {})
        job_topics.make(self._runtime.kafka, state.topics, topics, self._save)
        run.output = output.but(topic_id=state.topics[output.topic], staged=has_result) if output else None
        state.run, state.ended_as = run, None
        self._save()

    def _first_generations(self, tables: Sequence[int]) -> dict[int, int]:
        table_schemas = [each for each in job_builder.table_schemas(self._home) if each.id in tables]
        starts = self._runtime.kafka.starts([table_schema.topic for table_schema in table_schemas])
        # The job needs a whole copy of each table, which a trimmed topic may no longer hold.
        trimmed = [table_schema.id for table_schema in table_schemas if starts[table_schema.topic] > 0]
        if trimmed:
            mailbox.send(self._home, mailbox.Request(type="recopy", tables=trimmed))
        return {each.id: each.generation + (each.id in trimmed) for each in table_schemas}

    def _discard(self, state: JobState, active: FlinkJob | None) -> None:
        if run := state.run:
            if active:
                self._runtime.flink.cancel(active.id)
            shutil.rmtree(self._runtime.checkpoints() / run.id, ignore_errors=True)
            self._runtime.kafka.delete_groups([run.id])
            if run.slot:
                with connect_to_source(self._home) as connection:
                    job_slots.drop(connection, run.slot)
        job_topics.delete(self._runtime.kafka, state.topics)
        # Not saved here: the loader drops a table only if it sees its job and its output go together.
        state.run, state.failure = None, None

    def _has_finished(self, job: Job, run: JobRun) -> bool:
        """Whether a script came to the end of its input. One that Flink has given up on is an error."""
        flink = self._runtime.flink
        if run.flink_id is None:
            return False
        ended = flink.state(run.flink_id)
        for failure in flink.failures(run.flink_id)[:1] if ended == "FAILED" else ():
            if not _is_passing(failure):
                raise _failed(job, run, failure)
        return ended == "FINISHED" and run.output is None and not flink.last_checkpoint(run.flink_id, "savepoint")

    def _submit(self, job: Job, state: JobState, run: JobRun) -> None:
        state.status, state.reason = "starting", None
        restore_from = savepoints.newest_state(self._runtime, run)
        if restore_from is None and run.flink_id and self._runtime.flink.last_checkpoint(run.flink_id):
            # It has written, and its checkpoints are not to be seen from here: the next look rebuilds it.
            run.flink_id = _UNKNOWN_TO_FLINK
            return
        log.info("Starting the job %s from %s", job.name, restore_from or "its beginning")
        # Marks the run as begun: if this is cut short, it goes on from a checkpoint or is rebuilt, never rerun.
        run.flink_id = _UNKNOWN_TO_FLINK
        self._save()
        run.submitted_with = job_builder.connections(self._home, self._runtime, job, run)
        if job.program:
            run.flink_id = Client(self._runtime, job, run, restore_from).answer()
        else:
            run.flink_id = job_builder.submit(self._home, self._runtime, job, run, restore_from)

    def _watch(self, job: Job, state: JobState, run: JobRun, active: FlinkJob) -> None:
        flink, now = self._runtime.flink, time.monotonic()
        if (state.status, active.state) == ("running", "RUNNING") and now < self._watched_at.get(
            active.name, 0
        ) + _WATCH_SECONDS:
            return
        self._watched_at[active.name] = now
        checkpoint = flink.last_checkpoint(active.id)
        checkpointed_at = checkpoint["trigger_timestamp"] / 1000 if checkpoint else 0
        if checkpoint and self._outlasted_its_transaction(run, active, checkpointed_at):
            reason = "It was down for longer than Kafka keeps a transaction open, so it is built again."
            state.status, state.reason, state.ended_as = "restarting", reason, "cut off"
            return
        lately = [f for f in flink.failures(active.id) if f.at > min(checkpointed_at, time.time() - _LOOP_SECONDS)]
        own = [failure for failure in lately if not _is_passing(failure)]
        # A checkpoint can slip in between a restart and the same failure, so it does not prove progress.
        if sum(1 if failure.at > checkpointed_at else 0.5 for failure in own) >= _FAILURES_IN_A_LOOP:
            raise _failed(job, run, own[0])
        if failures := [failure for failure in lately if failure.at > checkpointed_at]:
            in_python = python_errors.mistake(job, failures[0].trace)
            state.status, state.reason = "restarting", in_python.message if in_python else failures[0].cause
        elif active.state == "RUNNING" and (checkpoint or (not run.output and active.seconds > _STEADY_SECONDS)):
            if checkpoint:
                savepoints.remove_older_states(self._runtime, run)
            state.status, state.reason = "running", self._stale_inputs(run)

    def _outlasted_its_transaction(self, run: JobRun, active: FlinkJob, checkpointed_at: float) -> bool:
        """Kafka then drops what the job wrote before its last checkpoint, and Flink goes on as if it had not."""
        limit, since = self._runtime.max_transaction_ms / 1000, run.checkpointed_at
        if since and run.design.topics and checkpointed_at - since > _SAFE_SHARE * limit:
            restored = self._runtime.flink.last_checkpoint(active.id, "restored")
            if restored and not restored["is_savepoint"] and restored["restore_timestamp"] / 1000 > since:
                return True
        if checkpointed_at - since > (1 - _SAFE_SHARE) * limit:
            run.checkpointed_at = checkpointed_at
        return False

    def _stale_inputs(self, run: JobRun) -> str | None:
        table_states = self._home.pipeline_state.read().tables
        stopped = [
            table_state.route.label
            for table_state in table_states
            if table_state.route.id in run.inputs and table_state.status == "stopped"
        ]
        return f"It reads {', '.join(stopped)}, which is stopped." if stopped else None


def _is_passing(failure: Failure) -> bool:
    in_python = python_errors.is_passing(failure.trace)
    return flink_errors.is_passing(failure.trace) if in_python is None else in_python


def _failed(job: Job, run: JobRun, failure: Failure) -> CdcctlError:
    if of_program := job.program and (
        resuming.refused_by_flink(failure.trace) or python_errors.mistake(job, failure.trace)
    ):
        return of_program
    fix = "Change the query; or mend any such rows in the source, and run `cdcctl table resync` on their table."
    is_query = run.output and not job.program
    return CdcctlError(f"{failure.cause.rstrip('.')}.", fix if is_query else "Mend that, and submit the file again.")
