"""`cdcctl chaos`."""

from typing import TYPE_CHECKING, Annotated

import typer

from cdcctl.cli import options
from cdcctl.cli.options import Json, examples

if TYPE_CHECKING:
    from cdcctl.demo.drills.chaos import Fault
    from cdcctl.lifecycle.pipeline import Pipeline

app = options.group("Drills on the demo: break it under load, and count the damage.")
Service = Annotated[str, typer.Argument(metavar="SERVICE", help="One of those that `status` lists.")]
Seed = Annotated[int, typer.Option(min=0, metavar="N", help="Decides the traffic and the timing.")]


def _run(pipeline: "Pipeline", faults: "list[Fault]", seed: int, *, as_json: bool) -> None:
    from cdcctl.cli.screens import drills, progress
    from cdcctl.demo.drills import chaos

    with progress.shown(log_steps=len(faults) > 1) as shown:
        outcomes = chaos.run(pipeline, faults, seed, shown)
    options.finish(passed=drills.show_outcomes(outcomes, seed, as_json=as_json))


@app.command(epilog=examples("chaos kill connect"))
def kill(service: Service, seed: Seed = 0, as_json: Json = False) -> None:
    """Kill a service with SIGKILL."""
    from cdcctl.demo.drills import chaos

    pipeline = options.pipeline()
    _run(pipeline, [chaos.kill(pipeline, service)], seed, as_json=as_json)


@app.command(epilog=examples("chaos freeze kafka"))
def freeze(service: Service, seed: Seed = 0, as_json: Json = False) -> None:
    """Freeze a service with SIGSTOP, and leave it to be noticed."""
    from cdcctl.demo.drills import chaos

    pipeline = options.pipeline()
    _run(pipeline, [chaos.freeze(pipeline, service)], seed, as_json=as_json)


@app.command(epilog=examples("chaos fill postgres"))
def fill(
    kind: Annotated[str, typer.Argument(metavar="KIND", help="A warehouse whose files are on this machine.")],
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Refuse a warehouse's writes for ten seconds, as a full disk does. The others must go on."""
    from cdcctl.demo.drills import chaos

    pipeline = options.pipeline()
    _run(pipeline, [chaos.fill(pipeline, kind)], seed, as_json=as_json)


@app.command()
def cut_source(seed: Seed = 0, as_json: Json = False) -> None:
    """Cut the pipeline off from the source for ten seconds."""
    from cdcctl.demo.drills import chaos

    _run(options.pipeline(), [chaos.CUT_SOURCE], seed, as_json=as_json)


@app.command()
def drop_slot(seed: Seed = 0, as_json: Json = False) -> None:
    """Drop the replication slot."""
    from cdcctl.demo.drills import chaos

    _run(options.pipeline(), [chaos.DROP_SLOT], seed, as_json=as_json)


@app.command()
def failover(seed: Seed = 0, as_json: Json = False) -> None:
    """Kill the demo's server, and promote a standby in its place."""
    from cdcctl.demo.drills import chaos

    _run(options.pipeline(), [chaos.FAILOVER], seed, as_json=as_json)


@app.command(epilog=examples("chaos suite --seed 1"))
def suite(seed: Seed = 0, as_json: Json = False) -> None:
    """Run all of these, with kills during a table's copy too."""
    from cdcctl.demo.drills import chaos

    pipeline = options.pipeline()
    _run(pipeline, chaos.suite(pipeline, seed), seed, as_json=as_json)


@app.command(epilog=examples("chaos inject-malformed --count 7", "chaos inject-malformed --kind bad-json"))
def inject_malformed(
    count: Annotated[int, typer.Option(min=1, max=10_000, metavar="N", help="How many records.")] = 5,
    kind: Annotated[
        str | None,
        typer.Option(
            "--kind",
            metavar="KIND",
            help="no-magic, unknown-schema, cut, trailing or empty, by default each in turn; or bad-json.",
        ),
    ] = None,
    table: Annotated[str, typer.Option("--table", metavar="TABLE", help="Whose topic.")] = "public.orders",
    as_json: Json = False,
) -> None:
    """Write unreadable records, and show that each is set aside."""
    from cdcctl.cli.screens import drills, progress
    from cdcctl.demo.drills import malformed

    with progress.shown(log_steps=False) as shown:
        steps = malformed.run(options.pipeline(), table, kind, count, shown)
    options.finish(passed=drills.show_steps(steps, as_json=as_json))
