"""Makes one warehouse's disk look full, and no other's: the kernel refuses each write of its process to a file."""

import shutil
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from cdcctl.demo.drills.steps import in_background
from cdcctl.folder import processes
from cdcctl.lifecycle.pipeline import Pipeline
from cdcctl.warehouses.base import Warehouse


def obstacle(pipeline: Pipeline, warehouse: Warehouse) -> str | None:
    if not shutil.which("prlimit"):
        return "that takes Linux's prlimit"
    if warehouse.file_writer is None or not pipeline.home.runs(warehouse.file_writer):
        return "no process of the pipeline on this machine writes its files"
    return None


def _limit(main: psutil.Process | None, size: str) -> None:
    """As the process's own user, since root starts Postgres as another."""
    with suppress(psutil.NoSuchProcess):
        owner = (main.uids().real, main.gids().real) if main else (None, None)
        for process in [main, *main.children()] if main else ():
            command = ["prlimit", f"--pid={process.pid}", f"--fsize={size}:"]
            subprocess.run(command, user=owner[0], group=owner[1], capture_output=True)  # It may have ended.


@contextmanager
def refusing_writes(pipeline: Pipeline, warehouse: Warehouse) -> Iterator[None]:
    def writer() -> psutil.Process | None:
        return processes.find(pipeline.home.path, warehouse.file_writer or "")

    def keep_limited(stop: threading.Event) -> None:
        limited = None
        # A process that fails is started again.
        while not stop.wait(0.005):
            if (now := writer()) != limited:
                _limit(limited := now, "0")

    try:
        with in_background(keep_limited):
            yield
    finally:
        # Twice, for a child that was started meanwhile.
        for _ in range(2):
            _limit(writer(), "unlimited")
