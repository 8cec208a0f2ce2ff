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
    """Write shop traffic to the demo, and to the pricing example's inputs while that runs."""
    from cdcctl.cli.screens import traffic as screens
    from cdcctl.demo import job_examples, shop

    pipeline = options.pipeline()
    pipeline.home.require_demo("`load`")
    stop = options.stop_event()
    with job_examples.loading(pipeline, rate, duration, seed, stop), screens.telling(rate, quiet=as_json) as tell:
        traffic = shop.load(pipeline, rate, duration, seed, stop, tell)
    emit(screens.document(traffic)) if as_json else say(screens.summary(traffic))
