"""Reads the services' logs."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from cdcctl.errors import UsageError
from cdcctl.folder import service_reports
from cdcctl.runtimes.base import Runtime


def choose(runtime: Runtime, service: str | None) -> list[str]:
    known = [*runtime.services, *service_reports.names(runtime.home)]
    if service is not None and service not in known and not runtime.log_file(Path(service).name).exists():
        raise UsageError(f"This pipeline has no service {service}.", f"Its services are {', '.join(known)}.")
    return [service] if service else known


def last_lines(runtime: Runtime, service: str, count: int) -> list[str]:
    return runtime.log(service).last_lines(count)


def follow(runtime: Runtime, services: list[str]) -> Iterator[tuple[str, str]]:
    """Each new line, with its service, for ever."""
    with ExitStack() as following:
        logs = {service: following.enter_context(closing(runtime.log(service))) for service in services}
        while True:
            for service, log in logs.items():
                yield from ((service, line) for line in log.new_lines())
            time.sleep(0.2)
