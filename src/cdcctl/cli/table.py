"""`cdcctl table`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cdcctl.cli import options
from cdcctl.cli.options import DryRun, Json, Yes, examples
from cdcctl.cli.screens.console import counted, emit, say, show
from cdcctl.errors import UsageError

if TYPE_CHECKING:
    from cdcctl.folder.report import TableReport

app = options.group("List the tables, and add, remove, purge, mend or copy them again.")
Patterns = Annotated[list[str], typer.Argument(metavar="PATTERN...", help="Such as orders, or 'sales.*'.")]


def _show(tables: "list[TableReport]", *, as_json: bool) -> None:
    from cdcctl.cli.screens import status

    if as_json:
        return emit({"tables": list(map(status.table_document, tables))})
    show(status.tables(tables))
    for line in status.problems([warning for table in tables for warning in table.held_back_warnings], "!", "yellow"):
        show(line)
    return None


def _preview(action: str, labels: list[str], *, as_json: bool) -> None:
    emit({f"would_{action}": labels}) if as_json else say(f"This would {action} {', '.join(labels)}.")


@app.command("list")
def list_tables(kind: options.Warehouse = None, as_json: Json = False) -> None:
    """Show each table's state, and the progress of its copy."""
    pipeline = options.pipeline()
    _show(pipeline.home.report.read().of(pipeline.warehouse(kind).kind).tables, as_json=as_json)


@app.command(epilog=examples("table add 'billing.*'"))
def add(patterns: Patterns, yes: Yes = False, dry_run: DryRun = False, as_json: Json = False) -> None:
    """Follow more tables, existing rows included."""
    from cdcctl.keeper import control

    pipeline = options.running()
    labels = control.source_tables(pipeline.home, patterns)
    if dry_run:
        return _preview("add", labels, as_json=as_json)
    options.confirm(
        f"Publish and copy {', '.join(labels)}?",
        yes=yes or bool(pipeline.home.config.read().demo),
        only_on_terminal=True,
    )
    tables = control.follow(pipeline.home, patterns, wanted=True)
    return _show([table for table in tables if table.label in labels], as_json=as_json)


@app.command(epilog=examples("table remove audit_log"))
def remove(patterns: Patterns, yes: Yes = False, dry_run: DryRun = False, as_json: Json = False) -> None:
    """Stop following tables. Their rows stay in the warehouse."""
    from cdcctl.keeper import control

    pipeline = options.running()
    labels = control.known_tables(pipeline.home, patterns)
    if dry_run:
        return _preview("remove", labels, as_json=as_json)
    options.confirm(f"Stop following {', '.join(labels)}?", yes=yes, only_on_terminal=True)
    control.follow(pipeline.home, patterns, wanted=False)
    return (
        emit({"removed": labels})
        if as_json
        else say(f"No longer following {', '.join(labels)}. The rows so far are kept.")
    )


@app.command(epilog=examples("table resync orders", "table resync '*'"))
def resync(patterns: Patterns, yes: Yes = False, dry_run: DryRun = False, as_json: Json = False) -> None:
    """Copy tables again. Queries see the old rows until the new ones are whole."""
    from cdcctl.keeper import control

    pipeline = options.running()
    table_states = pipeline.home.pipeline_state.read().find(patterns)
    labels = [table_state.route.label for table_state in table_states]
    if dry_run:
        return _preview("resync", labels, as_json=as_json)
    keeping = [each.route.label for each in table_states if each.table_schema and each.table_schema.kept]
    loss = f" {', '.join(keeping)} will lose the rows of dropped partitions." if keeping else ""
    options.confirm(
        f"Replace {', '.join(labels)} with a new copy from the source?{loss}", yes=yes, only_on_terminal=not keeping
    )
    return _show(
        [
            table
            for table in control.resync(pipeline.home, pipeline.runtime.kafka, table_states)
            if table.label in labels
        ],
        as_json=as_json,
    )


@app.command(epilog=examples("table mend '*' --save lost-rows.jsonl", "table mend orders --yes"))
def mend(
    patterns: Patterns,
    save: Annotated[
        Path | None, typer.Option(metavar="FILE", help="First write the rows that the source lacks to this new file.")
    ] = None,
    yes: Yes = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Compare tables with the source, and send only the rows that differ. One without a plain key is copied again."""
    from cdcctl.cli.screens import progress
    from cdcctl.keeper import control
    from cdcctl.verify import saving

    pipeline = options.running()
    table_states = pipeline.home.pipeline_state.read().find(patterns)
    labels = [table_state.route.label for table_state in table_states]
    if dry_run:
        return _preview("mend", labels, as_json=as_json)
    if not (save or yes) and sys.stdin.isatty():
        question = "The warehouse may hold the only copy of some rows. File to save them in, or nothing"
        save = Path(name) if (name := typer.prompt(question, "", show_default=False, err=True).strip()) else None
    if save:
        shown = [each.table_schema for each in table_states if each.table_schema and each.life.whole_generation]
        with progress.shown(log_steps=False) as steps, steps.step("Saving the rows that differ"):
            count = saving.save(pipeline.home, pipeline.warehouses[0], shown, save.expanduser())
        say(f"Saved {counted(count, 'row')} in {save}.", stderr=True)
    options.confirm(
        f"Make {', '.join(labels)} equal to the source? Rows that it lacks are deleted"
        f"{'' if save else ', unless you save them with --save FILE'}.",
        yes=yes,
    )
    return _show(
        [table for table in control.mend(pipeline.home, table_states) if table.label in labels], as_json=as_json
    )


@app.command(epilog=examples("table allow people.nickname", "table allow 'people_2024.*' --yes"))
def allow(
    patterns: Annotated[list[str], typer.Argument(metavar="COLUMN...", help="Patterns, such as people.nickname.")],
    yes: Yes = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Copy columns that were held back, since they may hold hidden values."""
    from cdcctl.keeper import control
    from cdcctl.tables.patterns import exactly

    pipeline = options.running()
    columns = control.held_back(pipeline.home, patterns)
    labels = [exactly(*column) for column in columns]
    if dry_run:
        return _preview("allow", labels, as_json=as_json)
    options.confirm(f"Copy {', '.join(labels)} in the clear, to the topics and the warehouse?", yes=yes)
    names = {column[:2] for column in columns}
    return _show(
        [t for t in control.allow(pipeline.home, columns) if (t.schema_name, t.name) in names], as_json=as_json
    )


@app.command(epilog=examples("table purge audit_log", "table purge 'old.*' --yes"))
def purge(patterns: Patterns, yes: Yes = False, dry_run: DryRun = False, as_json: Json = False) -> None:
    """Erase removed or dropped tables: from the warehouse, the topics, the dead letters and the jobs."""
    from cdcctl.cli.screens import progress
    from cdcctl.keeper import control

    pipeline = options.running()
    table_states = control.purgeable(pipeline.home, patterns)
    labels = [table_state.route.label for table_state in table_states]
    if dry_run:
        return _preview("purge", labels, as_json=as_json)
    options.confirm(
        f"Erase all rows and any history of {', '.join(labels)}, and the results of the jobs that read them?", yes=yes
    )
    with progress.shown(log_steps=False) as shown, shown.step("Purging"):
        control.purge(pipeline.home, table_states)
    return emit({"purged": labels}) if as_json else say(f"Purged {', '.join(labels)}.")


@app.command(epilog=examples("table forget customers --key customer_id=7", "table forget orders --all --yes"))
def forget(
    table: Annotated[str, typer.Argument(metavar="TABLE", help="A table that has a key.")],
    key: Annotated[
        list[str] | None, typer.Option("--key", metavar="COLUMN=VALUE", help="Once for each column of the row's key.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Erase the table's whole history instead.")] = False,
    yes: Yes = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Erase a deleted row's past: from the history, the topics, the dead letters and the jobs.

    The table is then copied again, which leaves a gap in its history.
    """
    from cdcctl.cli.screens import progress
    from cdcctl.keeper import forgetting

    if bool(key) == everything:
        raise UsageError("Say what to forget.", "Give --key COLUMN=VALUE for one row, or else --all.")
    pipeline = options.running()
    table_state, row = forgetting.find(pipeline.home, table, key or [])
    label = table_state.route.label
    if dry_run:
        return _preview("forget", [label], as_json=as_json)
    options.confirm(f"Erase {'that row from ' * bool(row)}the history of {label}, and copy the table again?", yes=yes)
    with progress.shown(log_steps=False) as shown, shown.step("Erasing"):
        forgetting.forget(pipeline.home, table_state, row)
    return emit({"forgotten": label}) if as_json else say(f"Erased. {label} is being copied again.")
