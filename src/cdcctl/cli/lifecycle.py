"""Starting, pausing and stopping a pipeline."""

import threading
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from cdcctl.cli import options
from cdcctl.cli.options import DryRun, Exclude, Json, Publication, Source, Tables, Yes, examples
from cdcctl.cli.screens.console import counted, emit, say, show, size
from cdcctl.errors import CdcctlError
from cdcctl.kinds import RUNTIMES, WAREHOUSES

if TYPE_CHECKING:
    from cdcctl.lifecycle.pipeline import Pipeline
    from cdcctl.lifecycle.plans import Plan

app = typer.Typer()


@app.command(epilog=examples("up", "up --source postgresql://me@localhost/app --table 'sales.*'", "up --dry-run"))
def up(
    runtime: Annotated[str | None, typer.Option(metavar="|".join(RUNTIMES), help="Where the services run.")] = None,
    warehouse: Annotated[
        list[str] | None,
        typer.Option(
            metavar="|".join([*WAREHOUSES, "URL"]), help="Where the copy lives. Repeatable: name all each time."
        ),
    ] = None,
    source: Source = None,
    tables: Tables = None,
    exclude: Exclude = None,
    publication: Publication = None,
    allow_unlimited_wal: Annotated[
        bool, typer.Option("--allow-unlimited-wal", help="Accept that the slot can fill a remote source's disk.")
    ] = False,
    foreground: Annotated[bool, typer.Option("--foreground", help="Stay, and stop the pipeline on SIGTERM.")] = False,
    take_over: Annotated[
        bool, typer.Option("--take-over", help="Run the pipeline from this folder, and fence off the one that ran it.")
    ] = False,
    yes: Yes = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Start the pipeline, or bring it to what its settings and cdcctl.toml now say."""
    from cdcctl import settings
    from cdcctl.cli.screens import progress
    from cdcctl.cli.screens import source as screens
    from cdcctl.lifecycle import autostart, plans, startup

    flags = {
        "runtime": runtime,
        **settings.of_warehouse_flags(warehouse or []),
        "source": source,
        "tables": tables,
        "exclude": exclude,
    }
    plan = plans.make(settings.load(flags | {"publication": publication, "allow_unlimited_wal": allow_unlimited_wal}))
    plan.require_sound_source()
    if dry_run:
        return _show_plan(plan, take_over=take_over, as_json=as_json)
    _check_services(plan, take_over=take_over)
    if take_over:
        plans.compare_hiding_with_holder(plan)
    if plan.first or plan.changes:
        screens.show_plan(plan, stderr=True)
    else:
        screens.show_cost(plan, stderr=True)
    if plan.exposes:
        options.confirm(f"{screens.exposure(plan)} Go ahead?", yes=yes)
    if plan.needs_asking:
        options.confirm(f"{screens.taking_away(plan.needs_asking)} Go ahead?", yes=yes)
    if plan.needs_consent:
        options.confirm("Go ahead with this plan?", yes=yes)
    with progress.shown(confirm=lambda question: options.confirm(question, yes=yes)) as shown:
        pipeline = startup.up(plan, shown, take_over=take_over)
    # Before it says that it runs, upon which it may be told to stop.
    stop = options.stop_event() if foreground else None
    _show_started(pipeline, as_json=as_json)
    if stop:
        return _stay(pipeline, stop)
    if not (pipeline.home.config.read().demo or as_json or autostart.is_watched(pipeline.home)):
        say(
            "Nothing would restart this pipeline after a reboot, or if its supervisor died, and the slot would keep "
            "the source's WAL meanwhile. `cdcctl service install` sees to that.",
            style="yellow",
            stderr=True,
        )
    return None


def _check_services(plan: "Plan", *, take_over: bool) -> None:
    from cdcctl.cli.screens import clusters, progress

    if not plan.pipeline().runtime.owns_services:
        with progress.shown() as shown, shown.step("Checking the clusters"):
            findings = plan.check_services(probing=True, take_over=take_over)
        findings.require_sound()
        clusters.show_warnings(findings)


def _show_plan(plan: "Plan", *, take_over: bool, as_json: bool) -> None:
    """What is needed of a team's clusters is shown even where it is missing, since that is when it is asked for."""
    from cdcctl.cli.screens import clusters, source

    findings, needs = plan.check_services(probing=False, take_over=take_over), plan.needs()
    if as_json:
        emit(source.plan_document(plan) | ({"needs": needs, "cluster_checks": findings.checks} if needs else {}))
        raise typer.Exit(failure.exit_code if (failure := findings.failure()) else 0)
    source.show_plan(plan, stderr=False)
    if needs:
        clusters.show_needs(needs)
        clusters.show_findings(findings)
    findings.require_sound()


def _show_started(pipeline: "Pipeline", *, as_json: bool) -> None:
    from cdcctl.cli.screens import status as screens
    from cdcctl.monitoring import stopped_tables
    from cdcctl.monitoring.status import StatusReader

    if as_json:
        return emit(screens.document(StatusReader(pipeline.home, pipeline.runtime).status()))
    tables = [table for table in pipeline.home.report.read().tables if table.state != "dropped"]
    stopped = [table for table in tables if table.state == "stopped"]
    say(
        f"The pipeline is running{', and paused' if pipeline.home.config.read().paused else ''}, "
        f"with {counted(len(tables) - len(stopped), 'table')}."
    )
    for line in screens.problems(list(stopped_tables.problems(tables)), "!", "yellow"):
        show(line)
    hints = [
        "wait",
        "status",
        "dashboard",
        "verify",
        *(["warehouse url postgres"] if "postgres" in pipeline.home.settings.warehouse else []),
        *(["load --rate 2", "tail orders"] if pipeline.home.config.read().demo else []),
    ]
    return say(f"Next: {', '.join(f'`cdcctl {hint}`' for hint in hints)}.", stderr=True)


def _stay(pipeline: "Pipeline", stop: threading.Event) -> None:
    from cdcctl.cli.screens import progress
    from cdcctl.lifecycle import autostart, shutdown

    watching = autostart.watch_lock(pipeline.home)
    with suppress(TimeoutError):
        watching.acquire(timeout=1)
    while not stop.wait(1):
        if not pipeline.home.is_running():
            if pipeline.home.fenced.exists():
                pipeline.home.require_running()
            if pipeline.home.was_stopped():
                return
            if not (pipeline.home.is_busy() or pipeline.home.is_running()):
                shutdown.stop_services(pipeline)
                raise CdcctlError("The pipeline's supervisor died.", "Run `cdcctl up` again.")
    with progress.shown() as shown:
        shutdown.down(pipeline, shown, release_slot=False)


@app.command(epilog=examples("down", "down --release-slot"))
def down(
    release_slot: Annotated[
        bool, typer.Option("--release-slot", help="Drop the slot too. The next `up` mends or copies every table.")
    ] = False,
    yes: Yes = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Stop the pipeline, and keep all of its data."""
    from cdcctl.cli.screens import progress
    from cdcctl.lifecycle import shutdown

    pipeline = options.pipeline()
    if dry_run:
        would = "stop the services" + (f", and drop the slot {pipeline.home.slot}" if release_slot else "")
        return emit({"would": would}) if as_json else say(f"This would {would}.")
    if release_slot:
        options.confirm("Drop the slot, and mend or copy every table at the next `up`?", yes=yes, only_on_terminal=True)
    with progress.shown(log_steps=False) as shown:
        stopped = shutdown.down(pipeline, shown, release_slot=release_slot)
    if as_json:
        return emit(stopped)
    say("The pipeline is stopped; its data is kept." if stopped.was_running else "The pipeline was not running.")
    if stopped.left_running:
        say(f"Its connector and jobs were left as they are. {stopped.left_running}", style="yellow")
    if stopped.slot_released:
        return say(f"The slot {stopped.slot} is released. The next `cdcctl up` mends or copies every table.")
    if stopped.retained_wal_bytes is not None:
        say(f"The slot {stopped.slot} holds {size(stopped.retained_wal_bytes)} of WAL.")
    for slot in stopped.job_slots:
        say(f"A job's slot, {slot.name}, holds {size(slot.retained_bytes)} of WAL.")
    if not pipeline.home.config.read().demo and pipeline.home.pipeline_state.read().epoch:
        limit = f"up to {stopped.wal_limit}" if stopped.wal_limit else "without limit"
        say(f"Until the next `cdcctl up`, all new WAL is kept, {limit}. `cdcctl down --release-slot` lets it go.")
    return None


@app.command(epilog=examples("destroy --dry-run", "destroy --yes"))
def destroy(
    force: Annotated[
        bool, typer.Option("--force", help="Go on even if the source or a cluster does not answer.")
    ] = False,
    yes: Yes = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Remove all that cdcctl made, the slot and publication included."""
    from cdcctl import settings
    from cdcctl.cli.screens import progress
    from cdcctl.folder.home import Home
    from cdcctl.lifecycle import removal

    home = Home(settings.home())
    things, left = removal.to_destroy(home), []
    if things and not dry_run:
        options.confirm(f"Remove {'; '.join(things)}?", yes=yes)
        with progress.shown(log_steps=False) as shown:
            left = removal.destroy(home, shown, force=force)
    if as_json:
        emit({"would_remove" if dry_run else "removed": things, "left_to_run": left})
    elif left:
        say(
            "The folder is removed, but not all could be reached. This is left, as SQL for the source:\n"
            + "\n".join(left)
        )
    else:
        say(
            f"{'This would remove' if dry_run else 'Removed'} {'; '.join(things)}."
            if things
            else "There is nothing to remove."
        )


def _set_paused(message: str, *, paused: bool, as_json: bool) -> None:
    from cdcctl.keeper import control

    pipeline = options.running()
    control.set_paused(pipeline.home, pipeline.runtime.connect, paused=paused)
    emit({"paused": paused}) if as_json else say(message)


@app.command()
def pause(as_json: Json = False) -> None:
    """Stop reading the source. The services stay up."""
    _set_paused("Paused. The slot keeps the source's WAL until `cdcctl resume`.", paused=True, as_json=as_json)


@app.command()
def resume(as_json: Json = False) -> None:
    """Go on reading the source, from where it was paused."""
    _set_paused("Resumed.", paused=False, as_json=as_json)
