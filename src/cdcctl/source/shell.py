"""`source shell`."""

import os
import shutil

from psycopg.conninfo import make_conninfo

from cdcctl.folder.home import Home
from cdcctl.progress import Progress
from cdcctl.runtimes import programs


def psql_command(home: Home) -> tuple[list[str], dict[str, str]]:
    """psql's command and environment. The password is in the second, where other users cannot read it."""
    if home.config.read().demo:
        home.require_running()
    source = dict(home.source_parameters)
    password = source.pop("password", "")
    source.pop("sslpassword", None)
    psql = shutil.which("psql") or str(programs.postgres_bin(home.settings, Progress(), None) / "psql")
    return [psql, "--dbname", make_conninfo("", **source)], {**os.environ, "PGPASSWORD": password}
