"""The data of the Postgres servers that cdcctl runs as processes on this machine."""

import os
import pwd
import shutil
import tempfile
from pathlib import Path

from cdcctl.folder.home import Home
from cdcctl.progress import Progress
from cdcctl.runtimes import programs
from cdcctl.runtimes.host_site import ROOTS_SERVERS, HostSite
from cdcctl.runtimes.services import INITDB_OPTIONS, SERVERS


def prepare(site: HostSite, service: str, progress: Progress) -> tuple[int, int] | None:
    """Makes the data folder if there is none, and returns who must run the server."""
    data = Path(site.data(service))
    if not data.exists():
        initdb = site.server_programs(service) / "initdb"
        with progress.step(f"Making {SERVERS[service]}"):
            _initdb(initdb, data, site.home.server_password(service), f"make {SERVERS[service]}")
    return (data.stat().st_uid, data.stat().st_gid) if os.geteuid() == 0 else None


def _initdb(initdb: Path, data: Path, password: str, purpose: str) -> None:
    data.parent.mkdir(parents=True, exist_ok=True)
    # In a scratch folder, so that an interrupted run leaves no half-made database.
    with tempfile.TemporaryDirectory(dir=data.parent) as scratch:
        password_file = Path(scratch) / "password"
        password_file.write_text(password)
        user = {}
        if os.geteuid() == 0:
            account = next((entry for entry in pwd.getpwall() if entry.pw_name == "postgres"), pwd.getpwnam("nobody"))
            user = {"user": account.pw_uid, "group": account.pw_gid}
            for folder in (ROOTS_SERVERS, data.parent):
                folder.chmod(0o755)
            for path in (scratch, password_file):
                os.chown(path, account.pw_uid, account.pw_gid)
        options = ["-U", "postgres", "--pwfile", str(password_file), *INITDB_OPTIONS]
        programs.run([str(initdb), "-D", "new", *options], purpose, cwd=scratch, **user)
        (Path(scratch) / "new").rename(data)


def remove_data(home: Home) -> None:
    shutil.rmtree(ROOTS_SERVERS / home.config.read().id, ignore_errors=True)
