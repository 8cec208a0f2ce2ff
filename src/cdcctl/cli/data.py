"""Reading and checking the copy."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cdcctl.cli import options
from cdcctl.cli.options import Json, Timeout, Yes, examples
from cdcctl.cli.screens.console import counted, emit, say, visible
from cdcctl.errors import UsageError
from cdcctl.json_text import to_json

if TYPE_CHECKING:
    from cdcctl.lifecycle.pipeline import Pipeline
    from cdcctl.warehouses.base import Warehouse

app = typer.Typer()
_RESULT_EXTENSIONS = (".parquet", ".csv", ".json")


def _file_to_write(file: Path, pipeline: "Pipeline", *, yes: bool) -> Path:
    target = file.expanduser().resolve()
    if target.is_dir() or not target.parent.is_dir():
        raise UsageError(f"{file} is a folder, or in one that does not exist.", "Name a file in a folder that exists.")
    if target.is_relative_to(pipeline.home.path.resolve()):
        raise UsageError(f"{file} is inside the pipeline's folder.", "Name a file elsewhere.")
    if target.exists():
        options.confirm(f"Replace {file}?", yes=yes)
    return target


def _save_result(warehouse: "Warehouse", sql: str, as_of: str | None, target: Path, extension: str) -> int:
    from cdcctl.cli.screens import data
    from cdcctl.folder import files

    with files.replacing(target) as temporary:
        if extension == ".parquet":
            from cdcctl.cli.screens import parquet

            return parquet.write(warehouse.query_arrow(sql, as_of), temporary)
        with temporary.open("w", encoding="utf-8", newline="") as file:
            write = data.write_csv if extension == ".csv" else data.write_json
            return write(warehouse.query(sql, as_of), file)


def _warn_of_stale_tables(pipeline: "Pipeline", kind: str, sql: str, as_of: str | None) -> None:
    from cdcctl.monitoring import staleness

    for warning in staleness.warnings(pipeline.home, kind, sql, as_of):
        say(visible(f"Warning: {warning}"), style="yellow", stderr=True)


@app.command(
    epilog=examples(
        'query "SELECT status, count(*) FROM orders GROUP BY 1"',
        'query "FROM orders" --csv',
        'query "FROM orders" --output orders.parquet',
    )
)
def query(
    sql: Annotated[str, typer.Argument(metavar="SQL", help="One statement that only reads; - takes it from stdin.")],
    as_json: Json = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    as_of: Annotated[
        str | None,
        typer.Option("--as-of", metavar="TIMESTAMP", help="Read the tables as they were then, from their history."),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write a .parquet, .csv or .json file.")
    ] = None,
    kind: options.Warehouse = None,
    yes: Yes = False,
) -> None:
    """Run a read-only query on the warehouse."""
    from cdcctl.cli.screens import data
    from cdcctl.settings import decode

    if as_csv and (as_json or output):
        raise UsageError(f"{'--json' if as_json else '--output'} and --csv exclude each other.", "Give one of them.")
    if output and output.suffix.lower() not in _RESULT_EXTENSIONS:
        raise UsageError(f"The name {output} gives no format that is known.", "End it in .parquet, .csv or .json.")
    pipeline, text = options.pipeline(), decode(sys.stdin.buffer.read(), "The query") if sql == "-" else sql
    warehouse = pipeline.warehouse(kind)
    if output:
        target = _file_to_write(output, pipeline, yes=yes)
        rows = _save_result(warehouse, text, as_of, target, output.suffix.lower())
        _warn_of_stale_tables(pipeline, warehouse.kind, text, as_of)
        emit({"path": target, "rows": rows}) if as_json else say(f"Wrote {counted(rows, 'row')} to {output}.")
        return
    result = warehouse.query(text, as_of)
    _warn_of_stale_tables(pipeline, warehouse.kind, text, as_of)
    if as_csv:
        data.write_csv(result, sys.stdout)
    else:
        (data.print_json if as_json else data.show_rows)(result)


@app.command(epilog=examples("export copy.duckdb"))
def export(
    file: Annotated[Path, typer.Argument(metavar="FILE.duckdb", help="The file to write.")],
    kind: options.Warehouse = None,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Write a consistent copy of the warehouse to a DuckDB file."""
    if file.suffix.lower() in _RESULT_EXTENSIONS:
        raise UsageError(
            f"`export` writes a DuckDB file, which the name {file} would hide.",
            f'Name it copy.duckdb, or save one table with `cdcctl query "FROM orders" --output orders{file.suffix}`.',
        )
    pipeline = options.pipeline()
    target = _file_to_write(file, pipeline, yes=yes)
    tables = pipeline.warehouse(kind).export(target)
    emit({"path": target, "tables": tables}) if as_json else say(f"Wrote {counted(tables, 'table')} to {file}.")


@app.command(epilog=examples("verify", "verify orders 'sales.*'", "verify --repair"))
def verify(
    tables: Annotated[
        list[str] | None, typer.Argument(metavar="[TABLE]...", help="Patterns; without any, all.")
    ] = None,
    repair: Annotated[bool, typer.Option("--repair", help="Mend what differs, through the topic.")] = False,
    kind: options.OnlyWarehouse = None,
    timeout: Timeout = 900,
    as_json: Json = False,
) -> None:
    """Compare source and warehouse row by row. Exits 4 if they differ."""
    from cdcctl.cli.screens import data, progress
    from cdcctl.verify import verifier

    pipeline = options.running()
    with progress.shown(log_steps=False) as shown:
        warehouses = [pipeline.warehouse(kind)] if kind else pipeline.warehouses
        verdicts = verifier.verify(pipeline.home, warehouses, tables or [], timeout, shown, repair=repair)
    passed = all(verdict.passed for verdict in verdicts)
    equal = passed and not any(verdict.is_skipped_job for verdict in verdicts)
    emit({"equal": equal, "tables": verdicts}) if as_json else data.show_verdicts(verdicts)
    options.finish(passed=passed)


@app.command(epilog=examples("tail orders", "tail orders --from-beginning --no-follow --json"))
def tail(
    table: Annotated[str, typer.Argument(metavar="TABLE", help="A table, a job or a topic.")],
    from_beginning: Annotated[bool, typer.Option("--from-beginning", help="Start at the oldest change kept.")] = False,
    follow: Annotated[bool, typer.Option(help="Wait for new changes.")] = True,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON line for each change.")] = False,
) -> None:
    """Print a table's changes as they happen, before and after."""
    from cdcctl.cli.screens import data
    from cdcctl.topics import tail

    pipeline = options.running()
    events = tail.tail(
        pipeline.home,
        pipeline.runtime.kafka,
        pipeline.runtime.registry,
        table,
        from_beginning=from_beginning,
        follow=follow,
    )
    with suppress(KeyboardInterrupt):
        for event in events:
            print(to_json(event), flush=True) if as_json else data.show_event(event)
