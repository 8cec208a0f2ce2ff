"""Reads the services' logs."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from cdcctl import settings
from cdcctl.errors import UsageError
from cdcctl.folder.home import Home
from cdcctl.lifecycle.pipeline import Pipeline


def pipeline_here() -> Pipeline:
    """Also one whose first `up` failed, since its logs say why."""
    home = Home(settings.load().home)
    return Pipeline(home) if home.exists() else Pipeline.at(home.path)


def choose(pipeline: Pipeline, service: str | None) -> list[str]:
    known = pipeline.services
    if service is not None and service not in known and not pipeline.runtime.log_file(Path(service).name).exists():
        raise UsageError(f"This pipeline has no service {service}.", f"Its services are {', '.join(known)}.")
    return [service] if service else known


def last_lines(pipeline: Pipeline, service: str, count: int) -> list[str]:
    return pipeline.runtime.log(service).last_lines(count)


def follow(pipeline: Pipeline, services: list[str]) -> Iterator[tuple[str, str]]:
    """Each new line, with its service, for ever."""
    with ExitStack() as following:
        logs = {service: following.enter_context(closing(pipeline.runtime.log(service))) for service in services}
        while True:
            for service, log in logs.items():
                yield from ((service, line) for line in log.new_lines())
            time.sleep(0.2)
