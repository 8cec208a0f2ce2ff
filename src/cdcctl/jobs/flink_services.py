"""Flink runs only while there is a job, or a command that needs it."""

from collections.abc import Iterator
from contextlib import contextmanager

from cdcctl.lifecycle import startup
from cdcctl.lifecycle.pipeline import Pipeline
from cdcctl.progress import Progress
from cdcctl.runtimes.external import flink_checks
from cdcctl.runtimes.services import FLINK

# They are restarted if Flink has to take other ports than they know.
_DAEMONS = ("loader", "keeper", "watchdog")


@contextmanager
def running(pipeline: Pipeline, progress: Progress) -> Iterator[None]:
    try:
        if pipeline.clusters:
            flink_checks.require_ready(pipeline, progress)
        elif not pipeline.config.jobs:
            startup.prepare(pipeline, [*FLINK, *_DAEMONS], progress)
            pipeline.runtime.start([*FLINK, *_DAEMONS])
        startup.await_services(pipeline, FLINK, Progress() if pipeline.config.jobs else progress)
        yield
    finally:
        stop_if_unused(pipeline)


def stop_if_unused(pipeline: Pipeline) -> None:
    if not pipeline.config.jobs and pipeline.is_running():
        pipeline.runtime.stop(FLINK)
