"""Runs the services in containers, under Docker Compose."""

import json
import sys
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

from cdcctl.errors import CdcctlError, Unreachable, UsageError
from cdcctl.folder.files import write_if_changed
from cdcctl.folder.home import Home
from cdcctl.progress import Progress
from cdcctl.runtimes import monitors
from cdcctl.runtimes.base import Runtime
from cdcctl.runtimes.compose import compose_engine, compose_file
from cdcctl.runtimes.compose.compose_engine import Engine
from cdcctl.runtimes.compose.container_log import ContainerLog
from cdcctl.runtimes.compose.project import Project
from cdcctl.runtimes.compose.site import PYTHON, ComposeSite
from cdcctl.runtimes.logs import Log
from cdcctl.runtimes.plugins import PLUGINS
from cdcctl.runtimes.python_environments import PythonEnvironments
from cdcctl.runtimes.services import FLINK, KINDS, SERVERS, Additions
from cdcctl.runtimes.supervisor import Process
from cdcctl.settings import Settings
from cdcctl.value import digest

CONTAINERS = [*SERVERS, "kafka", "registry", "connect", *FLINK, *monitors.MONITORS, "relay"]
_MONITORING = (*monitors.MONITORS, "relay")


def _on_host(names: Collection[str]) -> list[str]:
    return [name for name in names if name not in CONTAINERS]


def _with_relay(names: Collection[str]) -> list[str]:
    """Prometheus scrapes the keeper through the relay, so they come and go together."""
    return [*names, *(["relay"] if "prometheus" in names and "relay" not in names else [])]


class ComposeRuntime(Runtime):
    description = "in containers, under Docker Compose"
    site_class = ComposeSite
    site: ComposeSite

    def __init__(self, home: Home, settings: Settings, additions: Additions | None = None) -> None:
        super().__init__(home, settings, additions)
        self.project = Project(home)
        # Services of the user's override file, to start with the next of ours.
        self._added: list[str] = []

    def host_memory_mb(self, names: Collection[str]) -> int:
        # A virtual machine has its memory already.
        return super().host_memory_mb(_on_host(names) if compose_engine.find().virtual else names)

    def python_workers(self, environments: PythonEnvironments) -> dict[str, str]:
        if sys.platform != "linux":
            raise UsageError(
                "Under Compose, Python jobs run only on Linux, since the containers use this machine's PyFlink.",
                "Start a pipeline in another folder, with `cdcctl up --runtime local`.",
            )
        outside = super().python_workers(environments)
        return {name: PYTHON + path.removeprefix(str(environments.folder)) for name, path in outside.items()}

    def find_monitors(self, progress: Progress) -> None:
        def obtain(name: str) -> bool:
            self.project.pull(getattr(self.settings, f"{name}_image"), progress)
            return True

        compose_engine.find()  # An unfit engine is the pipeline's failure, and no monitor's.
        self.stop(monitors.find(self.home, self.settings, progress, obtain))

    def prepare(self, names: Collection[str], progress: Progress) -> list[str]:
        engine, names = compose_engine.find(), _with_relay(names)
        # Those that an earlier command described stay in the file.
        described = [name for name in CONTAINERS if name in names or self.home.conf(name).exists()]
        described = [name for name in described if name not in _MONITORING or name in _with_relay(self.monitors())]
        engine.require_memory(sum(KINDS[name].memory_mb for name in described))
        self._require_demo_data()
        self._write(engine, described)
        services = self.project.services()
        self._added = [name for name in services if name not in KINDS]
        for image in sorted({services[name]["image"] for name in described if "build" not in services[name]}):
            self.project.pull(image, progress)
        self.fetch(names, progress)
        PLUGINS["tunnel-plugin"].build(self.packages, self.settings, progress)
        changed = [name for name in _on_host(names) if self.supervisor.define(name, KINDS[name].launch(self.site))]
        if not engine.virtual or self.site.ipv6_source():
            launch = KINDS["tunnel"].launch(self.site)
            port = [str(self.site.ports["tunnel"])] if engine.virtual else []
            self.supervisor.define("tunnel", replace(launch, command=[*launch.command, *port]))
        return changed + [
            name
            for name in described
            if name in names and write_if_changed(self.home.run / f"{name}.json", json.dumps(digest(services[name])))
        ]

    def _require_demo_data(self) -> None:
        if self.home.config.read().demo_seeded and f"{self.project.name}_postgres" not in self.project.volumes():
            raise CdcctlError(
                f"The demo's database, the volume {self.project.name}_postgres, is not on this Docker engine.",
                "Go back to the engine that has it with `docker context use`, or start afresh with `cdcctl destroy`.",
            )

    def _write(self, engine: Engine, names: Collection[str]) -> None:
        description = compose_file.describe(self.site, engine, self.project.name, names)
        for path, text in description.files.items():
            write_if_changed(path, text)
        for name in ("tunnel", *names):
            self.home.conf(name).mkdir(parents=True, exist_ok=True)
        if set(FLINK) & set(names):
            for folder in (self.checkpoints(), PythonEnvironments(self.settings).folder):
                folder.mkdir(parents=True, exist_ok=True)
        write_if_changed(self.project.file, description.text())

    def start(self, names: Collection[str]) -> None:
        super().start([*_on_host(names), *(["tunnel"] if "connect" in names and self._has_tunnel() else [])])
        if not (wanted := [name for name in _with_relay(names) if name in CONTAINERS]):
            return
        try:
            if self.project.override.exists():
                self.project.services()
        except UsageError:
            # An override file that is being edited must not stop the healing.
            self.project.start_again([found for name, found in self.project.containers().items() if name in wanted])
        else:
            self.project.up([*wanted, *self._added])
            self._added = []

    def _has_tunnel(self) -> bool:
        return (self.home.run / "tunnel.json").exists()

    def stop(self, names: Collection[str]) -> None:
        super().stop(_on_host(names))
        if set(names) & set(CONTAINERS):
            self.project.stop(
                [found for name, found in self.project.containers().items() if name in _with_relay(names)]
            )

    def signal(self, name: str, signal_name: str) -> None:
        if name not in CONTAINERS:
            super().signal(name, signal_name)
        elif container := self.project.containers().get(name):
            with suppress(compose_engine.NotRunning):
                self.project.signal(container, signal_name)

    def processes(self) -> dict[str, Process]:
        containers = {name: found.process for name, found in self.project.containers().items() if name in CONTAINERS}
        return super().processes() | containers

    def close(self) -> None:
        """The containers stay, stopped, since they hold the logs and keep `docker volume prune` from the data."""
        super().close()
        self.project.stop(self.project.containers().values())

    def belongings(self) -> list[str]:
        return [f"the containers and volumes of the Compose project {self.project.name}"]

    def remove_data(self) -> None:
        if not self.project.file.exists():
            return
        try:
            self.project.remove()
        except compose_engine.EngineStopped as error:
            raise Unreachable(
                f"The pipeline's containers and volumes could not be removed. {error}",
                "Start Docker, and run `cdcctl destroy` again; or add --force, and later run "
                f"`docker compose --project-name {self.project.name} down --volumes`.",
            ) from error

    def log(self, name: str) -> Log:
        return ContainerLog(self.project, name) if name in CONTAINERS else super().log(name)
