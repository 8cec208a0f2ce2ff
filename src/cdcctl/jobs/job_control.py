"""What the `flink` commands do: they say which jobs are wanted, and wait for the keeper to follow."""

import difflib
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from cdcctl import settings
from cdcctl.errors import CdcctlError, Unhealthy, Unreachable, UsageError
from cdcctl.folder import mailbox, waiting
from cdcctl.folder.home import Home
from cdcctl.folder.jobs import Design, Dialect, Jar, Job, JobRun, JobSlot, JobState, PythonCode
from cdcctl.folder.report import Report
from cdcctl.jobs import designs, flink_services, job_builder, job_values
from cdcctl.jobs.dialect import job_files
from cdcctl.jobs.programs import clients, program_designs, program_files, resuming
from cdcctl.progress import Progress
from cdcctl.runtimes.base import Runtime
from cdcctl.runtimes.services import JOB_SLOTS
from cdcctl.tables.names import JOBS_SCHEMA
from cdcctl.warehouses.base import Warehouse

_PATIENCE = 300
_RESTARTING_SECONDS = 45
# Flink's other slots are for `flink shell`, and for checking a file.
_MOST_JOBS = JOB_SLOTS - 2


@dataclass(frozen=True)
class Draft:
    """A job's file, read and not yet checked by Flink."""

    job: Job
    secrets: dict[str, str] = field(default_factory=dict, repr=False)

    @property
    def text(self) -> str:
        """In which the tables that it reads are named."""
        return " ".join(self.job.program.files.values()) if isinstance(self.job.program, PythonCode) else self.job.sql


Outcome = Literal["built", "resumed", "unchanged"]


@dataclass(frozen=True)
class Listed:
    name: str
    state: str
    reason: str | None
    table: str | None
    key: list[str] | None
    dialect: Dialect | None
    topics: list[str]
    slots: list[JobSlot]


@dataclass(frozen=True)
class Explanation:
    name: str
    reads: list[str]
    design: Design
    plan: str


def draft(sql: str, file: str, name: str) -> Draft:
    parsed = job_files.parse(sql, file)
    variables, secrets = job_values.from_environment(parsed, file) if isinstance(parsed, job_files.Script) else ({}, {})
    return Draft(Job(name=job_files.job_name(name), sql=sql, file=file, variables=variables), secrets)


def _read(path: Path, name: str, main_class: str | None, arguments: Sequence[str]) -> Draft:
    if path.suffix.lower() == ".jar":
        jar = program_files.read_jar(path, main_class, arguments)
        return Draft(Job(name=job_files.job_name(name), program=jar, file=str(path)))
    if main_class or arguments:
        raise UsageError(f"--class and --arg are for a jar, and {path} is none.", "Leave them out.")
    if path.suffix.lower() == ".py":
        code, variables = program_files.read_python(path)
        return Draft(Job(name=job_files.job_name(name), program=code, file=str(path)), variables)
    return draft(settings.read_text(path), str(path), name)


def read(
    paths: Sequence[Path], name: str | None = None, main_class: str | None = None, arguments: Sequence[str] = ()
) -> list[Draft]:
    if name is not None and len(paths) > 1:
        raise UsageError("--name names one job, and there are several files.", "Submit them one at a time.")
    drafts = [_read(path, path.stem if name is None else name, main_class, arguments) for path in paths]
    names = [each.job.name for each in drafts]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise UsageError(f"Two of the files would both be the job {twice}.", "Rename one of them.")
    return drafts


def find(home: Home, name: str) -> Job:
    jobs = home.config.read().jobs
    wanted = re.sub(r"\.(sql|py|jar)$", "", name.lower().removeprefix(f"{JOBS_SCHEMA}.")).replace("-", "_")
    if wanted not in jobs:
        near = difflib.get_close_matches(wanted, jobs, n=1)
        raise UsageError(
            f"There is no job {name}.", f"Did you mean {near[0]}?" if near else "`cdcctl flink list` names the jobs."
        )
    return jobs[wanted]


def as_submitted(home: Home, name: str) -> Draft:
    job = find(home, name)
    return Draft(job, job_values.stored_secrets(home, job.name))


def listed(home: Home, names: Sequence[str] | None = None) -> list[Listed]:
    states, running = home.job_states.read().jobs, home.is_running()
    slots = {report.name: report.slots for report in home.report.read().jobs}
    found = []
    for name in sorted(home.config.read().jobs) if names is None else names:
        state = states.get(name, JobState())
        output, topics = (state.run.output, list(state.run.design.topics)) if state.run else (None, [])
        table, key = (f"{JOBS_SCHEMA}.{name}", output.key) if output else (None, None)
        (status, reason), dialect = state.shown, (state.run.design.dialect or "flink") if state.run else None
        found.append(
            Listed(name, status if running else "stopped", reason, table, key, dialect, topics, slots.get(name, []))
        )
    return found


def explain(home: Home, runtime: Runtime, wanted: Draft, progress: Progress) -> Explanation:
    job = wanted.job
    with home.exclusively("flink explain"), flink_services.running(home, runtime, progress):
        _fetch(home, runtime, wanted, progress)
        _await_catalog(home, wanted.text)
        design, plan = _design(home, runtime, wanted, home.config.read().jobs | {job.name: job})
        program_files.remove_unused_jars(home)
    return Explanation(
        job.name, [t.label for t in job_builder.table_schemas(home) if t.id in design.tables], design, plan
    )


def _fetch(home: Home, runtime: Runtime, wanted: Draft, progress: Progress) -> None:
    if isinstance(wanted.job.program, Jar) and Path(wanted.job.file).is_file():
        program_files.store_jar(home, wanted.job.program, Path(wanted.job.file))
    if wanted.job.program:
        clients.fetch(runtime, wanted.job, progress)


def submit(
    home: Home,
    runtime: Runtime,
    warehouses: Sequence[Warehouse],
    drafts: Sequence[Draft],
    progress: Progress,
) -> dict[str, Outcome]:
    """Checks them all before it starts any."""
    with home.exclusively("flink submit"), flink_services.running(home, runtime, progress):
        former, former_runs = home.config.read().jobs, _runs(home)
        if len(former.keys() | {each.job.name for each in drafts}) > _MOST_JOBS:
            raise CdcctlError(f"A pipeline runs at most {_MOST_JOBS} jobs.", "Make room with `cdcctl flink remove`.")
        _await_catalog(home, " ".join(each.text for each in drafts))
        jobs, all_jobs = [], former | {each.job.name: each.job for each in drafts}
        for each in drafts:
            _fetch(home, runtime, each, progress)
            with progress.step(f"Checking {each.job.file}"):
                jobs.append(_designed(home, runtime, each, all_jobs))
        _require_separate_topics(jobs)
        jobs = [_fitted(home, job, progress) for job in jobs]
        for job, each in zip(jobs, drafts, strict=True):
            if job.name in former and _kind(job) != _kind(former[job.name]):
                _remove(home, warehouses, [job.name])
            job_values.store_secrets(home, job.name, each.secrets)
        failed = _start(home, jobs, progress)
        # Some of what does not fit shows only when Flink restores it.
        for name, state in list(failed.items()):
            if state.misfit:
                _ask_to_drop(name, state.misfit, progress)
                job = home.config.read().jobs[name]
                del failed[name]
                failed |= _start(home, [job.but(rebuilds=job.rebuilds + 1)], progress)
        program_files.remove_unused_jars(home)
        if failed:
            _remove(home, warehouses, [name for name in failed if name not in former])
            raise _failure(failed)
    return {job.name: _outcome(former_runs.get(job.name), _runs(home)[job.name]) for job in jobs}


def _kind(job: Job) -> type:
    return type(job.program or job_builder.parsed(job))


def _fitted(home: Home, job: Job, progress: Progress) -> Job:
    """With the user's word, where a program's state has to go."""
    former, run = home.config.read().jobs.get(job.name), _runs(home).get(job.name)
    if not (former and former.program and run and run.checkpointed_at and job.design):
        return job
    why = resuming.misfit(run.design, job.design) if _kind(job) == _kind(former) else "it is another kind of job now"
    if why is None:
        return job
    _ask_to_drop(job.name, why, progress)
    return job.but(rebuilds=former.rebuilds + 1)


def _ask_to_drop(name: str, why: str, progress: Progress) -> None:
    progress.confirm(
        f"The job {name} cannot go on from its state, since {why}. Drop that state, and build the job anew?"
    )


def _start(home: Home, jobs: Sequence[Job], progress: Progress) -> dict[str, JobState]:
    """Returns those that failed."""
    names = [job.name for job in jobs]
    with progress.step(f"Starting {', '.join(names)}"):
        _ask(home, jobs)
        return {name: state for name, state in _await(home, names).items() if state.status == "failed"}


def _outcome(former: JobRun | None, run: JobRun) -> Outcome:
    if former is None or former.id != run.id:
        return "built"
    return "unchanged" if former.design.fingerprint == run.design.fingerprint else "resumed"


def _runs(home: Home) -> dict[str, JobRun]:
    return {name: state.run for name, state in home.job_states.read().jobs.items() if state.run}


def _await_catalog(home: Home, sql: str) -> None:
    """A table or column that was made just now must be known to the job. A new table is, once its copy begins."""

    def is_known(report: Report, since: int) -> bool:
        due = (state.route.name for state in home.pipeline_state.read().followed if state.life.copy_reason)
        return report.described_round >= since and words.isdisjoint(map(str.lower, due))

    paused, words = home.config.read().paused, set(re.findall(r"\w+", sql.lower()))
    waiting.await_keeper(home, lambda report, since: paused or is_known(report, since), "read the catalog")


def _design(home: Home, runtime: Runtime, wanted: Draft, jobs: designs.Jobs) -> tuple[Design, str]:
    if wanted.job.program:
        return program_designs.design(home, runtime, wanted.job, wanted.secrets)
    return designs.design(home, runtime, wanted.job, jobs)


def _designed(home: Home, runtime: Runtime, wanted: Draft, jobs: designs.Jobs) -> Job:
    job = wanted.job
    for route in (table_state.route for table_state in home.pipeline_state.read().tables):
        if (route.target_schema.lower(), route.target_name.lower()) == (JOBS_SCHEMA, job.name):
            raise UsageError(f"{JOBS_SCHEMA}.{job.name} is the copy of {route.label}.", "Give the job another --name.")
    state = home.job_states.read().jobs.get(job.name)
    if (
        state
        and state.run
        and not designs.may_be_postgres(job)
        and designs.is_current(home, job, state.run.design, None)
    ):
        return job.but(design=state.run.design)
    return job.but(design=_design(home, runtime, wanted, jobs)[0])


def _require_separate_topics(jobs: Sequence[Job]) -> None:
    topics = [topic for job in jobs if job.design for topic in job.design.topics]
    if shared := next((topic for topic in topics if topics.count(topic) > 1), None):
        raise UsageError(f"Two of the files write to the topic {shared}.", "Give each job a topic of its own.")


def _ask(home: Home, jobs: Sequence[Job]) -> None:
    states = home.job_states.read().jobs
    with home.editing() as config:
        for job in jobs:
            last = max(known.attempt for known in (config.jobs.get(job.name, job), states.get(job.name, job)))
            rebuilds = max(job.rebuilds, config.jobs.get(job.name, job).rebuilds)
            config.jobs[job.name] = job.but(attempt=last + 1, rebuilds=rebuilds)


def _await(home: Home, names: Sequence[str]) -> dict[str, JobState]:
    """Until each job runs, or has stopped or failed, as it was last asked for."""
    wanted = home.config.read().jobs
    restarting_since: dict[str, float] = {}

    def settled(name: str, state: JobState | None) -> bool:
        if state is None or state.attempt != wanted[name].attempt:
            return False
        if state.status == "restarting":
            since = restarting_since.setdefault(name, time.monotonic())
            if time.monotonic() - since > _RESTARTING_SECONDS:
                raise Unhealthy(
                    f"The job {name} keeps restarting: {state.reason}",
                    f"It is tried again until that passes; `cdcctl flink remove {name}` gives it up.",
                )
        return state.status in ("running", "stopped", "failed")

    def done() -> bool:
        states = home.job_states.read().jobs
        reported = {job.name: job.state for job in home.report.read().jobs}
        return all(settled(name, states.get(name)) and reported.get(name) == states[name].shown[0] for name in names)

    _until(home, done, f"taken up {', '.join(names)}")
    states = home.job_states.read().jobs
    return {name: states[name] for name in names}


def _until(home: Home, done: Callable[[], bool], what: str) -> None:
    deadline = time.monotonic() + _PATIENCE
    with mailbox.waiting(home):
        while not done():
            home.require_running()
            if time.monotonic() > deadline:
                raise Unhealthy(f"The keeper has not {what} yet; it goes on trying.", "See `cdcctl status`.")
            time.sleep(0.1)


def _failure(failed: dict[str, JobState]) -> CdcctlError:
    causes = " ".join(f"The job {name} failed: {state.reason}" for name, state in failed.items())
    return CdcctlError(causes, "`cdcctl logs flink-jobmanager` has Flink's own account.")


def set_running(home: Home, names: Sequence[str], *, running: bool) -> None:
    with home.exclusively(f"flink {'start' if running else 'stop'}"):
        _ask(home, [home.config.read().jobs[name].but(running=running) for name in names])
        if failed := {name: state for name, state in _await(home, names).items() if state.status == "failed"}:
            raise _failure(failed)


def rebuild(home: Home, name: str) -> None:
    job = home.config.read().jobs[name]
    _ask(home, [job.but(rebuilds=job.rebuilds + 1)])
    _await(home, [name])


def remove(home: Home, runtime: Runtime, warehouses: Sequence[Warehouse], names: Sequence[str]) -> None:
    with home.exclusively("flink remove"):
        _remove(home, warehouses, names)
        program_files.remove_unused_jars(home)
        flink_services.stop_if_unused(home, runtime)


def _remove(home: Home, warehouses: Sequence[Warehouse], names: Sequence[str]) -> None:
    topics = {topic for job in listed(home, names) for topic in job.topics}
    with home.editing() as config:
        config.jobs = {name: job for name, job in config.jobs.items() if name not in names}
    for name in names:
        job_values.store_secrets(home, name, {})

    def has_dropped(warehouse: Warehouse) -> bool:
        try:
            left = [delivery for topic, delivery in warehouse.positions().items() if topic in topics]
        except Unreachable:
            return True  # It drops them when it is back.
        for cause, _, fix in (delivery.blocked.partition(" Fix: ") for delivery in left if delivery.blocked):
            raise Unhealthy(f"The job is removed, but its table is still in {warehouse.title}. {cause}", fix)
        return not left

    def gone() -> bool:
        known = {*home.job_states.read().jobs, *(job.name for job in home.report.read().jobs)}
        return known.isdisjoint(names) and all(map(has_dropped, warehouses))

    _until(home, gone, f"removed {', '.join(names)}")
