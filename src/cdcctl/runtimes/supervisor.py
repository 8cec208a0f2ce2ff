"""Runs processes on this machine, under supervisord."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
import xmlrpc.client
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

from cdcctl.clients.http import HttpService
from cdcctl.errors import CdcctlError
from cdcctl.folder import processes
from cdcctl.folder.files import write_if_changed
from cdcctl.folder.home import Home
from cdcctl.runtimes.services import ENVIRONMENT, KINDS, Launch
from cdcctl.templates import render
from cdcctl.value import digest

_STATES = {"RUNNING": "running", "STARTING": "running", "BACKOFF": "crashing", "FATAL": "failed", "EXITED": "crashing"}
_LAUNCHER = [sys.executable, "-P", str(Path(__file__).with_name("launch.py"))]
# Settings and passwords reach services through the folder alone.
_NOT_INHERITED = (
    "CDCCTL_",
    "PG",
    "JAVA_TOOL_OPTIONS",
    "_JAVA_OPTIONS",
    "JDK_JAVA_OPTIONS",
    "CLASSPATH",
    "FLINK_",
    "QUARKUS_",
)


@dataclass(frozen=True)
class Process:
    """`state` is running, stopped, crashing (it is being retried) or failed (retries ran out)."""

    state: str
    pid: int | None = None
    started_at: float = 0


def inherited_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith(_NOT_INHERITED)}


def _stop_signal(name: str) -> str:
    return KINDS[name].stop_signal if name in KINDS else "TERM"


class Supervisor:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._client: HttpService | None = None

    def _call(self, method: str, *arguments: Any) -> Any:
        url = f"http://127.0.0.1:{self._home.config.read().ports['supervisor']}"
        if self._client is None or self._client.url != url:
            self._client = HttpService(
                "supervisor", url, login=self._home.secrets.read().logins.of_service("supervisor")
            )
        body = xmlrpc.client.dumps(arguments, f"supervisor.{method}")
        return xmlrpc.client.loads(self._client.request("POST", "/RPC2", content=body).text)[0][0]

    def open(self) -> None:
        """Starts the supervisor, with no service yet."""
        if self._home.is_running():
            return
        self.end_strays()
        self._configure()
        subprocess.Popen(
            [*_LAUNCHER, "supervisor"],
            cwd=self._home.run,
            env=inherited_environment() | ENVIRONMENT | {"LAUNCH": shlex.join(_LAUNCHER)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            # It tells there of a log that it cannot write, and would die if that failed too, as on a full disk.
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        patiently = Retrying(
            retry=retry_if_exception_type(CdcctlError), wait=wait_fixed(0.05), stop=stop_after_delay(20), reraise=True
        )
        patiently(self._call, "getState")

    def _configure(self) -> None:
        signals = {name: _stop_signal(name) for name in (*KINDS, *self.of_jobs())}
        port, password = self._home.config.read().ports["supervisor"], self._home.secrets.read().api
        config = render("stack/templates/supervisord.conf", programs=signals, port=port, password=password)
        command = [sys.executable, "-P", "-m", "supervisor.supervisord", "-n", "-c", "supervisord.conf"]
        self.define("supervisor", Launch(command, {"supervisord.conf": config}))

    def of_jobs(self) -> list[str]:
        """The services that are defined for jobs. Only their names have a dot."""
        return sorted(path.stem for path in self._home.run.glob("*.*.json"))

    def add(self, names: Collection[str]) -> None:
        """Has the running supervisor take on services of jobs, which are defined."""
        if new := [name for name in names if name not in self.processes()]:
            self._configure()
            self._call("reloadConfig")
            for name in new:
                self._call("addProcessGroup", name)

    def remove(self, names: Collection[str]) -> None:
        """Stops services of jobs, and removes their definitions. Their logs stay."""
        while known := [name for name in names if name in self.processes()]:
            self.stop(known)
            for name in known:
                with suppress(xmlrpc.client.Fault):  # The healer has started it again.
                    self._call("removeProcessGroup", name)
        for name in names:
            shutil.rmtree(self._home.conf(name), ignore_errors=True)
            for path in self._home.run.glob(f"{name}.*"):
                path.unlink()

    def is_outdated(self) -> bool:
        """Whether it lacks services that an upgrade has added, or starts them through a file that is gone."""
        with suppress(psutil.Error):
            if process := processes.find(self._home.path, "supervisor"):
                python, _, script = shlex.split(process.environ()["LAUNCH"])
                return not (Path(python).exists() and Path(script).exists() and self.processes().keys() >= KINDS.keys())
        return False

    def define(self, name: str, launch: Launch, user: tuple[int, int] | None = None) -> bool:
        """Writes what a process is started from, and says whether that changed."""
        changed = write_files(self._home.conf(name), launch)
        fields = {key: value for key, value in vars(launch).items() if key != "files"}
        folder = "/" if user else str(self._home.conf(name))
        text = json.dumps({**fields, "files": digest(launch.files), "folder": folder, "user": user})
        return write_if_changed(self._home.run / f"{name}.json", text) or changed

    def processes(self) -> dict[str, Process]:
        if not self._home.is_running():
            return {}
        return {
            info["name"]: Process(_STATES.get(info["statename"], "stopped"), info["pid"] or None, info["start"])
            for info in self._call("getAllProcessInfo")
        }

    def start(self, names: Iterable[str]) -> None:
        for name in names:
            with suppress(xmlrpc.client.Fault):  # It runs already.
                self._call("startProcess", name, False)

    def stop(self, names: Collection[str]) -> None:
        """Stops them side by side, and returns when they are gone."""
        if self._home.is_running():
            for name in names:
                with suppress(xmlrpc.client.Fault):  # It is stopped already.
                    self._call("stopProcess", name, False)
        else:
            for name in names:
                self.signal(name, _stop_signal(name))
        self._see_off(names)
        # The supervisor starts nothing that it has yet to notice the end of.
        while any(process.pid and name in names for name, process in self.processes().items()):
            time.sleep(0.05)

    def _see_off(self, names: Collection[str]) -> None:
        for name in names:
            self.signal(name, "CONT")  # A frozen process cannot heed the request.
        deadline = time.monotonic() + 30
        while any(map(self._home.runs, names)):
            if time.monotonic() > deadline:
                for name in names:
                    self.signal(name, "KILL")
            time.sleep(0.05)

    def signal(self, name: str, signal_name: str) -> None:
        if process := processes.find(self._home.path, name):
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signal.Signals[f"SIG{signal_name}"])

    def end_strays(self) -> None:
        """Stops what outlived a supervisor that was killed."""
        self.stop([*KINDS, *self.of_jobs()])

    def close(self) -> None:
        self.signal("supervisor", "TERM")
        self._see_off(["supervisor"])
        self.end_strays()


def write_files(folder: Path, launch: Launch) -> bool:
    folder.mkdir(parents=True, exist_ok=True)
    return any([write_if_changed(folder / name, text) for name, text in launch.files.items()])  # noqa: C419
