"""Python environments of their own, for programs whose dependencies must not meet cdcctl's."""

import subprocess
import sys

from cdcctl.runtimes.downloads import cache_folder
from cdcctl.settings import Settings
from cdcctl.value import digest


def with_packages(*requirements):
    """Returns the folder of its programs."""
    folder = cache_folder(Settings()) / "tests" / f"python-{digest(requirements)}"
    if not (finished := folder / ".finished").exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", *requirements], check=True)
        finished.touch()
    return folder / "bin"
