"""`cdcctl evolve`."""

from typing import Annotated, Literal

import typer

from cdcctl.cli import options
from cdcctl.cli.options import DryRun, Json, examples
from cdcctl.cli.screens.console import emit, say

app = options.group("Drills on the demo: change a column of orders under load.")
Column = Annotated[
    str | None, typer.Argument(metavar="[COLUMN]", help="Without it, discount, or discount_amount once renamed.")
]
Type = Annotated[str, typer.Option("--type", metavar="TYPE", help="A Postgres type.")]


def _drill(
    action: Literal["add", "rename", "retype", "drop"],
    column: str | None,
    to: str = "",
    default: str | None = None,
    *,
    dry_run: bool,
    as_json: bool,
) -> None:
    from cdcctl.cli.screens import drills, progress
    from cdcctl.demo.drills import schema_change

    pipeline, change = options.pipeline(), schema_change.Change(action, column, to, default)
    if dry_run:
        sql = schema_change.statement(pipeline, change)
        return emit({"would_run": sql}) if as_json else say(sql)
    with progress.shown(log_steps=False) as shown:
        steps = schema_change.run(pipeline, change, shown)
    return options.finish(passed=drills.show_steps(steps, as_json=as_json))


@app.command(epilog=examples("evolve add-column", "evolve add-column note --type text --default none"))
def add_column(
    column: Column = None,
    type_: Type = "decimal(5,2)",
    default: Annotated[str | None, typer.Option(metavar="VALUE", help="A constant; 0.00 for the usual type.")] = None,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Add a column with a default."""
    default = "0.00" if default is None and type_ == "decimal(5,2)" else default
    _drill("add", column, type_, default, dry_run=dry_run, as_json=as_json)


@app.command()
def rename_column(
    column: Column = None,
    to: Annotated[str, typer.Option(metavar="NAME", help="The new name.")] = "discount_amount",
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Rename a column."""
    _drill("rename", column, to, dry_run=dry_run, as_json=as_json)


@app.command()
def retype_column(
    column: Column = None, type_: Type = "decimal(10,4)", dry_run: DryRun = False, as_json: Json = False
) -> None:
    """Change a column's type."""
    _drill("retype", column, type_, dry_run=dry_run, as_json=as_json)


@app.command()
def drop_column(column: Column = None, dry_run: DryRun = False, as_json: Json = False) -> None:
    """Drop a column."""
    _drill("drop", column, dry_run=dry_run, as_json=as_json)
