"""`cdcctl warehouse`."""

from typing import Annotated

import typer

from cdcctl.cli import options
from cdcctl.cli.options import DryRun, Json, examples
from cdcctl.cli.screens.console import emit, say
from cdcctl.errors import UsageError

app = options.group("Connect your own tools to a warehouse.")


@app.command(epilog=examples("warehouse url postgres", "warehouse url postgres --builder --json"))
def url(
    kind: Annotated[str, typer.Argument(metavar="KIND", help="One of the pipeline's warehouses.")],
    builder: Annotated[
        bool, typer.Option("--builder", help="A login that may also make schemas, as dbt does.")
    ] = False,
    admin: Annotated[bool, typer.Option("--admin", help="A login that may do anything, such as add indexes.")] = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Print a warehouse's URL, password included, for a login that only reads.

    In your own Postgres, it first makes that role.
    """
    if builder and admin:
        raise UsageError("--builder and --admin exclude each other.", "Give one of them.")
    address = (
        options.pipeline()
        .warehouse(kind)
        .address("admin" if admin else "builder" if builder else "reader", dry_run=dry_run)
    )
    if dry_run:
        statements = "".join(f"{statement};\n" for statement in address.statements)
        return (
            emit({"would_run": address.statements})
            if as_json
            else say(statements.strip() or "This would change nothing.")
        )
    if as_json:
        return emit({"url": address.url} | ({} if address.properties is None else {"properties": address.properties}))
    return print(address.url)
