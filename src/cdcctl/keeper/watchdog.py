"""Kills a keeper that has stopped working, so that the supervisor starts another. It imports little, to stay small."""

import sys
import time
from contextlib import suppress
from pathlib import Path

_SILENT_CHECKS = 25


def main(run: Path) -> None:
    seen, silent = None, 0
    while True:
        time.sleep(1)
        with suppress(OSError, ValueError):
            now = (run / "keeper.pid").read_text(), (run / "keeper.beat").stat().st_mtime_ns
            # Checks are counted, not seconds, so that a machine that slept has not been silent.
            seen, silent = now, silent + 1 if now == seen else 0
            if silent == _SILENT_CHECKS:
                from cdcctl.folder.home import Home
                from cdcctl.runtimes.supervisor import Supervisor

                print("Killing the keeper, which does not answer", flush=True)
                Supervisor(Home(run.parent)).signal("keeper", "KILL")


if __name__ == "__main__":
    main(Path(sys.argv[1]) / "run")
