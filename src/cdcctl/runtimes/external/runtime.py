"""Uses a team's own Kafka, registry, Connect and Flink. Only cdcctl's daemons are started and stopped."""

import shutil
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from cdcctl.errors import UsageError
from cdcctl.folder.home import Home
from cdcctl.folder.logins import Clusters
from cdcctl.progress import Progress
from cdcctl.runtimes.base import Runtime
from cdcctl.runtimes.local.runtime import LocalSite
from cdcctl.runtimes.logs import Log
from cdcctl.runtimes.services import FLINK, KINDS
from cdcctl.runtimes.supervisor import Process
from cdcctl.settings import Settings
from cdcctl.tables.schema import keyed_hash

THEIRS = ("kafka", "registry", "connect", *FLINK)


def secrets_folder(settings: Settings, cluster: str) -> str:
    """Where `connect` or `flink` finds this pipeline's secrets."""
    return f"{settings.cluster_secrets}/{cluster}/{settings.topic_prefix}"


def _ours(names: Collection[str]) -> list[str]:
    return [name for name in names if name not in THEIRS]


class ExternalSite(LocalSite):
    def source_address(self, host: str, port: str) -> tuple[str, str]:
        if self.settings.cluster_source:
            host, _, port = self.settings.cluster_source.rpartition(":")
        return host.strip("[]"), port


class _TheirLog(Log):
    def last_lines(self, count: int) -> list[str]:
        return ["This service runs on your cluster, and its log is there."]

    def new_lines(self) -> list[str]:
        return []


class ExternalRuntime(Runtime):
    def __init__(self, home: Home, settings: Settings, clusters: Clusters) -> None:
        super().__init__(home, settings)
        self.site = ExternalSite(home, settings, self.package_path)
        self._clusters = clusters

    def prepare(self, names: Collection[str], progress: Progress) -> list[str]:
        self.fetch(_ours(names), progress)
        # So that a new password or certificate restarts the daemons.
        logins = {"logins": keyed_hash(self.home.secrets.read().signing, self._clusters.model_dump_json())}
        launches = {name: KINDS[name].launch(self.site) for name in _ours(names)}
        return [
            name
            for name, launch in launches.items()
            if self.supervisor.define(name, replace(launch, files={**launch.files, **logins}))
        ]

    def start(self, names: Collection[str]) -> None:
        super().start(_ours(names))

    def stop(self, names: Collection[str]) -> None:
        super().stop(_ours(names))

    def signal(self, name: str, signal_name: str) -> None:
        if name in THEIRS:
            raise UsageError(f"{name} runs on your cluster, where cdcctl signals no process.")
        super().signal(name, signal_name)

    def processes(self) -> dict[str, Process]:
        """Theirs count as running, so that whether they answer decides."""
        return super().processes() | dict.fromkeys(THEIRS, Process("running"))

    def remove_data(self) -> None:
        if self._shared_folder():
            shutil.rmtree(self.checkpoints(), ignore_errors=True)

    def _shared_folder(self) -> bool:
        return (self.settings.flink_state or "").startswith("/")

    def _state(self) -> str:
        return f"{self.settings.flink_state}/{self.settings.topic_prefix}-{self.home.config.read().id}"

    def checkpoints(self) -> Path:
        return Path(self._state()) if self._shared_folder() else super().checkpoints()

    def checkpoints_url(self) -> str:
        return f"file://{self._state()}" if self._shared_folder() else self._state()

    def host_memory_mb(self, names: Collection[str]) -> int:
        return super().host_memory_mb(_ours(names))

    def log(self, name: str) -> Log:
        return _TheirLog() if name in THEIRS else super().log(name)

    def url(self, name: str) -> str | None:
        if name == "kafka":
            return f"kafka://{self._clusters.kafka.servers}"
        if name not in THEIRS:
            return super().url(name)
        login = self._clusters.of_service(name)
        return login.urls[0] if login else None

    def choose_ports(self, names: Collection[str]) -> None:
        super().choose_ports(_ours(names))

    def downloads(self, names: Collection[str]) -> list[str]:
        return []
