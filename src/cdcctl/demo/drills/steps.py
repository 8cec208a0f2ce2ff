"""What drills share: load in the background, and the checks that they end with."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass

import psycopg

from cdcctl.demo import shop
from cdcctl.errors import Unhealthy, Unreachable
from cdcctl.folder import waiting
from cdcctl.lifecycle.pipeline import Pipeline
from cdcctl.progress import Progress
from cdcctl.verify.verifier import verify

PATIENCE = 180
_SHOP_RATE = 20


@dataclass(frozen=True)
class Step:
    name: str
    passed: bool
    detail: str


@contextmanager
def drilling(pipeline: Pipeline, command: str) -> Iterator[None]:
    pipeline.home.require_demo(f"`{command}`")
    pipeline.home.require_running()
    with pipeline.home.exclusively(command):
        waiting.wait(pipeline.home, PATIENCE)
        yield


@contextmanager
def in_background(work: Callable[[threading.Event], object]) -> Iterator[None]:
    """Does the work until the block ends, and takes it up again whenever the database is away, or a standby."""
    stop = threading.Event()

    def persist() -> None:
        while not stop.is_set():
            with suppress(Unreachable, psycopg.OperationalError, psycopg.errors.ReadOnlySqlTransaction):
                work(stop)
            stop.wait(0.3)

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(persist)
        try:
            yield
        finally:
            stop.set()
        running.result()


def shop_load(pipeline: Pipeline, seed: int | None) -> AbstractContextManager[None]:
    return in_background(lambda stop: shop.load(pipeline, _SHOP_RATE, None, seed, stop))


def verified(pipeline: Pipeline, patterns: list[str] | None = None) -> Step:
    """Compares the tables and the jobs' results with the source."""
    try:
        verdicts = verify(pipeline.home, pipeline.warehouses, patterns or [], PATIENCE, Progress())
    except Unhealthy as error:
        return Step("verify", passed=False, detail=error.message)
    if failed := [
        f"{verdict.table} is {verdict.state} in {verdict.warehouse}" for verdict in verdicts if not verdict.passed
    ]:
        return Step("verify", passed=False, detail="; ".join(failed))
    equal = [verdict for verdict in verdicts if verdict.state == "equal"]
    return Step(
        "verify", passed=True, detail=f"{len(equal)} tables equal the source: {sum(v.rows for v in equal):,} rows"
    )
