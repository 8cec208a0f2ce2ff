"""Files that are never seen half-written."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Generic, TypeVar

from pydantic import BaseModel, ValidationError

from cdcctl.errors import CdcctlError

Model = TypeVar("Model", bound=BaseModel)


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


class Document(Generic[Model]):
    """A JSON file that holds one model."""

    def __init__(self, path: Path, model: type[Model], *, durable: bool = True) -> None:
        self.path = path
        self._model = model
        self._durable = durable
        self._cached: tuple[bytes, Model] | None = None

    def load(self) -> Model:
        """A copy of one's own, to change and save; the model's defaults if there is no file."""
        return self._parse(self._bytes())

    def read(self) -> Model:
        """The latest content, shared between callers, and parsed only when it has changed."""
        content, cached = self._bytes(), self._cached
        if cached is None or cached[0] != content:
            self._cached = cached = content, self._parse(content)
        return cached[1]

    def save(self, value: Model) -> None:
        content = value.model_dump_json(indent=1 if self._durable else None).encode()
        if content != self._bytes():
            write(self.path, content, durable=self._durable)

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
