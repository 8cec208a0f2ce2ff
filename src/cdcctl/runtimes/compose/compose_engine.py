"""Whether there is a Docker engine that can run a pipeline, and what its failures mean."""

import json
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from cdcctl.errors import CdcctlError, Unreachable

OLDEST_COMPOSE = (2, 20)
_ANSWER_SECONDS = 20
_OR_LOCAL = "A new pipeline can run without Docker: `cdcctl up --runtime local`."


class EngineStopped(Unreachable):
    """So no container runs."""


class NotRunning(CdcctlError):
    """A container stopped just before it was to be signalled."""


@dataclass(frozen=True)
class Engine:
    memory_mb: int
    # Root in its containers is this user on this machine.
    root_is_user: bool = False
    # Its containers run in a virtual machine, as Docker Desktop's do.
    virtual: bool = False
    remaps_users: bool = False
    selinux: bool = False

    def require_memory(self, needed_mb: int) -> None:
        if self.memory_mb < needed_mb:
            raise CdcctlError(
                f"Docker has too little memory: the containers need about {needed_mb} MB, "
                f"and it has {self.memory_mb} MB.",
                f"Give it more; in Docker Desktop that is under Settings, Resources. {_OR_LOCAL}",
            )


def client() -> list[str]:
    """How to call `docker`."""
    if not (found := shutil.which("docker")):
        raise EngineStopped("Docker is not installed: there is no `docker` on the PATH.", f"Install it. {_OR_LOCAL}")
    # Compose reads its working folder as a URL, and fails on a % in it.
    return ["/bin/sh", "-c", 'cd / && exec "$0" "$@"', found] if "%" in str(Path.cwd()) else [found]


def ask(*arguments: str, merged: bool = False) -> "subprocess.CompletedProcess[str]":
    """For questions, which need a time limit and a quick start. python-on-whales gives neither."""
    try:
        return subprocess.run(
            [*client(), *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT if merged else subprocess.PIPE,
            errors="replace",
            timeout=_ANSWER_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise Unreachable(
            f"Docker's engine did not answer within {_ANSWER_SECONDS} s.", f"Restart it. {_OR_LOCAL}"
        ) from None


def answer(*arguments: str) -> str:
    done = ask(*arguments)
    if done.returncode:
        raise explained(done.stderr, f"answer `docker {arguments[0]}`")
    return done.stdout.strip()


def find() -> Engine:
    """The engine that `docker` talks to, if a pipeline can run on it."""
    endpoint = urlsplit(answer("context", "inspect", "--format", "{{.Endpoints.docker.Host}}"))
    if endpoint.scheme != "unix" and endpoint.hostname not in ("localhost", "127.0.0.1", "::1"):
        raise Unreachable(
            f"Docker's engine is on another machine, {endpoint.hostname}, which cannot mount this one's files.",
            f"Unset DOCKER_HOST, or choose a local engine with `docker context use`. {_OR_LOCAL}",
        )
    answer("version")  # Some versions of `docker info` succeed without an engine.
    info = json.loads(answer("info", "--format", "{{json .}}"))
    if info.get("OSType") != "linux":
        raise Unreachable(
            "`docker` does not lead to a Docker engine for Linux containers.", f"Switch to one. {_OR_LOCAL}"
        )
    _require_compose()
    options = {option.split(",")[0].removeprefix("name=") for option in info.get("SecurityOptions") or ()}
    virtual = sys.platform != "linux" or "Docker Desktop" in info["OperatingSystem"]
    # WSL shares files with their owners unchanged; other virtual machines give them to root.
    in_wsl = "microsoft" in info["KernelVersion"].lower()
    return Engine(
        memory_mb=info["MemTotal"] >> 20,
        root_is_user="rootless" in options or (virtual and not in_wsl),
        virtual=virtual,
        remaps_users="userns" in options,
        selinux="selinux" in options,
    )


def default_runtime() -> str:
    try:
        find()
    except CdcctlError:
        return "local"
    return "compose"


def _require_compose() -> None:
    done = ask("compose", "version", "--short")
    fix = f"Install Docker's Compose plugin, {OLDEST_COMPOSE[0]}.{OLDEST_COMPOSE[1]} or newer. {_OR_LOCAL}"
    if done.returncode:
        raise Unreachable("Docker has no `compose` command.", fix)
    # Some builds give no number.
    version = re.match(r"v?(\d+)\.(\d+)", done.stdout)
    if version and (int(version[1]), int(version[2])) < OLDEST_COMPOSE:
        raise CdcctlError(f"Docker Compose {done.stdout.strip()} is too old.", fix)


def last_words(said: str) -> str:
    lines = [line.strip() for line in said.splitlines() if line.strip()]
    return (lines or ["it gave no reason"])[-1].removeprefix("Error response from daemon: ").rstrip(".")[:600]


def explained(said: str, attempt: str) -> CdcctlError:
    """The error for what Docker said when it failed."""
    if re.search(r"permission denied while trying to connect", said, re.IGNORECASE):
        return Unreachable(
            "This user has no permission to use Docker's socket.",
            f"Add the user to the docker group and log in again, or set up rootless Docker. {_OR_LOCAL}",
        )
    if re.search(r"(cannot|failed to) connect to the docker|docker daemon is not running", said, re.IGNORECASE):
        return EngineStopped("Docker's engine is not running.", f"Start it, or Docker Desktop. {_OR_LOCAL}")
    if re.search(r"port is already allocated|address already in use|ports are not available", said, re.IGNORECASE):
        port = re.search(r"\d+\.\d+\.\d+\.\d+:(\d+)", said)
        return CdcctlError(
            f"{f'Port {port[1]}' if port else 'A port'} is in use, so Docker could not publish it.",
            "Stop the program or container that has it, or set another port; then run `cdcctl up` again.",
        )
    if re.search(r"bind source path does not exist|mounts denied|not shared from the host", said, re.IGNORECASE):
        return CdcctlError(
            f"Docker cannot see a folder that the containers mount: {last_words(said)}.",
            f"Share it with Docker, or move CDCCTL_HOME and CDCCTL_CACHE to where Docker can see them. {_OR_LOCAL}",
        )
    kind = NotRunning if re.search(r"is not running|is restarting|No such container", said) else CdcctlError
    return kind(f"Docker could not {attempt}: {last_words(said)}.", "Mend that, then run the command again.")


def pull_failure(image: str, said: str) -> CdcctlError:
    return Unreachable(
        f"Could not pull the image {image}: {last_words(said)}.",
        "Check the network and `docker login`, or name a mirror's images in CDCCTL_JAVA_IMAGE and "
        f"CDCCTL_POSTGRES_IMAGE. {_OR_LOCAL}",
    )
