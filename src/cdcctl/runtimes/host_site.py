"""How paths and addresses look to a process on this machine."""

import os
from pathlib import Path

from cdcctl.progress import Progress
from cdcctl.runtimes import programs
from cdcctl.runtimes.downloads import cache_folder
from cdcctl.runtimes.services import SERVERS, Site

# Postgres refuses to run as root, and no other user may enter the pipeline's folder.
ROOTS_SERVERS = Path("/var/lib/cdcctl")


class HostSite(Site):
    bind = "127.0.0.1"
    # Tells of programs that have to be fetched.
    progress = Progress()

    def host(self, service: str) -> str:
        return "127.0.0.1"

    def conf(self, service: str) -> str:
        return str(self.home.conf(service))

    def data(self, name: str) -> str:
        if name in SERVERS and os.geteuid() == 0 and not self.home.data(name).exists():
            return str(ROOTS_SERVERS / self.home.config.read().id / name)
        return str(self.home.data(name))

    def class_archive(self, service: str) -> Path | None:
        folder = cache_folder(self.settings) / "classes"
        folder.mkdir(parents=True, exist_ok=True)
        # The JVM would take a colon to part two files.
        return None if os.pathsep in str(folder) else folder / f"{service}.jsa"

    def package(self, name: str) -> str:
        return str(self._package_path(name))

    def program(self, name: str) -> str:
        if name == "java":
            return str(programs.java_home(self.settings, self.progress) / "bin" / name)
        if name == "prometheus":
            return str(programs.prometheus(self.settings, self.progress))
        if name == "grafana":
            return str(programs.grafana(self.settings))
        return str(self.server_programs(name) / "postgres")

    def server_programs(self, service: str) -> Path:
        stamp = Path(self.data(service)) / "PG_VERSION"
        return programs.postgres_bin(self.settings, self.progress, int(stamp.read_text()) if stamp.exists() else None)

    def grafana_home(self) -> str:
        return str(programs.grafana_home(Path(self.program("grafana"))))
