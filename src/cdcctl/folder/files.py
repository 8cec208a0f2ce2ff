"""Files that are never seen half-written."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Generic, TypeVar

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from cdcctl.errors import CdcctlError

Model = TypeVar("Model", bound=BaseModel)
_CLOCK_TICK_SECONDS = 2


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields an empty file that only its owner can read. Once the block succeeds, it takes the path in one step."""
    handle, temporary = tempfile.mkstemp(dir=path.parent, prefix=".writing-")
    os.close(handle)
    try:
        yield Path(temporary)
        Path(temporary).replace(path)
    finally:
        Path(temporary).unlink(missing_ok=True)


def write(path: Path, content: str | bytes, *, durable: bool = True) -> None:
    with replacing(path) as temporary, temporary.open("wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
        if durable:
            file.flush()
            os.fsync(file.fileno())


def write_if_changed(path: Path, content: str | bytes) -> bool:
    if path.exists() and path.read_bytes() == (content.encode() if isinstance(content, str) else content):
        return False
    path.parent.mkdir(parents=True, exist_ok=True)
    write(path, content)
    return True


def is_locked(path: Path) -> bool:
    try:
        with FileLock(path, blocking=False):
            return False
    except Timeout:
        return True


class Document(Generic[Model]):
    """A JSON file that holds one model."""

    def __init__(self, path: Path, model: type[Model], *, durable: bool = True) -> None:
        self.path = path
        self._model = model
        self._durable = durable
        # One value, since threads share it.
        self._cached: tuple[object, bytes, Model] | None = None

    def load(self) -> Model:
        """A copy of one's own, to change and save; the model's defaults if there is no file."""
        return self._parse(self._bytes())

    def read(self) -> Model:
        """The latest content, shared between callers, and parsed only when it has changed."""
        version, cached = self._version(), self._cached
        if cached is None or version is None or version != cached[0]:
            content = self._bytes()
            value = cached[2] if cached and cached[1] == content else self._parse_shared(content)
            self._cached = cached = version, content, value
        return cached[2]

    def _version(self) -> tuple[int, int, int] | None:
        """None for a file so new that another write might leave it the same time."""
        with suppress(FileNotFoundError):
            found = self.path.stat()
            if time.time() - found.st_ctime > _CLOCK_TICK_SECONDS:
                return found.st_ino, found.st_size, found.st_ctime_ns
        return None

    def save(self, value: Model) -> None:
        content = self._dump(value)
        if content != self._bytes():
            write(self.path, content, durable=self._durable)

    def _dump(self, value: Model) -> bytes:
        return value.model_dump_json(indent=1 if self._durable else None).encode()

    def _parse_shared(self, content: bytes) -> Model:
        """For `read`, so it may have parts in common with earlier values."""
        return self._parse(content)

    def _bytes(self) -> bytes:
        try:
            return self.path.read_bytes()
        except FileNotFoundError:
            return b"{}"

    def _parse(self, content: bytes) -> Model:
        try:
            return self._model.model_validate_json(content)
        except ValidationError as error:
            if not self._durable:
                return self._model()  # A power cut may tear it, and it is written anew soon.
            fault = error.errors()[0]
            raise CdcctlError(
                f"{self.path} is damaged or missing: {' '.join([*map(str, fault['loc']), fault['msg']])}.",
                "Restore it from a backup of the pipeline's folder.",
            ) from None


class Unsaved(Document[Model]):
    """A value that stands in for a file's, for a plan."""

    def __init__(self, path: Path, value: Model) -> None:
        super().__init__(path, type(value))
        self._value = value

    def read(self) -> Model:
        return self._value
