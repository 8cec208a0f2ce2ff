"""`cdcctl connector`."""

from typing import Annotated

import typer

from cdcctl.cli import options
from cdcctl.cli.options import DryRun, Json, examples
from cdcctl.cli.screens.console import emit, say, show, table
from cdcctl.cli.snowflake import sink_preview

app = options.group("See and change Kafka Connect's connectors.")
Name = Annotated[str, typer.Argument(metavar="[NAME]", help="The connector.")]
_SOURCE = "postgres-source"


@app.command("list")
def list_connectors(as_json: Json = False) -> None:
    """Show each connector's state, and a failed task's cause."""
    found = list(options.running().runtime.connect.statuses().values())
    rows = [(item.name, item.state, " ".join(item.tasks), item.cause) for item in found]
    emit({"connectors": found}) if as_json else show(table(["CONNECTOR", "STATE", "TASKS", ""], rows, state=1))


@app.command("show", epilog=examples("connector show postgres-source"))
def show_connector(
    name: Name = _SOURCE,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what cdcctl would register, without asking Connect.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Show a connector's state and config, with secrets masked."""
    from cdcctl.monitoring import connectors

    def wanted() -> dict[str, str]:
        pipeline = options.pipeline()
        return connectors.wanted_config(pipeline.home, pipeline.runtime, pipeline.warehouses, name)

    if dry_run:
        state, config = {}, sink_preview(name) or wanted()
    else:
        pipeline = options.running()
        found = connectors.find(pipeline.runtime, pipeline.warehouses, name)
        state, config = vars(found), pipeline.runtime.connect.config(found.name) or {}
    if as_json:
        return emit({"name": name, **state, "config": connectors.masked(config)})
    if state:
        say(
            f"{name} is {state['state']}, and its tasks {', '.join(state['tasks']) or 'are not started'}. "
            f"{state['cause'] or ''}\n"
        )
    return show(table(["KEY", "VALUE"], connectors.masked(config).items()))


@app.command(epilog=examples("connector apply", "connector apply my-sink.json"))
def apply(
    what: Annotated[str | None, typer.Argument(metavar="[NAME|FILE]", help="Without it, all of cdcctl's own.")] = None,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Put cdcctl's config back on its connectors, or register one of your own from a JSON file."""
    from cdcctl.monitoring import connectors

    pipeline = options.running()
    configs = connectors.to_apply(pipeline.home, pipeline.runtime, pipeline.warehouses, what)
    if not dry_run:
        connectors.apply(pipeline.home, pipeline.runtime.connect, configs)
    if as_json:
        emit(
            {
                "would_apply" if dry_run else "applied": {
                    name: connectors.masked(config) for name, config in configs.items()
                }
            }
        )
    else:
        say(f"{'This would apply' if dry_run else 'Applied'} {', '.join(configs)}.")


@app.command()
def restart(name: Name = _SOURCE, as_json: Json = False) -> None:
    """Restart a connector and its tasks."""
    from cdcctl.monitoring import connectors

    pipeline = options.running()
    pipeline.runtime.connect.restart(connectors.find(pipeline.runtime, pipeline.warehouses, name).name)
    emit({"restarted": name}) if as_json else say(f"Restarted {name}.")
