"""What the services of Python jobs say of themselves."""

import time
from pathlib import Path

from cdcctl.folder.files import Document
from cdcctl.folder.home import Home
from cdcctl.value import Value

_SILENT_SECONDS = 60


class ServiceReport(Value):
    pid: int = 0
    at: float = 0
    counts: dict[str, float] = {}
    behind: float | None = None

    def shows_hang_of(self, pid: int | None) -> bool:
        return self.pid == pid and time.time() - self.at > _SILENT_SECONDS


def path(home: Home, service: str) -> Path:
    return home.run / f"{service}.report"


def names(home: Home) -> list[str]:
    """Of the services that should run."""
    return [name for state in home.job_states.read().jobs.values() for name in state.services]


def read(home: Home, service: str) -> ServiceReport:
    return Document(path(home, service), ServiceReport, durable=False).load()
