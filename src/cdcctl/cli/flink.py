"""`cdcctl flink`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cdcctl.cli import options, pages
from cdcctl.cli.options import Json, Yes, examples
from cdcctl.cli.screens.console import emit, say, show, table
from cdcctl.errors import Unreachable

if TYPE_CHECKING:
    from cdcctl.jobs.job_control import Draft
    from cdcctl.lifecycle.pipeline import Pipeline

app = options.group("Run jobs on Flink: SQL queries, Python programs and jars.")
Names = Annotated[list[str], typer.Argument(metavar="JOB...", help="From `flink list`.")]
_PASSING_ON = {"ignore_unknown_options": True, "allow_interspersed_args": False}


def _show(pipeline: "Pipeline", names: list[str] | None, *, as_json: bool) -> None:
    from cdcctl.cli.screens import jobs
    from cdcctl.jobs import job_control

    listed = job_control.listed(pipeline.home, names)
    if as_json:
        emit({"jobs": listed})
    elif listed:
        show(jobs.listing(listed))
    else:
        say("There are no jobs. `cdcctl flink submit FILE` starts one.")


def _submit(pipeline: "Pipeline", drafts: "list[Draft]", *, yes: bool, as_json: bool) -> None:
    from cdcctl.cli.screens import jobs, progress
    from cdcctl.jobs import job_control

    with progress.shown(confirm=lambda question: options.confirm(question, yes=yes)) as shown:
        outcomes = job_control.submit(pipeline.home, pipeline.runtime, pipeline.warehouses, drafts, shown)
    listed = job_control.listed(pipeline.home, list(outcomes))
    if as_json:
        emit({"jobs": [vars(job) | {"built": outcomes[job.name] == "built"} for job in listed]})
    else:
        say("\n".join(jobs.submitted(job, outcomes[job.name]) for job in listed))


def _known(pipeline: "Pipeline", names: list[str]) -> list[str]:
    from cdcctl.jobs import job_control

    return list(dict.fromkeys(job_control.find(pipeline.home, name).name for name in names))


def _set_running(names: list[str], *, running: bool, as_json: bool) -> None:
    from cdcctl.cli.screens import progress
    from cdcctl.jobs import job_control

    pipeline = options.running()
    names = _known(pipeline, names)
    with progress.shown(log_steps=False) as shown, shown.step("Starting" if running else "Stopping"):
        job_control.set_running(pipeline.home, names, running=running)
    _show(pipeline, names, as_json=as_json)


@app.command(epilog=examples("flink submit by_status.sql", "flink submit jobs/*.sql", "flink submit totals.py"))
def submit(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="Each a SELECT, a script, a Python job or a jar.")
    ],
    name: Annotated[str | None, typer.Option("--name", metavar="NAME", help="Unset, the file's name.")] = None,
    main_class: Annotated[str | None, typer.Option("--class", metavar="NAME", help="A jar's main class.")] = None,
    arguments: Annotated[list[str] | None, typer.Option("--arg", metavar="TEXT", help="For a jar. Repeatable.")] = None,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Start a job. Its result is kept current in streams.NAME.

    Submitting the same file again changes nothing. A changed query rebuilds its result. Changed code goes on from its
    state, and asks before it drops state that does not fit.
    """
    from cdcctl.jobs import job_control, listed_jobs

    drafts, pipeline = job_control.read(files, name, main_class, arguments or []), options.running()
    with listed_jobs.adding(pipeline.home, drafts):
        _submit(pipeline, drafts, yes=yes, as_json=as_json)


@app.command("list")
def list_jobs(as_json: Json = False) -> None:
    """Show each job's state, and what it writes."""
    _show(options.pipeline(), None, as_json=as_json)


@app.command()
def stop(names: Names, as_json: Json = False) -> None:
    """Stop jobs with a savepoint. Their results stay as they are."""
    _set_running(names, running=False, as_json=as_json)


@app.command()
def start(names: Names, as_json: Json = False) -> None:
    """Resume stopped jobs, or build failed ones again."""
    _set_running(names, running=True, as_json=as_json)


@app.command(epilog=examples("flink remove by_status --yes"))
def remove(names: Names, yes: Yes = False, as_json: Json = False) -> None:
    """Delete jobs, with their state, slots, topics and tables in the warehouse."""
    from cdcctl.jobs import job_control, listed_jobs

    pipeline = options.running()
    names = _known(pipeline, names)
    options.confirm(
        f"Remove {', '.join(names)}, with their state, and the topics, tables and files made for them?", yes=yes
    )
    listed_jobs.remove(names)
    job_control.remove(pipeline.home, pipeline.runtime, pipeline.warehouses, names)
    emit({"removed": names}) if as_json else say(f"Removed {', '.join(names)}.")


@app.command(epilog=examples("flink explain by_status.sql", "flink explain order_revenue_by_category"))
def explain(
    what: Annotated[str, typer.Argument(metavar="FILE|JOB", help="A file to check, or a job.")], as_json: Json = False
) -> None:
    """Check a job without running it, and show its columns, key and plan."""
    from cdcctl.cli.screens import jobs, progress
    from cdcctl.jobs import job_control

    drafts = (
        job_control.read([Path(what)]) if Path(what).is_file() or what.lower().endswith((".sql", ".py", ".jar")) else []
    )
    pipeline = options.running()
    draft = drafts[0] if drafts else job_control.as_submitted(pipeline.home, what)
    with progress.shown(log_steps=False) as shown, shown.step(f"Checking {draft.job.file}"):
        explanation = job_control.explain(pipeline.home, pipeline.runtime, draft, shown)
    emit(jobs.explanation_document(explanation)) if as_json else say(jobs.explanation_text(explanation))


@app.command(epilog=examples("flink example", "flink example shipments_jdbc --print", "flink example pricing --copy ."))
def example(
    names: Annotated[list[str] | None, typer.Argument(metavar="[NAME]...", help="Without any, list them.")] = None,
    only_print: Annotated[bool, typer.Option("--print", help="Print the job's file, and run nothing.")] = False,
    copy_to: Annotated[
        Path | None, typer.Option("--copy", metavar="FOLDER", help="Copy its files there, and run nothing.")
    ] = None,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Run an example job on the demo, to which it adds tables."""
    from cdcctl.demo import job_examples

    names = list(dict.fromkeys(map(job_examples.known, names or [])))
    if not names:
        summaries = job_examples.summaries()
        emit({"examples": summaries}) if as_json else show(table(["EXAMPLE", ""], summaries.items()))
    elif only_print:
        texts = {name: job_examples.text(name) for name in names}
        emit({"sql": texts}) if as_json else print(*texts.values(), sep="\n", end="")
    elif copy_to:
        copied = [str(job_examples.copy(name, copy_to)) for name in names]
        emit({"copied": copied}) if as_json else say(f"Copied. Try: cdcctl flink submit {shlex.join(copied)}")
    else:
        pipeline = options.running()
        job_examples.prepare(pipeline, names)
        _submit(pipeline, list(map(job_examples.draft, names)), yes=yes, as_json=as_json)
        if job_examples.PRICING in names and not as_json:
            say("Try: cdcctl flink run pricing calendar 7")


@app.command(context_settings=_PASSING_ON, epilog=examples("flink run pricing calendar 7"))
def run(
    name: Annotated[str, typer.Argument(metavar="JOB", help="From `flink list`.")],
    words: Annotated[
        list[str] | None, typer.Argument(metavar="COMMAND [ARGUMENT]...", help="One of the job's.")
    ] = None,
) -> None:
    """Run one of the commands that came with a Python job."""
    from cdcctl.cli.screens import progress
    from cdcctl.jobs import job_control
    from cdcctl.jobs.programs import scripts

    pipeline, (command, *arguments) = options.running(), words or [""]
    job = job_control.find(pipeline.home, name)
    with progress.shown() as shown:
        scripts.fetch(pipeline.runtime, job, command, shown)
    with scripts.running(pipeline.runtime, job, command, arguments) as process:
        raise typer.Exit(process.wait())


@app.command(context_settings=_PASSING_ON, epilog=examples("flink test", "flink test test_totals.py -k delete"))
def test(
    arguments: Annotated[list[str] | None, typer.Argument(metavar="[ARGUMENT]...", help="For pytest.")] = None,
) -> None:
    """Run pytest where PyFlink and the harness are installed. It needs no pipeline."""
    from cdcctl import settings
    from cdcctl.cli.screens import progress
    from cdcctl.jobs.programs import scripts

    given = settings.load({})
    with progress.shown() as shown:
        path = scripts.test_path(given, arguments or [], shown)
    raise typer.Exit(1 if scripts.test(given, path, arguments or []) else 0)


@app.command(epilog=examples("flink page", "flink page --port 8090 --no-open"))
def page(port: pages.Port = None, open_browser: pages.Open = True, as_json: Json = False) -> None:
    """Serve Flink's own page, read-only, until Ctrl-C. Its address holds a token."""
    pipeline = options.running()
    if not pipeline.home.config.read().jobs:
        raise Unreachable("Flink runs only while there is a job.", "Start one with `cdcctl flink submit FILE`.")
    pages.serve(pipeline, "Flink's page", "flink/", port, open_browser=open_browser, as_json=as_json)


@app.command(epilog=examples("flink shell", "flink shell --file try.sql"))
def shell(
    file: Annotated[Path | None, typer.Option("--file", "-f", metavar="FILE", help="Run this, and exit.")] = None,
) -> None:
    """Open Flink's SQL client, with every captured table defined."""
    from contextlib import ExitStack, nullcontext

    from cdcctl.cli.screens import progress
    from cdcctl.jobs import flink_services, flink_shell

    pipeline = options.running()
    with ExitStack() as held:
        # Only starting Flink must not meet another command.
        alone = nullcontext() if pipeline.home.config.read().jobs else pipeline.home.exclusively("flink shell")
        with alone, progress.shown() as shown:
            held.enter_context(flink_services.running(pipeline.home, pipeline.runtime, shown))
        for label in flink_shell.trimmed_tables(pipeline.home, pipeline.runtime.kafka, pipeline.runtime.registry):
            say(f"{label} reads as empty until `cdcctl table resync {label}`: its topic was trimmed.", stderr=True)
        with progress.shown() as shown:
            pipeline.runtime.fetch(["flink-gateway"], shown)
        code = flink_shell.run(pipeline.home, pipeline.runtime, file)
    raise typer.Exit(1 if code else 0)
