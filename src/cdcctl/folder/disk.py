"""Room on the pipeline's disk."""

import shutil
from pathlib import Path

from cdcctl.errors import CdcctlError, Unhealthy
from cdcctl.folder.home import Home
from cdcctl.settings import PREFIX

# Enough for the services to finish what they hold, and to shut down cleanly.
RESERVE_BYTES = 256 * 10**6


def free_bytes(home: Home) -> int:
    return shutil.disk_usage(home.path).free


def shortage(home: Home) -> Unhealthy | None:
    free = free_bytes(home)
    if free >= RESERVE_BYTES:
        return None
    return Unhealthy(
        f"The disk of {home.path} is full, with {free // 10**6} MB left, so the source is not being read.",
        "Make room. The pipeline then goes on by itself, and loses nothing; meanwhile the slot holds the source's WAL.",
    )


def require_room(folder: Path, needed: int, purpose: str, setting: str) -> None:
    existing = next(path for path in [folder, *folder.parents] if path.exists())
    free = shutil.disk_usage(existing).free
    if free < needed:
        raise CdcctlError(
            f"There is too little disk for {purpose}: {folder} has {free // 10**6} MB free, "
            f"and needs {needed // 10**6} MB.",
            f"Make room, or point {PREFIX}{setting} at a larger disk.",
        )
