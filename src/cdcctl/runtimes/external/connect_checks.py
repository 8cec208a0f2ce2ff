"""Checks a team's Connect workers, by having each validate the connector that it would run."""

import re
from collections.abc import Iterator

from cdcctl.checks import Check, Finding
from cdcctl.clients.connect import Connect
from cdcctl.clients.http import Refused
from cdcctl.errors import Unreachable
from cdcctl.folder.home import Home
from cdcctl.folder.logins import HttpLogin
from cdcctl.runtimes import plugins, service_secrets
from cdcctl.runtimes.base import Runtime
from cdcctl.runtimes.workload import Workload
from cdcctl.tables.schema import keyed_hash

# The first that can stop a connector, and find plugins as the bundle's settings say.
_OLDEST = (3, 6)
_STAMP = "stamp.properties"
# A worker says whether a reference stands for a number, without showing anything of the file.
_ANY_STAMP, _THIS_STAMP = "errors.retry.timeout", "errors.retry.delay.max.ms"
_INSTALL = "Install connect/plugins from `cdcctl bundle` on every worker, and restart them."


def secret_files(home: Home, workload: Workload) -> dict[str, bytes]:
    """All that the workers need, with a stamp by which they are found current."""
    files = workload.secret_files()
    version = keyed_hash(home.secrets.read().signing, repr(sorted(files.items())))[:16]
    return files | {_STAMP: f"installed=1\n{version}=1\n".encode()}


def run(runtime: Runtime, login: HttpLogin, workload: Workload) -> list[Check]:
    checks, silent = [], []
    for url in login.urls:
        worker = Connect("connect", url, login=login.but(urls=[url]), scope=runtime.scope)
        try:
            checks += [Check(name, *finding) for name, finding in _of_worker(runtime, workload, worker)]
        except Unreachable as error:
            silent.append(error)
    if len(silent) == len(login.urls):
        raise silent[0]
    return [*dict.fromkeys(checks), *(Check("connect", "warning", error.message, error.fix) for error in silent)]


def _of_worker(runtime: Runtime, workload: Workload, worker: Connect) -> Iterator[tuple[str, Finding]]:
    yield "connect", _version(worker)
    yield "plugins", (found := _plugins(runtime, workload, worker))
    if found[0] == "problem":
        return
    files = secret_files(runtime.home, workload)
    config = workload.source_config(files)
    yield "secrets", (found := _secrets(runtime, workload, worker, files[_STAMP].decode()))
    if found[0] == "problem":
        # Without these, the worker neither reads a file nor tries the source.
        config = {key: value for key, value in config.items() if "${" not in value and key != "database.hostname"}
    faults = worker.faults(workload.source_connector, config)
    yield "exactly once", _exactly_once(worker, faults.pop("exactly.once.support", None))
    unreached = faults.pop("database.hostname", None)
    if overrides := sorted(key for key in faults if ".override." in key):
        detail = f"The worker at {worker.url} refuses {', '.join(overrides)}: {faults[overrides[0]]}"
        yield "overrides", ("problem", detail, "Set connector.client.config.override.policy=All on the workers.")
    if found[0] == "problem":
        return
    for key in (key for key in faults if key not in overrides):
        yield "connector", ("problem", f"The worker at {worker.url} refuses {key}: {faults[key]}", _INSTALL)
    yield "workers to source", _source(worker, config, unreached)


def _version(worker: Connect) -> Finding:
    version = str(worker.get("/").get("version", ""))
    major, minor = map(int, [*re.findall(r"\d+", version), 0, 0][:2])
    # Confluent's 7.6 is Kafka's 3.6.
    if (major - 4 * version.endswith(("-ccs", "-ce")), minor) < _OLDEST:
        detail = f"The worker at {worker.url} is of version {version or 'unknown'}, and 3.6 is the oldest that serves."
        return "problem", detail, "Upgrade it, or run workers from the Containerfile of `cdcctl bundle`."
    return "ok", f"Connect {version} answers.", ""


def _plugins(runtime: Runtime, workload: Workload, worker: Connect) -> Finding:
    installed, build = worker.plugins(), plugins.CONNECT.build_id(runtime.packages)
    versions = [version for name, version in installed if name == workload.source_class]
    if not versions:
        return "problem", f"The worker at {worker.url} lacks the plugin {workload.source_class}.", _INSTALL
    if not all(version.endswith(build) for version in versions):
        detail = f"The worker at {worker.url} has the plugin in version {', '.join(versions)}, not in build {build}."
        return "problem", detail, _INSTALL
    found = [f"Debezium {versions[0]}"]
    for name, title in workload.sink_classes.items():
        if name not in dict(installed):
            return "problem", f"The worker at {worker.url} lacks {title}, {name}.", _INSTALL
        found.append(f"{title} {dict(installed)[name]}")
    return "ok", f"{', and '.join(found)}.", ""


def _secrets(runtime: Runtime, workload: Workload, worker: Connect, stamp: str) -> Finding:
    folder = runtime.secrets_folder("connect")
    install = f"Run `cdcctl bundle DIR`, and put DIR/secrets/connect/{runtime.settings.topic_prefix} at {folder}."
    references = [service_secrets.connect_reference(runtime, _STAMP, line[:-2]) for line in stamp.splitlines()]
    faults = _unresolved(workload, worker, dict(zip((_ANY_STAMP, _THIS_STAMP), references, strict=True)))
    # A provider that may read the folder above fails on it, as it is no file. Any other leaves the reference as it is.
    above = {_ANY_STAMP: f"${{file:{folder.rpartition('/')[0]}:none}}"}
    if faults is None or (_ANY_STAMP in faults and _unresolved(workload, worker, above) is None):
        return "problem", f"The worker at {worker.url} cannot read this pipeline's secrets in {folder}.", install
    if _ANY_STAMP in faults:
        detail = f"The worker at {worker.url} has no config provider named file that may read {folder}."
        fix = "Give it the config.providers lines of connect/worker.properties from `cdcctl bundle`, and the secrets."
        return "problem", detail, fix
    if _THIS_STAMP in faults:
        return "problem", f"The secrets in {folder} on the worker at {worker.url} are not the present ones.", install
    return "ok", f"The workers read them from {folder}.", ""


def _unresolved(workload: Workload, worker: Connect, references: dict[str, str]) -> dict[str, str] | None:
    """None if the worker tried to read a file, and could not."""
    try:
        return worker.faults(workload.source_connector, {"connector.class": workload.source_class, **references})
    except Refused as error:
        if "Could not read properties" not in error.detail:
            raise
        return None


def _exactly_once(worker: Connect, fault: str | None) -> Finding:
    if fault:
        fix = "Set exactly.once.source.support=enabled on all workers; where connectors run already, first `preparing`."
        return "problem", f"The worker at {worker.url} cannot write exactly once. {fault}", fix
    return "ok", "The workers write in transactions.", ""


def _source(worker: Connect, config: dict[str, str], fault: str | None) -> Finding:
    address = f"{config['database.hostname']}:{config['database.port']}"
    if fault:
        cause = fault.removeprefix("Error while validating connector config: ")
        fix = "Let the workers in, in the firewall and in pg_hba.conf; or give their way in CDCCTL_CLUSTER_SOURCE."
        return "problem", f"The worker at {worker.url} cannot log in to the source at {address}: {cause}", fix
    return "ok", f"The workers log in at {address}.", ""
