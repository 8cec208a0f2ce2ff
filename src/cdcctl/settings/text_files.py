"""Reads a file that the user wrote."""

import io
from pathlib import Path

from cdcctl.errors import UsageError


def decode(content: bytes, name: str) -> str:
    """UTF-8, with or without a BOM, and with any line ends."""
    fix = "Save it as UTF-8. In Windows PowerShell, write it with `Out-File -Encoding utf8`."
    try:
        text = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise UsageError(f"{name} is not UTF-8 text.", fix) from error
    if "\0" in text:  # As in UTF-16 without a BOM, which is valid UTF-8 too.
        raise UsageError(f"{name} is not UTF-8 text.", fix)
    return text


def read_text(path: Path) -> str:
    try:
        return decode(path.read_bytes(), str(path))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.", "Check the path and its permissions.") from error
