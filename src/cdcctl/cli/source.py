"""`cdcctl source`."""

import os
from typing import Annotated

import typer

from cdcctl.cli import options
from cdcctl.cli.options import Exclude, Json, Publication, Source, Tables, examples
from cdcctl.cli.screens.console import emit

app = options.group("Check the source, or connect to it.")


@app.command(epilog=examples("source check --source postgresql://me@localhost/app"))
def check(
    source: Source = None,
    tables: Tables = None,
    exclude: Exclude = None,
    publication: Publication = None,
    as_json: Json = False,
) -> None:
    """Check that a source is ready, and print the SQL that fixes what is not."""
    from cdcctl import settings
    from cdcctl.cli.screens import source as screens
    from cdcctl.lifecycle import source_check

    checks = source_check.check(
        settings.load({"source": source, "tables": tables, "exclude": exclude, "publication": publication})
    )
    passed = all(found.status != "problem" for found in checks)
    emit({"ok": passed, "checks": checks}) if as_json else screens.show_checks(checks)
    options.finish(passed=passed)


@app.command()
def url(as_json: Json = False) -> None:
    """Print the source's URL, with its password."""
    from cdcctl.clients.postgres_url import to_url

    text = to_url(options.pipeline().home.source_parameters, with_password=True)
    emit({"url": text}) if as_json else print(text)


@app.command(
    context_settings={"ignore_unknown_options": True}, epilog=examples("source shell", "source shell -c 'TABLE orders'")
)
def shell(
    arguments: Annotated[list[str] | None, typer.Argument(metavar="[ARG]...", help="Passed on to psql.")] = None,
) -> None:
    """Open psql on the source."""
    from cdcctl.source.shell import psql_command

    command, environment = psql_command(options.pipeline().home)
    os.execve(command[0], [*command, *(arguments or [])], environment)
