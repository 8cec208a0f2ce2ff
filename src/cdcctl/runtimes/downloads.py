"""Fetches the pinned packages into the cache, and refuses any file that differs from the lock."""

import errno
import hashlib
import json
import re
import shutil
import stat
import subprocess
import sys
import tempfile
import threading
import tomllib
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any

import platformdirs
from filelock import FileLock

from cdcctl import assets
from cdcctl.errors import CdcctlError, Unreachable
from cdcctl.progress import Progress
from cdcctl.settings import Settings
from cdcctl.value import digest

_MANIFEST = ".manifest.json"
_MIRRORS = {"maven": "CDCCTL_MAVEN_URL", "pypi": "pip's index-url"}
Locked = dict[str, Any]


def cache_folder(settings: Settings) -> Path:
    return settings.cache or platformdirs.user_cache_path("cdcctl")


def jar_name(package: str) -> str:
    """The file of a package that is one Maven jar."""
    (file,) = json.loads(assets.text("stack/lock.json"))[package]
    _, artifact, version = file["name"].split(":")
    return f"{artifact}-{version}.jar"


def _sha256(path: Path) -> str:
    with path.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def _stamp(path: Path) -> list[int]:
    return [path.stat().st_size, path.stat().st_mtime_ns]


def is_whole(folder: Path) -> bool:
    """Whether the folder was finished, and no file in it has since been removed or changed."""
    try:
        files = json.loads((folder / _MANIFEST).read_text())
        return all(_stamp(folder / name) == stamp or _sha256(folder / name) == sum_ for name, stamp, sum_ in files)
    except (OSError, ValueError):
        return False


def build_once(folder: Path, fill: Callable[[Path], None]) -> Path:
    """Fills a folder in the cache, so that it appears whole or not at all."""
    if is_whole(folder):
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not is_whole(folder):
            building = Path(f"{folder}.building")
            for stale in (folder, building):
                shutil.rmtree(stale, ignore_errors=True)
            building.mkdir()
            fill(building)
            files = [path for path in building.rglob("*") if path.is_file()]
            manifest = [(str(path.relative_to(building)), _stamp(path), _sha256(path)) for path in files]
            (building / _MANIFEST).write_text(json.dumps(manifest))
            # Containers read these as other users.
            for path in [building, *building.rglob("*")]:
                path.chmod(0o755 if path.stat().st_mode & stat.S_IXUSR else 0o644)
            building.rename(folder)
    return folder


class Packages:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.cache = cache_folder(settings)
        self._maven_url = settings.maven_url
        # Ctrl-C reaches the main thread only, which then sets this.
        self.abandoned = threading.Event()

    @cached_property
    def _lock(self) -> dict[str, list[Locked]]:
        lock: dict[str, list[Locked]] = json.loads(assets.text("stack/lock.json"))
        return lock

    def _unpack_rules(self, name: str) -> dict[str, str]:
        rules: dict[str, str] = tomllib.loads(assets.text("stack/packages.toml"))[name].get("unpack", {})
        return rules

    def path(self, name: str) -> Path:
        return self.cache / "fetched" / f"{name}-{digest(self._lock[name], self._unpack_rules(name))}"

    def bytes_to_fetch(self, name: str) -> int:
        return 0 if is_whole(self.path(name)) else sum(file["bytes"] for file in self._lock[name])

    def fetch(self, name: str, progress: Progress) -> Path:
        def fill(folder: Path) -> None:
            with (
                progress.step(f"Downloading {name}", self.bytes_to_fetch(name)) as advance,
                tempfile.TemporaryDirectory(dir=folder) as scratch,
                ThreadPoolExecutor(4) as pool,
            ):
                for file in pool.map(lambda file: self._download(file, Path(scratch), advance), self._lock[name]):
                    _unpack(file, folder, self._unpack_rules(name))

        return build_once(self.path(name), fill)

    def _download(self, file: Locked, scratch: Path, report: Callable[[int], None]) -> Path:
        def advance(count: int) -> None:
            if self.abandoned.is_set():
                raise KeyboardInterrupt
            report(count)

        advance(0)
        try:
            download = self.from_maven if file["from"] == "maven" else _from_pypi
            path = download(file["name"], scratch, advance)
        except (RuntimeError, ValueError, OSError) as error:
            if getattr(error, "errno", None) == errno.ENOSPC:
                raise
            raise Unreachable(
                f"Could not download {file['name']}: {error}",
                f"Check the network, or name a mirror in {_MIRRORS[file['from']]}; then run `cdcctl up` again.",
            ) from error
        found = _sha256(path)
        if found != file["sha256"]:
            size = path.stat().st_size
            how = f"was cut short, at {size} of {file['bytes']} bytes" if size < file["bytes"] else "was altered"
            raise CdcctlError(
                f"The download of {file['name']} {how}: its SHA-256 is {found}, not {file['sha256']}. It was not used.",
                "Run `cdcctl up` again. If this repeats, your mirror or proxy serves a different file.",
            )
        return path

    def from_maven(self, coordinate: str, scratch: Path, advance: Callable[[int], None]) -> Path:
        from jgo.maven import MavenContext, PythonResolver

        context = MavenContext(
            resolver=PythonResolver(progress_callback=lambda _name, _size: nullcontext(advance)),
            repo_cache=scratch,
            remote_repos={"mirror": self._maven_url.rstrip("/")} if self._maven_url else None,
            timeout=60,
        )
        group, artifact, version, classifier, packaging = [*coordinate.split(":"), "", "jar"][:5]
        component = context.project(group, artifact).at_version(version)
        return Path(component.artifact(classifier=classifier, packaging=packaging).resolve())


def _from_pypi(requirement: str, scratch: Path, advance: Callable[[int], None]) -> Path:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    options = ["--no-deps", "--only-binary=:all:", "--no-cache-dir", "--no-input", "--progress-bar=raw"]
    command = [sys.executable, "-m", "pip", "download", *options, "--dest", str(folder), requirement]
    done, last_line = 0, ""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as pip:
        for line in pip.stdout or ():
            if counted := re.match(r"Progress (\d+) of", line):
                advance(int(counted[1]) - done)
                done = int(counted[1])
            elif line.strip() and not last_line.startswith("ERROR"):
                last_line = line.strip()
    if pip.returncode:
        raise RuntimeError(last_line or "pip failed")
    return next(folder.iterdir())


def _unpack(file: Path, folder: Path, rules: dict[str, str]) -> None:
    if file.suffix == ".jar":
        file.rename(folder / file.name)
        return
    unpacked = Path(tempfile.mkdtemp(dir=file.parent)) if rules else folder
    with warnings.catch_warnings(
        action="ignore"
    ):  # Python 3.11.2 has no tar filters, and the sum vouches for the file.
        shutil.unpack_archive(file, unpacked, "zip" if file.suffix == ".whl" else None)
    for pattern, place in rules.items():
        (folder / place).mkdir(exist_ok=True)
        for member in unpacked.glob(pattern):
            member.rename(folder / place / member.name)
