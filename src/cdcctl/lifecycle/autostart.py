"""Has systemd or launchd start the pipeline at boot, and again if its supervisor dies."""

import getpass
import os
import plistlib
import shutil
import subprocess
import sys
from abc import ABC, abstractmethod
from pathlib import Path

import platformdirs
from filelock import FileLock

from cdcctl.errors import CdcctlError, UsageError
from cdcctl.folder.files import is_locked
from cdcctl.folder.home import Home
from cdcctl.runtimes import programs
from cdcctl.templates import render

_COMMAND = [sys.executable, "-m", "cdcctl", "up", "--foreground"]
# What tells `up` where its programs and their settings are. None is a secret.
_INHERITED = ("PATH", "JAVA_HOME", "DOCKER_HOST", "DOCKER_CONTEXT", "XDG_CACHE_HOME", "PYTHONPATH")


def _environment(home: Home) -> dict[str, str]:
    return {name: os.environ[name] for name in _INHERITED if name in os.environ} | {"CDCCTL_HOME": str(home.path)}


def _systemd_word(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%").replace("\n", "\\n") + '"'


def systemd_unit(home: Home, *, system: bool, environment: dict[str, str] | None = None) -> str:
    variables = environment or {"CDCCTL_HOME": str(home.path)}
    return render(
        "stack/cdcctl.service",
        user=getpass.getuser() if system else None,
        folder=str(Path.cwd()).replace("%", "%%"),
        environment=[_systemd_word(f"{name}={value}") for name, value in variables.items()],
        command=" ".join([_systemd_word(_COMMAND[0]).replace("$", "$$"), *_COMMAND[1:]]),
    )


class Service(ABC):
    """Of the whole system if root installs it, and else of the user."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._is_system = os.geteuid() == 0
        self.name = f"cdcctl-{home.config.read().id}"

    @property
    @abstractmethod
    def path(self) -> Path: ...

    @abstractmethod
    def text(self) -> str: ...

    @abstractmethod
    def _enable(self) -> None: ...

    @abstractmethod
    def _disable(self) -> None: ...

    def install(self) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        was_there = self.path.exists()
        self.path.write_text(self.text())
        try:
            self._enable()
        except CdcctlError:
            if not was_there:
                self.path.unlink()
            raise

    def uninstall(self) -> bool:
        """Returns whether it was installed."""
        if was_there := self.path.exists():
            self._disable()
            self.path.unlink()
        return was_there


class Systemd(Service):
    @property
    def path(self) -> Path:
        folder = Path("/etc/systemd/system") if self._is_system else platformdirs.user_config_path("systemd") / "user"
        return folder / f"{self.name}.service"

    def text(self) -> str:
        return systemd_unit(self._home, system=self._is_system, environment=_environment(self._home))

    def _systemctl(self, *arguments: str) -> None:
        if not shutil.which("systemctl"):
            raise UsageError(
                "This machine has no systemd.", "Have what it has instead run `cdcctl up --foreground` in this folder."
            )
        programs.run(
            ["systemctl", *([] if self._is_system else ["--user"]), *arguments], f"run systemctl {arguments[0]}"
        )

    def _enable(self) -> None:
        self._systemctl("daemon-reload")
        if not self._is_system:
            programs.run(["loginctl", "enable-linger"], "let your services run while you are logged out")
        self._systemctl("enable", "--now", self.name)

    def _disable(self) -> None:
        self._systemctl("disable", "--now", self.name)


class Launchd(Service):
    @property
    def path(self) -> Path:
        folder = Path("/Library/LaunchDaemons") if self._is_system else Path.home() / "Library/LaunchAgents"
        return folder / f"{self.name}.plist"

    @property
    def _domain(self) -> str:
        return "system" if self._is_system else f"gui/{os.getuid()}"

    def text(self) -> str:
        job = {
            "Label": self.name,
            "ProgramArguments": _COMMAND,
            "WorkingDirectory": str(Path.cwd()),
            "EnvironmentVariables": _environment(self._home),
            "RunAtLoad": True,
            "KeepAlive": {"SuccessfulExit": False},
            "ThrottleInterval": 30,
            "ExitTimeOut": 180,
            "Umask": 0o077,
            "StandardErrorPath": str(self._home.logs / "service.log"),
        }
        return plistlib.dumps(job).decode()

    def _enable(self) -> None:
        # It fails if the job is loaded already. If it fails otherwise, so does the next.
        subprocess.run(["launchctl", "bootstrap", self._domain, self.path], capture_output=True, check=False)
        programs.run(["launchctl", "kickstart", f"{self._domain}/{self.name}"], "start the service")

    def _disable(self) -> None:
        subprocess.run(["launchctl", "bootout", f"{self._domain}/{self.name}"], capture_output=True, check=False)


def service(home: Home) -> Service:
    return Launchd(home) if sys.platform == "darwin" else Systemd(home)


def watch_lock(home: Home) -> FileLock:
    """`up --foreground` holds it."""
    return FileLock(home.run / "foreground.lock")


def is_watched(home: Home) -> bool:
    return is_locked(Path(watch_lock(home).lock_file))
