"""`doctor --bundle`: logs and config for a bug report, without secrets."""

import json
import platform
import re
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from pydantic import SecretStr

from cdcctl import __version__
from cdcctl.checks import Check
from cdcctl.errors import CdcctlError
from cdcctl.folder.home import Home
from cdcctl.jobs import job_values
from cdcctl.monitoring import connectors, service_logs
from cdcctl.runtimes.base import Runtime

_LOG_LINES = 5000
# Of a job's variables. Masking a value such as 1 would garble the logs.
_SHORTEST_SECRET = 6


def _secrets(home: Home) -> list[str]:
    stored = home.secrets.read().model_dump()
    source = stored.pop("source")
    logins = (source, stored["postgres_warehouse"])
    found = [*stored.values(), *(login.get(name) for login in logins for name in ("password", "sslpassword"))]
    found += home.secrets.read().logins.passwords()
    found += stored["cluster_passwords"].values()
    of_jobs = (value for job in home.config.read().jobs for value in job_values.stored_secrets(home, job).values())
    found += [value for value in of_jobs if len(value) >= _SHORTEST_SECRET]
    found += [value for name, value in stored["iceberg_catalog"].items() if re.search("secret|token|credential", name)]
    return [form for secret in found if secret and isinstance(secret, str) for form in (secret, quote(secret, safe=""))]


def _files(home: Home, runtime: Runtime, checks: list[Check]) -> dict[str, str]:
    """Only what is named here goes in, so that a new file of secrets cannot."""
    hidden = {name: connectors.MASK for name, value in home.settings if isinstance(value, SecretStr)}
    files = {
        "about.txt": f"cdcctl {__version__}\nPython {platform.python_version()}\n{platform.platform()}\n",
        "doctor.json": json.dumps([vars(check) for check in checks], indent=1),
        "settings.json": json.dumps(connectors.masked(home.settings.model_dump(mode="json") | hidden), indent=1),
        "tables.json": home.pipeline_state.read().model_dump_json(indent=1),
        "report.json": home.report.read().model_dump_json(indent=1),
    }
    for service in (*runtime.services, "supervisor"):
        files[f"logs/{service}.log"] = "\n".join(service_logs.last_lines(runtime, service, _LOG_LINES))
    for service in runtime.services:
        for path in (
            path
            for pattern in ("*.properties", "*.yaml", "*.yml", "config/*")
            for path in home.conf(service).glob(pattern)
        ):
            files[f"conf/{service}/{path.name}"] = path.read_text()
    with suppress(CdcctlError):
        configs = {name: connectors.masked(runtime.connect.config(name) or {}) for name in runtime.connect.statuses()}
        files["connectors.json"] = json.dumps(configs, indent=1)
    return files


def write(home: Home, runtime: Runtime, checks: list[Check], target: Path) -> None:
    secrets = _secrets(home)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "cdcctl-report"
        for name, text in _files(home, runtime, checks).items():
            for secret in secrets:
                text = text.replace(secret, connectors.MASK)
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        kind = "gztar" if target.name.endswith((".tar.gz", ".tgz")) else "zip"
        shutil.copyfile(shutil.make_archive(str(folder), kind, scratch, folder.name), target)
