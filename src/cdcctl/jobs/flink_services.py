"""Flink runs only while there is a job, or a command that needs it."""

from collections.abc import Iterator
from contextlib import contextmanager

from cdcctl.folder.home import Home
from cdcctl.progress import Progress
from cdcctl.runtimes import sequencing
from cdcctl.runtimes.base import Runtime
from cdcctl.runtimes.services import FLINK


@contextmanager
def running(home: Home, runtime: Runtime, progress: Progress) -> Iterator[None]:
    try:
        runtime.check_flink(progress)
        if not home.config.read().jobs:
            names = [*FLINK, *runtime.additions.services, *sequencing.DAEMONS]
            # The daemons are restarted if Flink has to take other ports than they know.
            sequencing.prepare(runtime, names, progress, stop_jobs=lambda: None)
            runtime.start(names)
        sequencing.await_services(home, runtime, FLINK, Progress() if home.config.read().jobs else progress)
        yield
    finally:
        stop_if_unused(home, runtime)


def stop_if_unused(home: Home, runtime: Runtime) -> None:
    if not home.config.read().jobs and home.is_running():
        runtime.stop(FLINK)
