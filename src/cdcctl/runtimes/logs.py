"""A service's log, wherever its runtime keeps it."""

import os
from abc import ABC, abstractmethod
from pathlib import Path

_BYTES_A_LINE = 2000


class Log(ABC):
    @abstractmethod
    def last_lines(self, count: int) -> list[str]: ...

    @abstractmethod
    def new_lines(self) -> list[str]:
        """What was written since the last call, without waiting. The first call only marks the place."""

    def close(self) -> None:  # noqa: B027
        """Ends the following that `new_lines` began."""


class FileLog(Log):
    def __init__(self, path: Path) -> None:
        self._path = path
        self._read_to: int | None = None

    def _size(self) -> int:
        return self._path.stat().st_size if self._path.exists() else 0

    def _read(self, start: int) -> bytes:
        if not self._path.exists():
            return b""
        with self._path.open("rb") as file:
            file.seek(start if start >= 0 else max(0, file.seek(0, os.SEEK_END) + start))
            return file.read()

    def last_lines(self, count: int) -> list[str]:
        content = self._read(-count * _BYTES_A_LINE) if count else b""
        return content.decode(errors="replace").splitlines()[-count:]

    def new_lines(self) -> list[str]:
        size = self._size()
        # A log that was rotated is read from its start.
        start = size if self._read_to is None else self._read_to if size >= self._read_to else 0
        lines, newline, _ = self._read(start).rpartition(b"\n")
        self._read_to = start + len(lines + newline)
        return lines.decode(errors="replace").splitlines()
