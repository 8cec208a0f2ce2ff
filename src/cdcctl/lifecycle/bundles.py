"""`bundle`: writes what the owners of a team's clusters must install."""

import shutil
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path

from cdcctl import __version__, assets
from cdcctl.errors import UsageError
from cdcctl.folder.config import Secrets
from cdcctl.folder.files import write
from cdcctl.folder.home import Home
from cdcctl.folder.logins import KafkaLogin
from cdcctl.lifecycle import autostart, plans
from cdcctl.lifecycle.pipeline import Pipeline, additions, runtime_class
from cdcctl.progress import Progress
from cdcctl.runtimes import python_environments, service_secrets
from cdcctl.runtimes.external import acls, connect_checks
from cdcctl.runtimes.services import JOB_SLOTS
from cdcctl.settings import Settings, validated
from cdcctl.templates import render

_STAMP = ".cdcctl-bundle"
_PARTS = ("connect", "flink", "kafka", "monitoring", "systemd")
_FLINK_CONNECTORS = ("flink-sql-connector-kafka-*", "flink-sql-avro-confluent-registry-*")
# It hides Flink's own class for YARN, which only Java 24 and later need.
_NO_YARN = "org/apache/flink/yarn/"


def write_bundle(given: Settings, folder: Path, progress: Progress) -> list[str]:
    """Returns the parts that it wrote. The secrets are among them once a source and a Kafka are named."""
    if folder.exists() and (folder.is_file() or any(folder.iterdir())) and not (folder / _STAMP).exists():
        raise UsageError(f"{folder} is not empty, and is no bundle.", "Name a new folder.")
    home = Home(given.home)
    remembered = home.config.read().settings if home.exists() else {}
    settings = validated(remembered | {name: getattr(given, name) for name in given.model_fields_set})
    named = given.source and (given.kafka_servers or given.kafka_properties)
    pipeline = _pipeline(given, home) if named or remembered.get("runtime") == "external" else None
    local = runtime_class("local")(home, settings, additions(settings, Secrets()))
    local.fetch(["connect", "flink-gateway"], progress)
    with progress.step(f"Writing {folder}"):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / _STAMP).write_text(__version__)
        for part in _PARTS:
            if (folder / part).exists():
                shutil.rmtree(folder / part)
            (folder / part).mkdir()
        _copy_plugins(local.package_path, settings, folder / "connect" / "plugins")
        _copy_flink_jars(local.package_path, folder / "flink")
        shutil.copytree(assets.ROOT / "stack" / "monitoring", folder / "monitoring", dirs_exist_ok=True)
        for jar in local.package_path("jmx-exporter").glob("*.jar"):
            shutil.copy(jar, folder / "monitoring")
        kafka = pipeline.runtime.kafka_login() if pipeline else None
        for name, text in texts(settings, kafka, home).items():
            (folder / name).write_text(text, encoding="utf-8")
        (folder / "kafka" / "acls.sh").chmod(0o755)
        if pipeline:
            _write_secrets(pipeline, folder / "secrets")
    return [*_PARTS, *(["secrets"] if pipeline else [])]


def _pipeline(given: Settings, home: Home) -> Pipeline:
    """The folder is made now, since the workers must have the keys that the pipeline will have."""
    external = given.model_copy(update={"runtime": "external"})
    plans.make(external)  # Bad settings must leave no folder.
    home.create()
    return plans.make(external).pipeline()


def _copy_plugins(package: Callable[[str], Path], settings: Settings, target: Path) -> None:
    for name in ("connect-plugin", *additions(settings, Secrets()).connect_plugins):
        shutil.copytree(package(name), target, ignore=_hidden, dirs_exist_ok=True)


def _hidden(_folder: str, names: list[str]) -> list[str]:
    return [name for name in names if name.startswith(".")]


def _copy_flink_jars(package: Callable[[str], Path], target: Path) -> None:
    for folder in ("lib", "lib-java24"):
        (target / folder).mkdir()
    for jar in (jar for pattern in _FLINK_CONNECTORS for jar in package("flink").glob(pattern)):
        shutil.copy(jar, target / "lib")
    shutil.copy(assets.ROOT / python_environments.LOCK, target)
    for name in ("connectors", "libraries"):
        shutil.copytree(package(f"flink-{name}"), target / name, ignore=_hidden)
    with (
        zipfile.ZipFile(package("flink-plugin") / "cdcctl" / "cdcctl-flink.jar") as whole,
        zipfile.ZipFile(target / "lib" / "cdcctl-flink.jar", "w") as plugin,
        zipfile.ZipFile(target / "lib-java24" / "cdcctl-no-yarn.jar", "w") as no_yarn,
    ):
        for member in whole.infolist():
            (no_yarn if member.filename.startswith(_NO_YARN) else plugin).writestr(member, whole.read(member))


def texts(settings: Settings, kafka: KafkaLogin | None, home: Home) -> dict[str, str]:
    """The files that are rendered, by their place in the bundle. None holds a secret."""
    prefix = settings.topic_prefix
    values = {
        "settings": settings,
        "version": __version__,
        "connect_properties": additions(settings, Secrets()).connect_properties,
        "kafka": kafka,
        "client": _worker_client(settings, kafka) if kafka else {},
        "pipeline_acls": acls.arguments(acls.of_pipeline(prefix, settings.connect_group)),
        "worker_acls": acls.arguments(acls.of_workers(settings.connect_group)),
        "job_slots": JOB_SLOTS,
        "python_version": python_environments.PYTHON,
    }
    places = {
        "README.md": "README.md",
        "connect/Containerfile": "connect.Containerfile",
        "connect/worker.properties": "worker.properties",
        "flink/Containerfile": "flink.Containerfile",
        "flink/config.yaml": "flink.yaml",
        "kafka/acls.sh": "acls.sh",
    }
    unit = {f"systemd/cdcctl-{prefix}.service": autostart.systemd_unit(home, system=True)}
    return {place: render(f"stack/bundle/{template}", **values) for place, template in places.items()} | unit


def _worker_client(settings: Settings, kafka: KafkaLogin) -> dict[str, str]:
    """The workers log in as the pipeline does, but with credentials of their own."""
    file = f"{settings.cluster_secrets}/connect/worker.properties"
    client = kafka.for_java() | {key: f"${{file:{file}:{key}}}" for key in kafka.java_secrets()}
    del client["bootstrap.servers"]
    return client | ({"ssl.truststore.certificates": kafka.authorities} if kafka.authorities else {})


def _write_secrets(pipeline: Pipeline, target: Path) -> None:
    logins = pipeline.home.secrets.read().clusters
    assert logins is not None
    target.mkdir(exist_ok=True)
    target.chmod(0o700)
    write(target / ".gitignore", "*\n")
    clusters: Mapping[str, Mapping[str, bytes]] = {
        "connect": connect_checks.secret_files(pipeline.home, pipeline.workload),
        "flink": service_secrets.flink_files(logins),
    }
    for cluster, files in clusters.items():
        folder = target / cluster / pipeline.home.settings.topic_prefix
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            write(folder / name, content)
        for stale in (path for path in folder.iterdir() if path.name not in files):
            stale.unlink()
