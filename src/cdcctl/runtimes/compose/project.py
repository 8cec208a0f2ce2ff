"""One pipeline's containers, volumes and network.

Only starting reads the Compose files. The rest goes by label, so that it works whatever has become of them.
"""

import json
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cdcctl.errors import UsageError
from cdcctl.folder.home import Home
from cdcctl.progress import Progress
from cdcctl.runtimes.compose import compose_engine as engine
from cdcctl.runtimes.supervisor import Process

if TYPE_CHECKING:
    from python_on_whales import DockerClient

OVERRIDE = "compose.cdcctl.yaml"
_LABEL = "com.docker.compose"
_STATES = {"running": "running", "paused": "running", "restarting": "crashing", "dead": "failed"}
_INSPECTED = f'[{{{{json (index .Config.Labels "{_LABEL}.service")}}}}, {{{{json .Id}}}}, {{{{json .State}}}}]'


@dataclass(frozen=True)
class Container:
    id: str
    process: Process
    paused: bool


class Project:
    def __init__(self, home: Home) -> None:
        self._home = home
        self.file = home.path / "compose.yaml"
        # Outside the pipeline's folder, which `destroy` removes.
        self.override = home.path.parent / OVERRIDE

    @property
    def name(self) -> str:
        return f"cdcctl-{self._home.config.read().id}"

    def _client(self) -> "DockerClient":
        from python_on_whales import DockerClient

        return DockerClient(
            client_call=engine.client(),
            compose_files=[self.file, *([self.override] if self.override.exists() else [])],
            compose_project_name=self.name,
            compose_project_directory=self.override.parent,
            # The .env there is cdcctl's or another program's, and Compose may be unable to read it.
            compose_env_files=[Path(os.devnull)],
        )

    @contextmanager
    def _docker(self, attempt: str) -> Iterator["DockerClient"]:
        from python_on_whales.exceptions import DockerException

        try:
            yield self._client()
        except DockerException as error:
            raise engine.explained(error.stderr or "", attempt) from error

    def command(self) -> list[str]:
        """`docker compose`, with all that names this project."""
        return [str(part) for part in self._client().client_config.docker_compose_cmd]

    def services(self) -> dict[str, dict[str, Any]]:
        """As Compose sees them, the user's override included."""
        done = engine.ask(*self.command()[len(engine.client()) :], "config", "--format", "json")
        if done.returncode and self.override.exists():
            raise UsageError(
                f"Compose cannot use {self.override}: {engine.last_words(done.stderr)}.",
                "Correct the file, or move it away.",
            )
        if done.returncode:
            raise engine.explained(done.stderr, f"read {self.file}")
        return dict(json.loads(done.stdout)["services"])

    def _listed(self, kind: str, *options: str) -> list[str]:
        return engine.answer(kind, "ls", "--quiet", f"--filter=label={_LABEL}.project={self.name}", *options).split()

    def volumes(self) -> list[str]:
        return self._listed("volume")

    def containers(self) -> dict[str, Container]:
        """By service."""
        if not self.file.exists():
            return {}
        try:
            ids = self._listed("container", "--all", f"--filter=label={_LABEL}.oneoff=False")
        except engine.EngineStopped:
            return {}
        # It fails if one has just been removed, but still tells of the others.
        lines = engine.ask("container", "inspect", "--format", _INSPECTED, *ids).stdout if ids else ""
        return {
            service: Container(id_, _process(state), state["Paused"])
            for service, id_, state in map(json.loads, filter(None, lines.splitlines()))
        }

    def pull(self, image: str, progress: Progress) -> None:
        from python_on_whales.exceptions import DockerException

        if engine.ask("image", "inspect", "--", image).returncode:
            with progress.step(f"Pulling {image}"):
                try:
                    self._client().image.pull(image, quiet=True)
                except DockerException as error:
                    raise engine.pull_failure(image, error.stderr or "") from error

    def up(self, names: Collection[str]) -> None:
        with self._docker(f"start {', '.join(names)}") as docker:
            docker.compose.up(list(names), detach=True, dependencies=False, remove_orphans=True, quiet=True)

    def start_again(self, containers: Collection[Container]) -> None:
        with self._docker("start the containers") as docker:
            docker.container.start([container.id for container in containers])

    def stop(self, containers: Collection[Container]) -> None:
        if running := [container for container in containers if container.process.state != "stopped"]:
            with self._docker("stop the containers") as docker:
                # A frozen process cannot heed the request.
                docker.container.unpause([container.id for container in running if container.paused])
                docker.container.stop([container.id for container in running])

    def signal(self, container: Container, signal_name: str) -> None:
        """STOP and CONT pause and unpause, since a signal would freeze only the container's init."""
        if not container.process.pid:
            return
        with self._docker(f"send {signal_name} to a container") as docker:
            if signal_name not in ("STOP", "CONT"):
                docker.container.kill(container.id, signal_name)
            elif container.paused != (signal_name == "STOP"):
                (docker.container.unpause if container.paused else docker.container.pause)(container.id)

    def remove(self) -> None:
        with self._docker("remove the pipeline's containers and volumes") as docker:
            docker.container.remove([*self._listed("container", "--all")], force=True, volumes=True)
            docker.volume.remove([*self.volumes()])
            docker.network.remove([*self._listed("network")])


def _process(state: dict[str, Any]) -> Process:
    started_at = datetime.fromisoformat(state["StartedAt"]).timestamp() if state["Pid"] else 0
    return Process(_STATES.get(state["Status"], "stopped"), state["Pid"] or None, started_at)
