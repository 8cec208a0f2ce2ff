"""Whether a pipeline's folder is the one that last ran it on this machine, or a copy of that one.

A copy has the same id, and so would take the original's slot, publication, containers and demo for its own.
"""

import json
from contextlib import suppress
from pathlib import Path

from cdcctl.errors import CdcctlError
from cdcctl.folder.home import Home


def _last_run(home: Home) -> tuple[Path, int] | None:
    """Where the folder was when its supervisor last started, and the inode that it had."""
    with suppress(FileNotFoundError, ValueError):
        conf = Path(json.loads((home.run / "supervisor.json").read_text())["folder"])
        return conf.parents[1], json.loads((home.run / "supervisor.pid").read_text())[2]
    return None


def has_run_elsewhere(home: Home) -> bool:
    """True of a copy, and of a folder that was moved to another disk or restored. A rename keeps the inode."""
    last = _last_run(home)
    return home.fenced.exists() or (last[1] != home.run.stat().st_ino if last else home.pipeline_state.path.exists())


def original(home: Home) -> Home | None:
    """The folder that runs the pipeline, if this one is a copy of it and it is to be seen from here."""
    last = _last_run(home)
    if home.fenced.exists():
        other = Home(Path(home.fenced.read_text()))
    elif last and has_run_elsewhere(home):
        other = Home(last[0])
    else:
        return None
    with suppress(OSError, CdcctlError):
        same = other.exists() and other.config.read().id == home.config.read().id
        if same and not other.path.samefile(home.path):
            return other
    return None
