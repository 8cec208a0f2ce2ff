"""The Python that runs jobs and their services, and the packages that they ask for. None of it meets cdcctl's own."""

import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from cdcctl import assets
from cdcctl.errors import Unreachable
from cdcctl.progress import Progress
from cdcctl.runtimes import programs
from cdcctl.runtimes.downloads import build_once, cache_folder
from cdcctl.settings import Settings
from cdcctl.value import digest

# The newest that PyFlink is built for.
PYTHON = "3.12"
LOCK = "stack/pyflink.lock"


class PythonEnvironments:
    def __init__(self, settings: Settings, progress: Progress | None = None) -> None:
        self._settings = settings
        self._progress = progress or Progress()
        self.folder = cache_folder(settings) / "python"

    def interpreter(self) -> Path:
        fix = "Check the network, or name a mirror in CDCCTL_CONDA_CHANNEL."
        return programs.from_conda("python", PYTHON, self.folder, self._settings, self._progress, fix) / "bin/python3"

    def pyflink(self) -> Path:
        options = ["--no-deps", "--require-hashes", "--requirement", str(assets.ROOT / LOCK)]
        return self._installed("PyFlink", digest(assets.text(LOCK)), options)

    def packages(self, requirements: Sequence[str], *, beside_pyflink: bool) -> list[Path]:
        """The folders to put on the path. Beside PyFlink, a package that it has too must be of its version."""
        if not requirements:
            return []
        locked = re.findall(r"(?m)^\w\S+", assets.text(LOCK)) if beside_pyflink else []
        with tempfile.NamedTemporaryFile("w") as constraints:
            print(*locked, sep="\n", file=constraints, flush=True)
            options = ["--constraint", constraints.name, "--", *requirements]
            return [self._installed(", ".join(requirements), digest(sorted(requirements), locked), options)]

    def _installed(self, title: str, stamp: str, options: Sequence[str]) -> Path:
        def fill(folder: Path) -> None:
            pip = [sys.executable, "-m", "pip", "--python", str(self.interpreter()), "install", "--no-input", "--quiet"]
            with self._progress.step(f"Installing {title}"):
                done = subprocess.run([*pip, "--target", folder, *options], capture_output=True, text=True, check=False)
            if done.returncode:
                errors = re.findall(r"(?im)^\s*error: (.*)", done.stderr) or [done.stderr.strip()[-300:]]
                raise Unreachable(
                    f"Could not install {title}: {errors[0][:300]}",
                    "Check the names and versions, and the network; or name a mirror in pip's index-url.",
                )

        return build_once(self.folder / f"packages-{digest(PYTHON, stamp)}", fill)
