"""Makes one warehouse's disk look full, and no other's: the kernel refuses each write of its process to a file."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from cdcctl.demo.drills.steps import in_background
from cdcctl.folder import processes
from cdcctl.lifecycle.pipeline import Pipeline
from cdcctl.warehouses.base import Warehouse


def obstacle(pipeline: Pipeline, warehouse: Warehouse) -> str | None:
    if not hasattr(psutil.Process, "rlimit"):
        return "that takes Linux"
    if warehouse.file_writer is None or not pipeline.home.runs(warehouse.file_writer):
        return "no process of the pipeline on this machine writes its files"
    return None


@contextmanager
def refusing_writes(pipeline: Pipeline, warehouse: Warehouse) -> Iterator[None]:
    def limit(size: int | None) -> None:
        with suppress(psutil.NoSuchProcess):
            main = processes.find(pipeline.home.path, warehouse.file_writer or "")
            for process in [main, *main.children()] if main else ():
                _, most = process.rlimit(psutil.RLIMIT_FSIZE)
                process.rlimit(psutil.RLIMIT_FSIZE, (most if size is None else size, most))

    def keep_limited(stop: threading.Event) -> None:
        # A process that fails is started again.
        while not stop.wait(0.005):
            limit(0)

    try:
        with in_background(keep_limited):
            yield
    finally:
        limit(None)
