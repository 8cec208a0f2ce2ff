"""Looking at a pipeline."""

import itertools
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from cdcctl.cli import options, pages
from cdcctl.cli.options import Json, Tables, Timeout, Yes, examples
from cdcctl.cli.screens.console import console, counted, emit, say, show, visible
from cdcctl.json_text import to_json

app = typer.Typer()


@app.command(epilog=examples("status", "status --watch", "status --json"))
def status(
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Keep the screen current, with sparklines.")] = False,
    as_json: Json = False,
) -> None:
    """Show services, connectors, jobs, tables, lag and retained WAL.

    Healthy means that a heartbeat has lately gone from the source to the warehouse, and that no table is stopped.
    Otherwise it exits 4, or 3 if the pipeline is not running.
    """
    from rich.live import Live

    from cdcctl.cli.screens import status as screens
    from cdcctl.monitoring.snapshot import SnapshotReader
    from cdcctl.monitoring.status import StatusReader

    pipeline = options.pipeline()
    if not watch:
        now = StatusReader(pipeline.home, pipeline.runtime).status()
        emit(screens.document(now)) if as_json else show(screens.screen(now))
        raise typer.Exit(0 if now.healthy else options.UNHEALTHY if now.running else 3)
    snapshots, stop = SnapshotReader(pipeline.rebuilt), options.stop_event()
    snapshot = snapshots.snapshot()
    if console().is_terminal and not as_json:
        with Live(
            screens.screen(snapshot.status, snapshot.trends), console=console(), screen=True, auto_refresh=False
        ) as live:
            while not stop.wait(1):
                snapshot = snapshots.snapshot()
                live.update(screens.screen(snapshot.status, snapshot.trends), refresh=True)
        return
    while not stop.is_set():
        if as_json:
            print(to_json(screens.document(snapshot.status)), flush=True)
        else:
            show(screens.screen(snapshot.status, snapshot.trends))
        snapshot = snapshot if stop.wait(2) else snapshots.snapshot()


@app.command(epilog=examples("dashboard", "dashboard --port 8090 --no-open"))
def dashboard(port: pages.Port = None, open_browser: pages.Open = True, as_json: Json = False) -> None:
    """Serve a live, read-only page of the pipeline, until Ctrl-C. Its address holds a token."""
    pages.serve(options.pipeline(), "The dashboard", "", port, open_browser=open_browser, as_json=as_json)


@app.command(epilog=examples("wait", "wait --timeout 60 --table orders", "wait --strict"))
def wait(
    timeout: Timeout = None,
    tables: Tables = None,
    kind: options.OnlyWarehouse = None,
    strict: Annotated[bool, typer.Option("--strict", help="Exit 4 if a table is stopped.")] = False,
    as_json: Json = False,
) -> None:
    """Return once all that was committed so far is in the warehouse.

    It exits 4 if no table is live.
    """
    from cdcctl.cli.screens import progress
    from cdcctl.cli.screens import status as screens
    from cdcctl.folder import waiting
    from cdcctl.monitoring import stopped_tables

    pipeline = options.running()
    with progress.shown(log_steps=False) as shown, shown.step("Waiting for the warehouse to catch up"):
        result = waiting.wait(pipeline.home, timeout, tables, [pipeline.warehouse(kind).kind] if kind else [])
    live = [table.label for table in result.tables if table.state == "live"]
    if as_json:
        stopped = [{"table": label, "reason": reason} for label, reason in result.stopped.items()]
        emit({"seconds": round(result.seconds, 3), "live": live, "stopped": stopped})
    else:
        caught_up = f"Caught up in {result.seconds:.1f} s: {counted(len(live), 'table')} live."
        say("No table is live. `cdcctl table list` shows what the pipeline follows." if result.is_empty else caught_up)
        for line in screens.problems(list(stopped_tables.problems(result.tables)), "!", "yellow"):
            show(line)
        for job in (job for job in result.jobs if job.state == "failed"):
            say(f"The job {job.name} has failed. {job.reason}", style="yellow")
    options.finish(passed=not (result.is_empty or (strict and result.stopped)))


@app.command(epilog=examples("doctor", "doctor --bundle report.zip"))
def doctor(
    bundle: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Also write logs and config, without secrets, to a .zip or .tar.gz."),
    ] = None,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Check that data really flows, and name each fix."""
    from cdcctl.cli.screens import progress
    from cdcctl.cli.screens import source as screens
    from cdcctl.monitoring import bug_report
    from cdcctl.monitoring.doctor import examine

    pipeline = options.pipeline()
    if bundle and bundle.exists():
        options.confirm(f"Replace {bundle}?", yes=yes)
    with progress.shown(log_steps=False) as shown, shown.step("Examining the pipeline"):
        checks = examine(pipeline.home, pipeline.runtime, pipeline.warehouses)
    if bundle:
        bug_report.write(pipeline.home, pipeline.runtime, checks, bundle)
        say(f"Wrote {bundle}. It holds tables' names, but no secrets.", stderr=True)
    passed = all(check.status != "problem" for check in checks)
    emit({"healthy": passed, "findings": checks}) if as_json else screens.show_checks(checks)
    options.finish(passed=passed)


@app.command(epilog=examples("logs", "logs connect -f"))
def logs(
    service: Annotated[str | None, typer.Argument(metavar="[SERVICE]", help="One service; without it, all.")] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on printing new lines.")] = False,
    lines: Annotated[int, typer.Option("--lines", "-n", min=0, metavar="N", help="How many lines of each.")] = 50,
    as_json: Json = False,
) -> None:
    """Print the services' logs."""
    from cdcctl.monitoring import service_logs as reading

    pipeline = options.pipeline(even_if_failed=True)
    services = reading.choose(pipeline.runtime, service)
    recent = {name: reading.last_lines(pipeline.runtime, name, lines) for name in services}
    if as_json and not follow:
        return emit({"logs": recent})
    earlier = ((name, line) for name, found in recent.items() for line in found)
    with suppress(KeyboardInterrupt):
        for name, line in itertools.chain(earlier, reading.follow(pipeline.runtime, services) if follow else ()):
            text = visible(line.expandtabs(4) if service else f"{name:17} | {line.expandtabs(4)}")
            print(to_json({"service": name, "line": line}) if as_json else text, flush=follow)
    return None
