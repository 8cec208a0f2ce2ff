"""The example jobs, and the tables that they add to the demo."""

import shutil
import subprocess
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from cdcctl import assets
from cdcctl.clients import postgres
from cdcctl.errors import CdcctlError, UsageError
from cdcctl.jobs import job_control
from cdcctl.jobs.programs import scripts
from cdcctl.keeper import control
from cdcctl.lifecycle.pipeline import Pipeline
from cdcctl.source.connecting import connect_to_source

PRICING = "pricing"
TARGET_DATABASE = "shipping"
_WRITES_TO_TARGET = "shipments_jdbc"
# The script that makes them, and the tables that examples read.
_SHIPMENTS_TABLES = "sql/demo/shipments.sql", ("shipments", "orders")
_PRICING_TABLES = "examples/pricing/tables.sql", ("flats", "invoice_lines")


def _paths() -> dict[str, Path]:
    in_sql = sorted((assets.ROOT / "sql" / "examples").glob("*.sql"))
    return {path.stem: path for path in (*in_sql, assets.ROOT / "examples" / PRICING / f"{PRICING}.py")}


def text(name: str) -> str:
    return _paths()[name].read_text("utf-8")


def summaries() -> dict[str, str]:
    """By name: the comment with which each example starts."""
    return {name: text(name).partition("\n")[0].strip('-" ') for name in _paths()}


def known(wanted: str) -> str:
    if (name := wanted.lower().replace("-", "_")) not in _paths():
        raise UsageError(f"There is no example {wanted}.", f"The examples are {', '.join(_paths())}.")
    return name


def draft(name: str) -> job_control.Draft:
    return (
        job_control.read([_paths()[name]])[0] if name == PRICING else job_control.draft(text(name), f"{name}.sql", name)
    )


def copy(name: str, folder: Path) -> Path:
    """Returns the file to submit."""
    path = _paths()[name]
    if (target := folder / (name if name == PRICING else path.name)).exists():
        raise UsageError(f"{target} is there already.", "Name another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    if name != PRICING:
        return Path(shutil.copyfile(path, target))
    return Path(shutil.copytree(path.parent, target, ignore=shutil.ignore_patterns("__pycache__", ".*"))) / path.name


def prepare(pipeline: Pipeline, names: list[str]) -> None:
    pipeline.home.require_demo("`flink example`")
    needed = dict(_PRICING_TABLES if name == PRICING else _SHIPMENTS_TABLES for name in names)
    with connect_to_source(pipeline.home, plain=True) as shop:
        for script, tables in needed.items():
            if not postgres.value(shop, "SELECT to_regclass(%s)", f"public.{tables[0]}"):
                shop.execute(assets.text(script))
        if _WRITES_TO_TARGET in names and _WRITES_TO_TARGET not in pipeline.home.config.read().jobs:
            if not postgres.value(shop, "SELECT 1 FROM pg_database WHERE datname = %s", TARGET_DATABASE):
                shop.execute(f"CREATE DATABASE {TARGET_DATABASE}")
            with postgres.connect(pipeline.home.source_parameters | {"dbname": TARGET_DATABASE}, plain=True) as target:
                target.execute(assets.text("sql/demo/shipping.sql"))
    if missing := [
        name for tables in needed.values() for name in tables if not pipeline.home.selection.follows("public", name)
    ]:
        control.follow(pipeline.home, [f"public.{name}" for name in missing], wanted=True)


@contextmanager
def loading(
    pipeline: Pipeline, rate: float, duration: float | None, seed: int | None, stop: threading.Event
) -> Iterator[None]:
    """Runs the `load` command of each running job that has one, meanwhile."""
    given = {"--rate": rate, "--duration": duration, "--seed": seed}
    arguments = [f"{option}={value}" for option, value in given.items() if value is not None]
    jobs = [job for job in pipeline.home.config.read().jobs.values() if job.running and "load" in scripts.commands(job)]
    with ExitStack() as started:
        running = {
            job.name: started.enter_context(
                scripts.running(pipeline.runtime, job, "load", arguments, subprocess.DEVNULL)
            )
            for job in jobs
        }
        try:
            yield
            while not stop.wait(0.1) and any(process.poll() is None for process in running.values()):
                pass
            failed = [name for name, process in running.items() if process.poll() and not stop.is_set()]
        finally:
            for process in running.values():
                process.terminate()
    if failed:
        raise CdcctlError(f"The load of the job {failed[0]} failed.", "Its own words are above.")
