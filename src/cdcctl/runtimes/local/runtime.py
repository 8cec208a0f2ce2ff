"""Runs every service as a process on this machine."""

from collections.abc import Collection

from cdcctl.progress import Progress
from cdcctl.runtimes import host_servers, monitors, programs
from cdcctl.runtimes.base import Runtime
from cdcctl.runtimes.host_site import HostSite
from cdcctl.runtimes.services import KINDS, SERVERS


class LocalRuntime(Runtime):
    description = "as local processes"
    site_class = HostSite
    site: HostSite

    def find_monitors(self, progress: Progress) -> None:
        def obtain(name: str) -> bool:
            return bool(
                programs.grafana(self.settings) if name == "grafana" else programs.prometheus(self.settings, progress)
            )

        self.stop(monitors.find(self.home, self.settings, progress, obtain))

    def prepare(self, names: Collection[str], progress: Progress) -> list[str]:
        self.site.progress = progress
        self.fetch(names, progress)
        changed = []
        for name in names:
            user = host_servers.prepare(self.site, name, progress) if name in SERVERS else None
            if name != "keeper" and KINDS[name].packages:
                self.home.data(name).mkdir(parents=True, exist_ok=True)
            if self.supervisor.define(name, KINDS[name].launch(self.site), user):
                changed.append(name)
        return changed

    def remove_data(self) -> None:
        host_servers.remove_data(self.home)
