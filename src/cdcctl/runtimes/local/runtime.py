"""Runs every service as a process on this machine."""

import os
import pwd
import shutil
import tempfile
from collections.abc import Callable, Collection
from pathlib import Path

from cdcctl.folder.home import Home
from cdcctl.progress import Progress
from cdcctl.runtimes import monitors, programs
from cdcctl.runtimes.base import Runtime
from cdcctl.runtimes.services import INITDB_OPTIONS, KINDS, Site
from cdcctl.settings import Settings

# Postgres refuses to run as root, and no other user may enter the pipeline's folder.
_ROOTS_DEMOS = Path("/var/lib/cdcctl")


class LocalSite(Site):
    bind = "127.0.0.1"

    def __init__(self, home: Home, settings: Settings, package_path: Callable[[str], Path]) -> None:
        super().__init__(home, settings)
        self._package_path = package_path
        self.progress = Progress()

    def host(self, service: str) -> str:
        return "127.0.0.1"

    def conf(self, service: str) -> str:
        return str(self.home.conf(service))

    def data(self, name: str) -> str:
        if name == "postgres" and os.geteuid() == 0 and not self.home.data(name).exists():
            return str(_ROOTS_DEMOS / self.home.config.read().id / name)
        return str(self.home.data(name))

    def package(self, name: str) -> str:
        return str(self._package_path(name))

    def program(self, name: str) -> str:
        if name == "java":
            return str(programs.java_home(self.settings, self.progress) / "bin" / name)
        if name == "prometheus":
            return str(programs.prometheus(self.settings, self.progress))
        if name == "grafana":
            return str(programs.grafana(self.settings))
        stamp = Path(self.data("postgres")) / "PG_VERSION"
        major = int(stamp.read_text()) if stamp.exists() else None
        return str(programs.postgres_bin(self.settings, self.progress, major) / name)

    def grafana_home(self) -> str:
        return str(programs.grafana_home(Path(self.program("grafana"))))


class LocalRuntime(Runtime):
    site: LocalSite

    def __init__(self, home: Home, settings: Settings) -> None:
        super().__init__(home, settings)
        self.site = LocalSite(home, settings, self.package_path)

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
                for folder in (_ROOTS_DEMOS, data.parent):
                    folder.chmod(0o755)
                for path in (scratch, password):
                    os.chown(path, account.pw_uid, account.pw_gid)
            options = ["-U", "postgres", "--pwfile", str(password), *INITDB_OPTIONS]
            programs.run([initdb, "-D", "new", *options], "make the demo's database", cwd=scratch, **user)
            (Path(scratch) / "new").rename(data)

    def remove_data(self) -> None:
        shutil.rmtree(_ROOTS_DEMOS / self.home.config.read().id, ignore_errors=True)
