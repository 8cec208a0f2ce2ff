"""What every runtime does. cdcctl's own daemons always run on this machine, under a supervisor."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cdcctl.folder.home import Home
from cdcctl.progress import Progress
from cdcctl.runtimes import monitors, ports
from cdcctl.runtimes.downloads import Packages
from cdcctl.runtimes.logs import FileLog, Log
from cdcctl.runtimes.plugins import PLUGINS
from cdcctl.runtimes.services import KINDS, Site, checkpoints_url, packages_of
from cdcctl.runtimes.supervisor import Process, Supervisor
from cdcctl.settings import Settings


class Runtime(ABC):
    site: Site

    def __init__(self, home: Home, settings: Settings) -> None:
        self.home = home
        self.settings = settings
        self.packages = Packages(settings)
        self.supervisor = Supervisor(home)

    @abstractmethod
    def prepare(self, names: Collection[str], progress: Progress) -> list[str]:
        """Fetches and writes all that the services start from. Returns those whose description changed."""

    def find_monitors(self, progress: Progress) -> None:  # noqa: B027
        """Looks for Prometheus and Grafana. The pipeline runs on without those that cannot be had."""

    def monitors(self) -> list[str]:
        """Those that were found."""
        return monitors.record(self.home).read().names

    def start(self, names: Collection[str]) -> None:
        self.supervisor.open()
        self.supervisor.start(names)

    def stop(self, names: Collection[str]) -> None:
        self.supervisor.stop(names)

    def signal(self, name: str, signal_name: str) -> None:
        self.supervisor.signal(name, signal_name)

    def processes(self) -> dict[str, Process]:
        return self.supervisor.processes()

    def close(self) -> None:
        """Leaves no process."""
        self.supervisor.close()

    @abstractmethod
    def remove_data(self) -> None:
        """Removes whatever the services keep outside the pipeline's folder."""

    def checkpoints(self) -> Path:
        """Where this machine sees Flink's checkpoints."""
        return self.home.data("checkpoints")

    def checkpoints_url(self) -> str:
        """Where Flink writes them."""
        return checkpoints_url(self.site)

    def host_memory_mb(self, names: Collection[str]) -> int:
        """About how much of this machine's free memory the services will take."""
        return sum(KINDS[name].memory_mb for name in names)

    def log_file(self, name: str) -> Path:
        return self.home.logs / f"{name}.log"

    def log(self, name: str) -> Log:
        return FileLog(self.log_file(name))

    def url(self, name: str) -> str | None:
        """Where this machine reaches a service."""
        kind, chosen = KINDS[name], self.home.config.read().ports
        return f"{kind.scheme}://127.0.0.1:{chosen[kind.ports[0]]}" if kind.ports and kind.ports[0] in chosen else None

    def choose_ports(self, names: Collection[str]) -> None:
        ours = [port for name, process in self.processes().items() if process.pid for port in KINDS[name].ports]
        if self.supervisor.is_running():
            ours.append("supervisor")
        else:
            self.supervisor.end_strays()
        needed = [port for name in names for port in KINDS[name].ports]
        with self.home.editing() as config:
            config.ports = ports.choose(self.settings, self.home.path, config.ports, ours, needed)

    def downloads(self, names: Collection[str]) -> list[str]:
        """The packages that the services need, and those that their plugins are built from."""
        wanted = packages_of(names, self.settings)
        built_from = {package for name in wanted & PLUGINS.keys() for package in PLUGINS[name].compiled_against}
        return sorted((wanted | built_from) - PLUGINS.keys())

    def fetch(self, names: Collection[str], progress: Progress) -> None:
        with ThreadPoolExecutor() as pool:
            try:
                list(pool.map(lambda package: self.packages.fetch(package, progress), self.downloads(names)))
            except KeyboardInterrupt:
                self.packages.abandoned.set()
                raise
        for plugin in packages_of(names, self.settings) & PLUGINS.keys():
            PLUGINS[plugin].build(self.packages, self.settings, progress)

    def package_path(self, name: str) -> Path:
        return PLUGINS[name].path(self.packages) if name in PLUGINS else self.packages.path(name)
