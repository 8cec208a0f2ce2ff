"""Finds Java, Postgres, Prometheus and Grafana on this machine. All but Grafana can be fetched from conda-forge."""

import asyncio
import glob
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterable
from pathlib import Path

import platformdirs
from filelock import FileLock

from cdcctl.errors import CdcctlError, Unreachable, UsageError
from cdcctl.progress import Progress
from cdcctl.runtimes.downloads import cache_folder
from cdcctl.settings import Settings
from cdcctl.settings.core import DEMO_POSTGRES

JAVA = 21
OLDEST_POSTGRES = 14
FETCHED_POSTGRES = int(DEMO_POSTGRES.partition(".")[0])
_JAVA_PLACES = (
    "/usr/lib/jvm/*",
    "/opt/java/*",
    "/Library/Java/JavaVirtualMachines/*/Contents/Home",
    "/opt/homebrew/opt/openjdk*/libexec/openjdk.jdk/Contents/Home",
    "~/.sdkman/candidates/java/*",
)
_POSTGRES_PLACES = (
    "/usr/lib/postgresql/*/bin",
    "/usr/pgsql-*/bin",
    "/opt/homebrew/opt/postgresql*/bin",
    "/usr/local/opt/postgresql*/bin",
    "/Applications/Postgres.app/Contents/Versions/*/bin",
)
_FETCHED_PROMETHEUS = 2
_GRAFANA_PLACES = ("/usr/share/grafana/bin", "/opt/homebrew/opt/grafana/bin", "/usr/local/opt/grafana/bin")


def _places(patterns: Iterable[str], program: str, up: int) -> list[Path]:
    on_path = shutil.which(program)
    found = [Path(path) for pattern in patterns for path in sorted(glob.glob(os.path.expanduser(pattern)))]  # noqa: PTH111, PTH207
    return found + ([Path(on_path).resolve().parents[up]] if on_path else [])


def _java_version(home: Path) -> int:
    """The JDK's major version; 0 if this is no JDK."""
    release = home / "release"
    if not (release.is_file() and (home / "bin" / "javac").exists()):
        return 0
    found = re.search(r'JAVA_VERSION="(\d+)', release.read_text())
    return int(found[1]) if found else 0


def java_home(settings: Settings, progress: Progress) -> Path:
    if settings.java_home:
        if _java_version(settings.java_home) < JAVA:
            raise UsageError(
                f"CDCCTL_JAVA_HOME, {settings.java_home}, is not a JDK of version {JAVA} or newer.",
                "Correct it, or unset it to have one fetched.",
            )
        return settings.java_home
    homes = [Path(os.environ.get("JAVA_HOME", "/nonexistent")), *_places(_JAVA_PLACES, "javac", up=1)]
    if usable := [home for home in homes if _java_version(home) >= JAVA]:
        # The oldest is the one that the services' makers have tested most.
        return min(usable, key=_java_version)
    fix = f"Install a JDK, {JAVA} or newer, or name one in CDCCTL_JAVA_HOME."
    return from_conda("openjdk", JAVA, cache_folder(settings), settings, progress, fix) / "lib" / "jvm"


def _postgres_version(folder: Path) -> int:
    if not ((folder / "initdb").exists() and (folder / "postgres").exists()):
        return 0
    said = subprocess.run([folder / "postgres", "--version"], capture_output=True, text=True, check=False).stdout
    found = re.search(r"\) (\d+)", said)
    return int(found[1]) if found else 0


def postgres_bin(settings: Settings, progress: Progress, major: int | None) -> Path:
    """The folder of Postgres's programs. Data that one major version made opens in no other."""
    suits: Callable[[int], bool] = (lambda found: found == major) if major else (lambda found: found >= OLDEST_POSTGRES)
    wanted = f"Postgres {major}, which made the pipeline's data" if major else f"Postgres {OLDEST_POSTGRES} or newer"
    if settings.postgres_bin:
        if not suits(_postgres_version(settings.postgres_bin)):
            raise UsageError(
                f"CDCCTL_POSTGRES_BIN, {settings.postgres_bin}, does not hold the server of {wanted}.",
                "Correct it, or unset it to have one found or fetched.",
            )
        return settings.postgres_bin
    versions = {folder: _postgres_version(folder) for folder in _places(_POSTGRES_PLACES, "initdb", up=0)}
    if usable := [folder for folder, version in versions.items() if suits(version)]:
        return max(usable, key=versions.__getitem__)
    # Postgres will not run as root, and no other user can read root's cache.
    cache = platformdirs.site_cache_path("cdcctl") if os.geteuid() == 0 else cache_folder(settings)
    fix = f"Install {wanted}, or name its bin folder in CDCCTL_POSTGRES_BIN."
    return from_conda("postgresql", major or FETCHED_POSTGRES, cache, settings, progress, fix) / "bin"


def _named(program: Path, setting: str) -> Path:
    if not (program.is_file() and os.access(program, os.X_OK)):
        raise UsageError(f"{setting}, {program}, is not a program.", "Correct it, or unset it to have one looked for.")
    return program


def prometheus(settings: Settings, progress: Progress) -> Path:
    if settings.prometheus_program:
        return _named(settings.prometheus_program, "CDCCTL_PROMETHEUS_PROGRAM")
    if installed := shutil.which("prometheus"):
        return Path(installed).absolute()
    fetched = from_conda("prometheus", _FETCHED_PROMETHEUS, cache_folder(settings), settings, progress, "")
    return fetched / "bin" / "prometheus"


def grafana_home(program: Path) -> Path | None:
    """The folder of Grafana's pages and defaults."""
    prefix = program.resolve().parents[1]
    return next((home for home in (prefix, prefix / "share/grafana") if (home / "conf/defaults.ini").exists()), None)


def grafana(settings: Settings) -> Path | None:
    if program := settings.grafana_program:
        if not grafana_home(_named(program, "CDCCTL_GRAFANA_PROGRAM")):
            raise UsageError(
                f"CDCCTL_GRAFANA_PROGRAM, {program}, has no conf/defaults.ini beside its folder.",
                "Name the program in a whole installation of Grafana.",
            )
        return program
    # Before the PATH, where Linux's packages put a script that starts the system's own Grafana.
    installed = shutil.which("grafana", path=os.pathsep.join([*_GRAFANA_PLACES, *os.get_exec_path()]))
    return Path(installed).absolute() if installed and grafana_home(Path(installed)) else None


def from_conda(package: str, major: int | str, cache: Path, settings: Settings, progress: Progress, fix: str) -> Path:
    prefix = cache / "programs" / f"{package}-{major}"
    finished = prefix / ".finished"
    if finished.exists():
        return prefix
    from rattler import VirtualPackage, install, solve

    async def fetch() -> None:
        records = await solve(
            [settings.conda_channel], [f"{package} {major}.*"], virtual_packages=VirtualPackage.detect()
        )
        await install(records, prefix, cache_dir=cache / "conda", show_progress=False)

    prefix.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{prefix}.lock"), progress.step(f"Downloading {package} {major}"):
        try:
            asyncio.run(fetch())
        except Exception as error:  # rattler's errors share no base class.
            why = " ".join(str(error).replace("\nCaused by:", ":").split())[:300]
            raise Unreachable(f"Could not fetch {package} {major}: {why}", fix) from error
        finished.touch()
    return prefix


def run(command: list[str], what: str, **options: object) -> None:
    """Runs a one-off program, and tells how it failed."""
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)  # type: ignore[call-overload]
    if done.returncode:
        raise CdcctlError(f"Could not {what}: {(done.stderr or done.stdout).strip()[-2000:]}")
