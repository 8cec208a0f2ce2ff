"""Finds the processes that a pipeline's folder has started, by the records that they leave in it."""

import json
from contextlib import suppress
from pathlib import Path

import psutil


def find(folder: Path, name: str) -> psutil.Process | None:
    """The process that was started under this name, if it still lives."""
    with suppress(OSError, ValueError, psutil.Error):
        pid, born, inode = json.loads((folder / "run" / f"{name}.pid").read_text())
        process = psutil.Process(pid)
        # The system's idea of a start time moves a little when its clock is set.
        same = abs(process.create_time() - born) < 2 or Path(process.cwd()).is_relative_to(folder.resolve() / "conf")
        if same and inode == (folder / "run").stat().st_ino and process.status() != psutil.STATUS_ZOMBIE:
            return process
    return None
