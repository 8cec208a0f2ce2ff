"""How a daemon starts: `python -m cdcctl.daemons.NAME HOME`."""

import logging
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from cdcctl.errors import CdcctlError
from cdcctl.lifecycle.pipeline import Pipeline
from cdcctl.runtimes.external.lease import Fenced, Lease

log = logging.getLogger(__name__)
_LEASE_SECONDS = 2
# Held for as long as the process lives.
_locks: list[FileLock] = []


def start() -> tuple[Pipeline, threading.Event]:
    """The pipeline, and an event that is set when the daemon is to stop."""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    logging.getLogger("httpx").setLevel(logging.WARNING)
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    pipeline = Pipeline.at(Path(sys.argv[1]))
    _be_the_only(Path(sys.argv[0]).stem, pipeline)
    if pipeline.lease:
        threading.Thread(target=_stop_when_fenced, args=(pipeline, pipeline.lease), daemon=True).start()
    return pipeline, stopping


def _be_the_only(name: str, pipeline: Pipeline) -> None:
    lock = FileLock(pipeline.home.run / f"{name}.lock")
    try:
        lock.acquire(timeout=1)
    except Timeout:
        raise SystemExit(f"A {name} already runs for {pipeline.home.path}, so this one is fenced off.") from None
    _locks.append(lock)


def _stop_when_fenced(pipeline: Pipeline, lease: Lease) -> None:
    while True:
        try:
            lease.confirm()
        except Fenced as fenced:
            log.error("%s", fenced.message)
            with suppress(OSError):
                pipeline.home.fenced.write_text(fenced.place)
            # It would only start the daemons again.
            pipeline.runtime.supervisor.signal("supervisor", "TERM")
            os.kill(os.getpid(), signal.SIGTERM)
            return
        except CdcctlError:
            pass  # The keeper's rounds fail and tell of it.
        time.sleep(_LEASE_SECONDS)
