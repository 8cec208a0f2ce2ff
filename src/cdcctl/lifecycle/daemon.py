"""How a daemon starts: `python -m cdcctl.lifecycle.daemon SERVICE HOME`."""

import gc
import logging
import os
import signal
import sys
import threading
from pathlib import Path

from filelock import FileLock, Timeout

from cdcctl.kinds import LOADERS
from cdcctl.lifecycle.pipeline import Pipeline
from cdcctl.warehouses.loading.warehouse import LoadedWarehouse


def _run_keeper(pipeline: Pipeline, stopping: threading.Event) -> None:
    from cdcctl.keeper.loop import Keeper

    # A round makes objects for every table, which would have the collector walk all the lasting ones each time.
    gc.set_threshold(200_000)
    Keeper(pipeline.home, pipeline.runtime, pipeline.warehouses, pipeline.former_warehouses).run(stopping)
    os._exit(0)  # Its threads may be anywhere, and all that they do is safe to cut short.


def _run_loader(pipeline: Pipeline, service: str, stopping: threading.Event) -> None:
    from cdcctl.warehouses.loading.loader import Loader

    warehouse = pipeline.warehouse(next(kind for kind, loader in LOADERS.items() if loader == service))
    assert isinstance(warehouse, LoadedWarehouse)
    Loader(pipeline.home, pipeline.runtime.kafka, pipeline.runtime.kafka_login(), warehouse).run(stopping)


def main(name: str, folder: Path) -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    for chatty in ("httpx", "pyiceberg"):
        logging.getLogger(chatty).setLevel(logging.WARNING)
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)  # The loader says what came of its failures.
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    pipeline = Pipeline.at(folder)
    lock = FileLock(pipeline.home.run / f"{name}.lock")
    try:
        lock.acquire(timeout=1)
    except Timeout:
        raise SystemExit(f"A {name} already runs for {folder}, so this one is fenced off.") from None
    pipeline.runtime.stop_when_fenced()
    _run_keeper(pipeline, stopping) if name == "keeper" else _run_loader(pipeline, name, stopping)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
