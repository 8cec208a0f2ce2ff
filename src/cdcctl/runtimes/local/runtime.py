"""Runs every service as a process on this machine."""

import os
import pwd
import shutil
import tempfile
from collections.abc import Collection
from pathlib import Path

from cdcctl.progress import Progress
from cdcctl.runtimes import monitors, programs
from cdcctl.runtimes.base import Runtime
from cdcctl.runtimes.host_site import ROOTS_DEMOS, HostSite
from cdcctl.runtimes.services import INITDB_OPTIONS, KINDS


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
            user = None
            if name == "postgres":
                user = self._prepare_postgres(progress)
            elif name != "keeper" and KINDS[name].packages:
                self.home.data(name).mkdir(parents=True, exist_ok=True)
            if self.supervisor.define(name, KINDS[name].launch(self.site), user):
                changed.append(name)
        return changed

    def _prepare_postgres(self, progress: Progress) -> tuple[int, int] | None:
        """Makes the data folder if there is none, and returns who must run the server."""
        data = Path(self.site.data("postgres"))
        if not data.exists():
            initdb = self.site.program("initdb")
            with progress.step("Making the demo's database"):
                self._initdb(initdb, data)
        return (data.stat().st_uid, data.stat().st_gid) if os.geteuid() == 0 else None

    def _initdb(self, initdb: str, data: Path) -> None:
        data.parent.mkdir(parents=True, exist_ok=True)
        # In a scratch folder, so that an interrupted run leaves no half-made database.
        with tempfile.TemporaryDirectory(dir=data.parent) as scratch:
            password = Path(scratch) / "password"
            password.write_text(self.home.secrets.read().demo_password)
            user = {}
            if os.geteuid() == 0:
                account = next(
                    (entry for entry in pwd.getpwall() if entry.pw_name == "postgres"), pwd.getpwnam("nobody")
                )
                user = {"user": account.pw_uid, "group": account.pw_gid}
                for folder in (ROOTS_DEMOS, data.parent):
                    folder.chmod(0o755)
                for path in (scratch, password):
                    os.chown(path, account.pw_uid, account.pw_gid)
            options = ["-U", "postgres", "--pwfile", str(password), *INITDB_OPTIONS]
            programs.run([initdb, "-D", "new", *options], "make the demo's database", cwd=scratch, **user)
            (Path(scratch) / "new").rename(data)

    def remove_data(self) -> None:
        shutil.rmtree(ROOTS_DEMOS / self.home.config.read().id, ignore_errors=True)
