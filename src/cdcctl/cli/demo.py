"""Traffic for the demo."""

from typing import Annotated

import typer

from cdcctl.cli import options
from cdcctl.cli.options import Json, Seed, examples
from cdcctl.cli.screens.console import emit, say

app = typer.Typer()


@app.command(epilog=examples("load --rate 2", "load --rate 200 --duration 30 --seed 1"))
def load(
    rate: Annotated[float, typer.Option(min=0.1, max=1000, metavar="N", help="Changes a second.")] = 2,
    duration: Annotated[float | None, typer.Option(min=0, metavar="SECONDS", help="Without it, until Ctrl-C.")] = None,
    seed: Seed = None,
    as_json: Json = False,
) -> None:
    """Write shop traffic to the demo."""
    from cdcctl.cli.screens import traffic as screens
    from cdcctl.demo import shop

    pipeline = options.pipeline()
    pipeline.home.require_demo("`load`")
    with screens.telling(rate, quiet=as_json) as tell:
        traffic = shop.load(pipeline, rate, duration, seed, options.stop_event(), tell)
    emit(screens.document(traffic)) if as_json else say(screens.summary(traffic))
