"""`backup` and `restore`: the pipeline's folder as one file, without what belongs to this machine.

It is a zip of files in age's format. `key.age` holds their key, under the passphrase: age's libraries can stream a
file only under a key, and the warehouse may be larger than memory. A backup without `key.age` is not encrypted.
"""

import json
import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pyrage

from cdcctl.errors import UsageError
from cdcctl.folder import files
from cdcctl.folder.home import Home
from cdcctl.kinds import LOADERS
from cdcctl.lifecycle.pipeline import Pipeline
from cdcctl.progress import Progress
from cdcctl.runtimes import sequencing

_KEPT = (
    "*.json",
    "keys/*",
    "jars/*",
    "warehouse/cdcctl.duckdb",
    "warehouse/cdcctl.duckdb.wal",
    "warehouse/iceberg/**/*",
)
_KEY, _ENCRYPTED = "key.age", ".age"
_DAMAGE = (zipfile.BadZipFile, zlib.error, pyrage.DecryptError, KeyError, ValueError, TypeError)
_WRITERS = (("watchdog", "keeper"), tuple(LOADERS.values()))


@contextmanager
def _at_rest(pipeline: Pipeline, progress: Progress) -> Iterator[None]:
    """The connector and the jobs go on meanwhile."""
    runtime = pipeline.runtime
    running = [[name for name in group if pipeline.home.runs(name)] for group in _WRITERS]
    try:
        for names in running:
            runtime.stop(names)
        yield
    finally:
        for names in filter(None, reversed(running)):
            runtime.start(names)
    if names := [name for group in running for name in group if name != "watchdog"]:
        sequencing.await_services(pipeline.home, pipeline.runtime, names, progress)


def require_possible(pipeline: Pipeline, target: Path) -> None:
    home = pipeline.home
    if pipeline.runtime.owns_services:
        raise UsageError(
            "Only a pipeline on external clusters can be backed up, since here the topics would be left behind.",
            "`cdcctl export` saves the warehouse.",
        )
    if target.is_dir() or not target.parent.is_dir() or target.resolve().is_relative_to(home.path.resolve()):
        raise UsageError(f"A backup cannot be written to {target}.", f"Name a file in a folder, outside {home.path}.")


def back_up(pipeline: Pipeline, target: Path, passphrase: str, progress: Progress) -> int:
    """Returns the file's size."""
    home, key = pipeline.home, pyrage.x25519.Identity.generate()
    locked_key = pyrage.passphrase.encrypt(f"{key}\n".encode(), passphrase)
    with home.exclusively("backup"), files.replacing(target) as temporary, temporary.open("wb") as file:
        with _at_rest(pipeline, progress), progress.step("Writing the backup"), zipfile.ZipFile(file, "w") as archive:
            archive.writestr(_KEY, locked_key)
            for path in sorted(path for pattern in _KEPT for path in home.path.glob(pattern) if path.is_file()):
                name = f"{path.relative_to(home.path)}{_ENCRYPTED}"
                with path.open("rb") as clear, archive.open(name, "w", force_zip64=True) as member:
                    pyrage.encrypt_io(clear, member, [key.to_public()])
        file.flush()
        os.fsync(file.fileno())
    return target.stat().st_size


def restore(source: Path, home: Home, passphrase: Callable[[], str]) -> Pipeline:
    if home.path.is_file() or any(home.path.glob("*")):
        raise UsageError(f"{home.path} is not empty.", "Restore in another folder, or run `cdcctl destroy` first.")
    home.path.parent.mkdir(parents=True, exist_ok=True)
    # Beside its place, so that an interrupted restore leaves no half of a pipeline.
    arriving = Home(Path(tempfile.mkdtemp(dir=home.path.parent, prefix=".cdcctl-restoring-")))
    try:
        _unpack(source, arriving, passphrase)
        arriving.create()
        with arriving.editing() as config:
            config.ports = {}
            # These name places on the machine that it came from.
            config.settings = {k: v for k, v in config.settings.items() if k not in ("cache", "java_home")}
        arriving.path.replace(home.path)
    finally:
        shutil.rmtree(arriving.path, ignore_errors=True)
    return Pipeline(home)


def _unpack(source: Path, home: Home, passphrase: Callable[[], str]) -> None:
    try:
        with zipfile.ZipFile(source) as archive:
            if _KEY in archive.namelist():
                _decrypt(archive, home, _key(archive, source, passphrase()))
            elif home.config.path.name in archive.namelist():
                archive.extractall(home.path)
        is_external = json.loads(home.config.path.read_bytes())["settings"]["runtime"] == "external"
    except (*_DAMAGE, FileNotFoundError) as error:
        raise _no_backup(source) from error
    if not (is_external and home.exists()):
        raise _no_backup(source)
    for path in home.path.rglob("*"):
        path.chmod(0o700 if path.is_dir() else 0o600)


def _key(archive: zipfile.ZipFile, source: Path, passphrase: str) -> pyrage.x25519.Identity:
    try:
        text = pyrage.passphrase.decrypt(archive.read(_KEY), passphrase).decode()
    except pyrage.DecryptError:
        raise UsageError(f"The passphrase does not open {source}.", "Give the one that `backup` was given.") from None
    return pyrage.x25519.Identity.from_str(text.strip())


def _decrypt(archive: zipfile.ZipFile, home: Home, key: pyrage.x25519.Identity) -> None:
    for name in (name for name in archive.namelist() if name != _KEY):
        encrypted = Path(archive.extract(name, home.path))
        pyrage.decrypt_file(str(encrypted), str(encrypted).removesuffix(_ENCRYPTED), [key])
        encrypted.unlink()


def _no_backup(source: Path) -> UsageError:
    return UsageError(f"{source} is damaged, or is no backup of a pipeline.", "Name a file that `cdcctl backup` wrote.")
