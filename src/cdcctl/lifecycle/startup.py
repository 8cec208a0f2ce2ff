"""`up`: brings a pipeline to what its plan says."""

import time
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

import psutil

from cdcctl.demo import shop
from cdcctl.errors import CdcctlError, Unhealthy, Unreachable
from cdcctl.folder import disk, mailbox
from cdcctl.folder.report import Report
from cdcctl.lifecycle import ownership, plans, shutdown
from cdcctl.lifecycle.pipeline import Pipeline
from cdcctl.progress import Progress
from cdcctl.runtimes import consumer_access, monitors
from cdcctl.runtimes.external import cleanup
from cdcctl.runtimes.health import Health, crash_cause
from cdcctl.settings import validated
from cdcctl.source import source_connector
from cdcctl.tables.selection import Selection
from cdcctl.warehouses.snowflake import starting as snowflake

_DAEMONS = ("keeper", "watchdog")
_START_SECONDS = 300
_PROBLEM_SECONDS = 60
_MOST_CRASHES = 3
_UNPACKED_PER_FETCHED_BYTE = 2.2


def up(plan: plans.Plan, progress: Progress, *, take_over: bool = False) -> Pipeline:
    home = plan.home
    plans.require_room(home.path, max(plan.disk_needed, disk.RESERVE_BYTES), "the pipeline", "HOME")
    home.create()
    with home.exclusively("up"):
        former = home.config.load()
        if plan.first and former.demo is not None:
            raise CdcctlError("Another `cdcctl up` has just made a pipeline in this folder.", "Run this one again.")
        if not plan.first:
            ownership.claim(plan.pipeline(), take_over=take_over)
        snowflake.prepare(plan, progress)
        pipeline = _remember(plan)
        was_running = pipeline.is_running()
        try:
            if pipeline.lease:
                pipeline.lease.acquire(take_over=take_over, given=plan.given)
                pipeline = Pipeline(home)
            _start(pipeline, former.settings, progress)
        except BaseException:
            if not was_running:
                with progress.step("Stopping what was started"):
                    shutdown.stop_services(pipeline)
                    shutdown.stop_on_clusters(pipeline, release_slot=False)
                _forget_if_unused(pipeline, former.settings, first=plan.first)
            raise
    return pipeline


def _remember(plan: plans.Plan) -> Pipeline:
    home = plan.home
    with home.editing() as config:
        if plan.source:
            logins = {name: getattr(plan.secrets, name) for name in ("source", "cluster_passwords", "clusters")}
            home.secrets.save(home.secrets.load().model_copy(update=logins))
        for name in ("id", "demo", "settings", "publication", "owns_publication", "overrides", "replicas"):
            setattr(config, name, getattr(plan.config, name))
        if plan.first and config.demo:
            config.jobs |= shop.jobs(Selection.of(plan.settings, config.overrides))
    return Pipeline(home)


def _forget_if_unused(pipeline: Pipeline, settings: dict[str, object], *, first: bool) -> None:
    """A first `up` that failed before it touched anything must not tie the folder to what it was given."""
    if first and not pipeline.home.ledger.path.exists():
        with suppress(CdcctlError):  # The next `up` may choose another runtime, which would never remove it.
            if pipeline.clusters and cleanup.is_run_from_here(pipeline):
                cleanup.remove_data(pipeline)
            pipeline.runtime.remove_data()
        with pipeline.home.editing() as config:
            config.demo, config.settings, config.publication, config.jobs = None, settings, "", {}
            config.demo_seeded = False


def _start(pipeline: Pipeline, former_settings: dict[str, object], progress: Progress) -> None:
    pipeline.runtime.find_monitors(progress)
    runtime, names = pipeline.runtime, pipeline.services
    prepare(pipeline, [*names, "watchdog"], progress)
    source_connector.write_secrets(pipeline)
    services = [name for name in names if name not in _DAEMONS]
    runtime.start(services)
    if pipeline.config.demo:
        await_services(pipeline, ["postgres"], progress)
        shop.create(pipeline)
        with pipeline.source() as connection:
            plans.require_matches(connection, pipeline.settings, validated(former_settings))
    await_services(pipeline, [name for name in services if name not in ("postgres", *runtime.monitors())], progress)
    consumer_access.admit_reader(pipeline)
    snowflake.leave_other_warehouse(pipeline)
    runtime.start(_DAEMONS)
    await_services(pipeline, ["keeper"], progress)
    _await_flow(pipeline, progress)


def prepare(pipeline: Pipeline, names: Collection[str], progress: Progress) -> None:
    """Checks for room, fetches and describes the services, and stops those whose description changed."""
    runtime = pipeline.runtime
    to_fetch = sum(map(runtime.packages.bytes_to_fetch, runtime.downloads(names)))
    plans.require_room(runtime.packages.cache, int(to_fetch * _UNPACKED_PER_FETCHED_BYTE), "the downloads", "CACHE")
    running = [name for name, process in runtime.processes().items() if process.pid]
    _require_memory(runtime.host_memory_mb([name for name in names if name not in running]))
    runtime.choose_ports(names)
    changed = [name for name in runtime.prepare(names, progress) if name in running]
    if changed:
        with progress.step(f"Restarting {', '.join(changed)}"):
            shutdown.stop_in_order(pipeline, [*_DAEMONS, *changed])


def _require_memory(needed_mb: int) -> None:
    available = psutil.virtual_memory().available
    # Inside a container, the machine's memory is not what may be used.
    for limit in (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")):
        if limit.exists() and (text := limit.read_text().strip()).isdigit():
            available = min(available, int(text))
    if available < needed_mb << 20:
        raise CdcctlError(
            f"There is too little memory: the services need about {needed_mb} MB, and {available >> 20} MB is free.",
            "Close other programs, stop another pipeline with `cdcctl down`, or use a larger machine.",
        )


def await_services(pipeline: Pipeline, names: Collection[str], progress: Progress) -> None:
    health, deadline = Health(pipeline), time.monotonic() + _START_SECONDS
    pids: dict[str, set[int]] = {name: set() for name in names}
    with progress.step(f"Starting {', '.join(names)}"):
        while pids:
            time.sleep(0.25)
            for service in health.services(list(pids)):
                pids[service.name] |= {service.pid} if service.pid else set()
                crashed = service.state == "failed" or len(pids[service.name]) > _MOST_CRASHES
                if service.state == "running":
                    del pids[service.name]
                elif crashed or time.monotonic() > deadline:
                    raise Unhealthy(
                        f"{service.name} did not start: {crash_cause(pipeline, service.name)}",
                        f"See `cdcctl logs {service.name}`, then run `cdcctl up` again.",
                    )


def _await_flow(pipeline: Pipeline, progress: Progress) -> None:
    """Until the connector streams and Flink has the jobs. Copies and backlogs go on in the background."""
    with progress.step("Connecting to the source"), mailbox.waiting(pipeline.home) as waiter:
        _await_report(
            pipeline,
            lambda report: (
                waiter in report.waiters
                and report.streaming_round >= report.waiters[waiter]
                and snowflake.sink_is_running(pipeline)
            ),
        )
    # Without hurrying the keeper, whose rounds would take the processor from Flink.
    if pipeline.config.jobs:
        with progress.step("Submitting the jobs"):
            _await_report(pipeline, lambda report: _jobs_are_submitted(pipeline, report))


def _jobs_are_submitted(pipeline: Pipeline, report: Report) -> bool:
    submitted = {job.name for job in report.jobs if job.state != "starting"}
    with suppress(Unreachable):
        submitted |= {job.name for job in pipeline.flink.active_jobs() if job.state == "RUNNING"}
    return submitted >= pipeline.config.jobs.keys()


def _await_report(pipeline: Pipeline, done: Callable[[Report], bool]) -> None:
    started, troubled_since = time.monotonic(), None
    while not (pipeline.config.paused or pipeline.home.ledger.read().estranged):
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
