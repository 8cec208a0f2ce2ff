"""`up`: brings a pipeline to what its plan says."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from cdcctl.errors import CdcctlError, Unhealthy, Unreachable
from cdcctl.folder import disk, mailbox
from cdcctl.folder.config import GENERATED_SECRETS, Config, Secrets
from cdcctl.folder.home import Home
from cdcctl.folder.report import Report
from cdcctl.kinds import LOADERS
from cdcctl.lifecycle import changes, demo_database, ownership, plans, shutdown
from cdcctl.lifecycle.pipeline import Pipeline
from cdcctl.progress import Progress
from cdcctl.runtimes import monitors, sequencing
from cdcctl.runtimes.sequencing import DAEMONS
from cdcctl.runtimes.services import WAREHOUSE_SERVER
from cdcctl.settings import validated
from cdcctl.source import source_connector
from cdcctl.source.connecting import connect_to_source
from cdcctl.tables.selection import Selection

_START_SECONDS = 300
_PROBLEM_SECONDS = 60


def up(plan: plans.Plan, progress: Progress, *, take_over: bool = False) -> Pipeline:
    home = plan.home
    disk.require_room(home.path, max(plan.disk_needed, disk.RESERVE_BYTES), "the pipeline", "HOME")
    home.create()
    with home.exclusively("up"):
        former = home.config.load()
        ready = _ask_first(plan, former, progress, take_over=take_over)
        pipeline = _remember(plan)
        with _undone_on_failure(pipeline, former, progress):
            pipeline.runtime.claim(take_over=take_over, given=plan.given)
            # The claim may have brought the former holder's settings.
            pipeline = Pipeline(Home(home.path))
            _start_services(pipeline, progress)
            _ready_source(pipeline, former, progress)
            _ready_warehouse(pipeline, progress)
            _start_keeper(pipeline, ready, progress)
            _await_jobs(pipeline, progress)
    _change_jobs(plan, pipeline, progress)
    return pipeline


def _change_jobs(plan: plans.Plan, pipeline: Pipeline, progress: Progress) -> None:
    """One that is refused leaves the pipeline running, and the next plan has it again."""
    wanted, known = plan.jobs or {}, pipeline.home.config.read().jobs
    drafts = [each for name, each in wanted.items() if name not in known or changes.differ(each.job, known[name])]
    removed = plan.named("remove", "job")
    if drafts or removed:
        from cdcctl.jobs import job_control

        if drafts:
            job_control.submit(pipeline.home, pipeline.runtime, pipeline.warehouses, drafts, progress)
        if removed:
            job_control.remove(pipeline.home, pipeline.runtime, pipeline.warehouses, removed)


def _ask_first(plan: plans.Plan, former: Config, progress: Progress, *, take_over: bool) -> list[str]:
    """Asks all that could refuse the plan without harm. Returns the kinds of the warehouses that answer."""
    if plan.first and former.demo is not None:
        raise CdcctlError("Another `cdcctl up` has just made a pipeline in this folder.", "Run this one again.")
    planned = plan.pipeline()
    if not plan.first:
        ownership.claim(planned, take_over=take_over)
    ready, known = [], plan.home.pipeline_state.read().unfilled
    for warehouse in planned.warehouses:
        try:
            warehouse.prepare(progress)
            ready.append(warehouse.kind)
        except Unreachable as error:
            if len(planned.warehouses) == 1 or warehouse.place not in known:
                raise
            progress.say(f"The other warehouses go on without {warehouse.title}. {error.message}")
    return ready


def _remember(plan: plans.Plan) -> Pipeline:
    home = plan.home
    with home.editing() as config:
        # Not those that are generated: the folder has its own by now.
        given = {name: getattr(plan.secrets, name) for name in Secrets.model_fields if name not in GENERATED_SECRETS}
        home.secrets.save(home.secrets.load().model_copy(update=given))
        for name in ("id", "demo", "settings", "publication", "owns_publication", "overrides", "from_file", "replicas"):
            setattr(config, name, getattr(plan.config, name))
        if plan.first and config.demo:
            config.jobs |= demo_database.jobs(Selection.of(plan.settings, config.overrides))
    return Pipeline(Home(home.path))


@contextmanager
def _undone_on_failure(pipeline: Pipeline, former: Config, progress: Progress) -> Iterator[None]:
    was_running = pipeline.home.is_running()
    try:
        yield
    except BaseException:
        if not was_running:
            with progress.step("Stopping what was started"):
                shutdown.stop_services(pipeline)
                shutdown.stop_on_clusters(pipeline, release_slot=False)
            _forget_if_unused(pipeline, former.settings, first=former.demo is None)
        raise


def _forget_if_unused(pipeline: Pipeline, settings: dict[str, object], *, first: bool) -> None:
    """A first `up` that failed before it touched anything must not tie the folder to what it was given."""
    if first and not pipeline.home.pipeline_state.path.exists():
        with suppress(CdcctlError):  # The next `up` may choose another runtime, which would never remove it.
            if pipeline.runtime.is_run_from_here():
                pipeline.runtime.remove_topics(pipeline.workload)
            pipeline.runtime.remove_data()
        with pipeline.home.editing() as config:
            config.demo, config.settings, config.publication, config.jobs = None, settings, "", {}
            config.demo_seeded = False


def _start_services(pipeline: Pipeline, progress: Progress) -> None:
    runtime = pipeline.runtime
    runtime.find_monitors(progress)
    sequencing.prepare(runtime, [*runtime.services, "watchdog"], progress, lambda: shutdown.stop_own_jobs(pipeline))
    runtime.stop([name for name in (*LOADERS.values(), WAREHOUSE_SERVER) if name not in runtime.services])
    source_connector.write_secrets(pipeline.home, pipeline.runtime)
    runtime.start([name for name in runtime.services if name not in DAEMONS])


def _ready_source(pipeline: Pipeline, former: Config, progress: Progress) -> None:
    """The plan has checked a source of the user's. The demo's is there only now."""
    if pipeline.home.config.read().demo:
        sequencing.await_services(pipeline.home, pipeline.runtime, ["postgres"], progress)
        demo_database.create(pipeline)
        with connect_to_source(pipeline.home) as connection:
            plans.require_matches(connection, pipeline.home.settings, validated(former.settings))


def _ready_warehouse(pipeline: Pipeline, progress: Progress) -> None:
    """With the services that carry changes to it."""
    runtime = pipeline.runtime
    others = ("postgres", *runtime.monitors(), *DAEMONS)
    sequencing.await_services(
        pipeline.home, pipeline.runtime, [name for name in runtime.services if name not in others], progress
    )
    runtime.admit_reader()
    for warehouse in pipeline.former_warehouses:
        warehouse.leave()


def _start_keeper(pipeline: Pipeline, warehouses: list[str], progress: Progress) -> None:
    """Returns once the connector streams. Copies and backlogs go on in the background."""
    pipeline.runtime.start(DAEMONS)
    sequencing.await_services(pipeline.home, pipeline.runtime, ["keeper"], progress)
    with progress.step("Connecting to the source"), mailbox.waiting(pipeline.home) as waiter:
        _await_report(
            pipeline,
            lambda report: (
                waiter in report.waiters
                and report.streaming_round >= report.waiters[waiter]
                and all(pipeline.warehouse(kind).is_applying() for kind in warehouses)
            ),
        )


def _await_jobs(pipeline: Pipeline, progress: Progress) -> None:
    """Without hurrying the keeper, whose rounds would take the processor from Flink."""
    if pipeline.home.config.read().jobs:
        with progress.step("Submitting the jobs"):
            _await_report(pipeline, lambda report: _jobs_are_submitted(pipeline, report))


def _jobs_are_submitted(pipeline: Pipeline, report: Report) -> bool:
    submitted = {job.name for job in report.jobs if job.state != "starting"}
    with suppress(Unreachable):
        submitted |= {job.name for job in pipeline.runtime.flink.active_jobs() if job.state == "RUNNING"}
    return submitted >= pipeline.home.config.read().jobs.keys()


def _await_report(pipeline: Pipeline, done: Callable[[Report], bool]) -> None:
    started, troubled_since = time.monotonic(), None
    while not (pipeline.home.config.read().paused or pipeline.home.pipeline_state.read().source_replaced):
        time.sleep(0.2)
        report, now = pipeline.home.report.read(), time.monotonic()
        if done(report):
            return
        problems = [problem for problem in report.problems if problem.subject not in monitors.SUBJECTS]
        troubled_since = (troubled_since or now) if problems else None
        if troubled_since and now - troubled_since > _PROBLEM_SECONDS:
            raise Unhealthy(problems[0].message, problems[0].fix)
        if now - started > _START_SECONDS:
            raise Unhealthy(
                f"Nothing flowed within {_START_SECONDS} s.", "See `cdcctl logs keeper` and `cdcctl logs connect`."
            )
