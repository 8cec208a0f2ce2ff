"""A container's log, which the engine keeps."""

import os
import re
import subprocess
import time

from cdcctl.runtimes.compose import compose_engine as engine
from cdcctl.runtimes.compose.project import Project
from cdcctl.runtimes.logs import Log

_RETRY_SECONDS = 2
# Of one width, so that they sort as text.
_STAMPED = re.compile(r"^(\d{4}-\S+Z) (.*)$", re.MULTILINE)


class ContainerLog(Log):
    def __init__(self, project: Project, service: str) -> None:
        self._project = project
        self._service = service
        self._reader: subprocess.Popen[bytes] | None = None
        self._began_at = float("-inf")
        self._since = self._newest = ""
        self._unfinished = b""

    def _tail(self, count: int, *options: str) -> str:
        container = self._project.containers().get(self._service)
        return engine.ask("logs", f"--tail={count}", *options, container.id, merged=True).stdout if container else ""

    def last_lines(self, count: int) -> list[str]:
        return self._tail(count).splitlines()

    def new_lines(self) -> list[str]:
        if self._reader is None and time.monotonic() - self._began_at > _RETRY_SECONDS:
            self._begin()
        if self._reader is None or self._reader.stdout is None:
            return []
        ended = self._reader.poll() is not None
        lines, _, self._unfinished = (self._unfinished + (self._reader.stdout.read() or b"")).rpartition(b"\n")
        if ended:
            self.close()
        stamped = [line for line in _STAMPED.findall(lines.decode(errors="replace")) if line[0] > self._since]
        self._newest = max([self._newest, *(stamp for stamp, _ in stamped)])
        return [text for _, text in stamped]

    def _begin(self) -> None:
        """Docker's following ends when the container stops, so it is begun again from the newest line."""
        if not self._newest:
            last = _STAMPED.match(self._tail(1, "--timestamps"))
            self._newest = last[1] if last else "1971-01-01T00:00:00Z"
        self._began_at, self._since = time.monotonic(), self._newest
        if container := self._project.containers().get(self._service):
            command = [*engine.client(), "logs", "--follow", "--timestamps", f"--since={self._since}", container.id]
            self._reader = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
            assert self._reader.stdout is not None
            os.set_blocking(self._reader.stdout.fileno(), False)

    def close(self) -> None:
        if self._reader:
            with self._reader:
                self._reader.kill()
        self._reader, self._unfinished = None, b""
