"""Becomes a service: `python launch.py NAME`, in the pipeline's run folder.

Commands come from JSON, so that no path has to survive the supervisor's own quoting.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import psutil


def main(name: str) -> None:
    launch = json.loads(Path(f"{name}.json").read_text())
    # So that neither a later process with the same id is taken for it, nor a copy of the folder for its own.
    Path(f"{name}.pid").write_text(json.dumps([os.getpid(), psutil.Process().create_time(), Path().stat().st_ino]))
    os.chdir(launch["folder"])
    environment = {**os.environ, **launch["environment"]}
    if launch["user"]:
        os.setgroups([])
        os.setgid(launch["user"][1])
        os.setuid(launch["user"][0])
    if launch["prepare"] and not Path(launch["prepared"]).exists():
        subprocess.run(launch["prepare"], env=environment, check=True)
    os.execve(launch["command"][0], launch["command"], environment)


if __name__ == "__main__":
    main(sys.argv[1])
