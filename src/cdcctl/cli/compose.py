"""`cdcctl compose`."""

import os
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from cdcctl.cli import options
from cdcctl.cli.options import Json, examples
from cdcctl.cli.screens.console import emit
from cdcctl.errors import UsageError

app = typer.Typer()
_PASSED_ON = "passed on"


class _SplitAtDashes(TyperCommand):
    """The parser drops `--`, which is all that tells `compose config` from `compose -- config`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if "--" in args:
            at = args.index("--")
            args, ctx.meta[_PASSED_ON] = args[:at], args[at + 1 :]
        return super().parse_args(ctx, args)


@app.command(cls=_SplitAtDashes, epilog=examples("compose config", "compose -- ps", "compose -- exec kafka bash"))
def compose(
    context: typer.Context,
    action: Annotated[list[str] | None, typer.Argument(metavar="config | -- ARGS...", show_default=False)] = None,
    as_json: Json = False,
) -> None:
    """Print the pipeline's Compose file, or run Docker Compose on it.

    Changes of your own go in compose.cdcctl.yaml, beside the pipeline's folder; `up` applies them.
    """
    from cdcctl.runtimes.compose import composing

    passed_on = context.meta.get(_PASSED_ON)
    if passed_on is not None and not (action or as_json):
        command = composing.project(options.pipeline().runtime).command()
        os.execv(command[0], [*command, *passed_on])
    if passed_on is not None or action != ["config"]:
        raise UsageError(
            "`compose` takes either `config`, or `--` and then Docker Compose's own arguments.",
            "Try `cdcctl compose config` or `cdcctl compose -- ps`.",
        )
    import yaml

    text = composing.project(options.pipeline().runtime).file.read_text(encoding="utf-8")
    emit(yaml.safe_load(text)) if as_json else print(text, end="")
