"""The `cdcctl` command, and the one place where errors become messages and exit codes."""

import errno
import gc
import io
import os
import re
import signal
import sys
import traceback
from typing import Annotated

import typer

from cdcctl import __version__
from cdcctl.cli import (
    chaos,
    clusters,
    compose,
    connector,
    data,
    demo,
    dlq,
    evolve,
    flink,
    init,
    kafka,
    keys,
    lifecycle,
    schema,
    service,
    snowflake,
    source,
    table,
    warehouse,
    watching,
)
from cdcctl.cli.options import examples
from cdcctl.cli.screens import console
from cdcctl.errors import CdcctlError, UsageError

app = typer.Typer(
    help="Stands up a Postgres change data capture pipeline, operates it, and proves that the copy is right.",
    epilog=examples("up", "up --source postgresql://me@localhost/app", "wait", 'query "FROM orders LIMIT 5"', "verify"),
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for commands in (init.app, lifecycle.app, watching.app, data.app, demo.app, compose.app, clusters.app):
    app.add_typer(commands)
for module in (table, source, warehouse, kafka, connector, schema, dlq, flink, evolve, chaos, keys, snowflake, service):
    app.add_typer(module.app, name=module.__name__.rpartition(".")[2])


class _Interrupted(CdcctlError):
    exit_code = 130


def _print_version(asked: bool) -> None:
    if asked:
        print(f"cdcctl {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
    verbose: Annotated[bool, typer.Option("--verbose", help="Show a traceback with an error.")] = False,
) -> None:
    pass


def _explained(error: BaseException) -> CdcctlError:
    if isinstance(error, CdcctlError):
        return error
    if isinstance(error, KeyboardInterrupt | typer.Abort):
        return _Interrupted("Interrupted.", "Nothing is lost: run the command again to go on.")
    if isinstance(error, typer.TyperException):
        context = getattr(error, "ctx", None)
        # A mistyped command line may quote a URL, password and all.
        message = re.sub(r"(?<=://)\S*@|(?<=password=)\S+", "...", error.format_message())
        return UsageError(message, f"See `{context.command_path if context else 'cdcctl'} --help`.")
    if isinstance(error, OSError) and error.strerror:
        fix = (
            "Make room, then run the command again."
            if error.errno == errno.ENOSPC
            else "Check the path and its permissions."
        )
        return CdcctlError(f"{error.strerror}: {error.filename}." if error.filename else f"{error.strerror}.", fix)
    lines = str(error).strip().splitlines()
    return CdcctlError(
        f"{type(error).__name__}: {lines[0] if lines else ''}", "Run it again with --verbose to see where."
    )


def main() -> None:
    # Imports make many lasting objects, which the collector would walk again and again.
    gc.set_threshold(100_000)
    arguments = sys.argv[1:]
    own = arguments[: arguments.index("--")] if "--" in arguments else arguments
    # --verbose may stand anywhere, since it is added to a command that has just failed.
    arguments = [argument for argument in own if argument != "--verbose"] + arguments[len(own) :]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    try:
        code = app(arguments, prog_name="cdcctl", standalone_mode=False)
        if code == _Interrupted.exit_code:  # Typer's word for Ctrl-C.
            raise KeyboardInterrupt
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = 0
    except (Exception, KeyboardInterrupt) as error:
        if type(error).__name__ == "NoArgsIsHelpError":
            print(error.format_message(), file=sys.stderr)  # type: ignore[union-attr]
            sys.exit(UsageError.exit_code)
        if "--verbose" in own:
            traceback.print_exception(error)
        explained = _explained(error)
        console.fail(explained, as_json="--json" in own)
        code = explained.exit_code
    gc.freeze()  # Spares the interpreter a last collection.
    sys.exit(code if isinstance(code, int) else 0)
