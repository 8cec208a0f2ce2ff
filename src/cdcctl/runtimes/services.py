"""One description of each service. A runtime supplies the Site: how paths and addresses look from inside."""

import base64
import hashlib
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from cdcctl import __version__, assets
from cdcctl.folder.generated_logins import KEYSTORE_PASSWORD, Logins
from cdcctl.folder.home import Home, port_name
from cdcctl.folder.logins import FLINK_SHADING, KafkaLogin
from cdcctl.kinds import LOADERS
from cdcctl.runtimes import jvm, monitors
from cdcctl.runtimes.downloads import jar_name
from cdcctl.runtimes.plugins import Plugin
from cdcctl.settings import Settings, validated
from cdcctl.settings.limits import MAX_RECORD_BYTES
from cdcctl.settings.monitoring import MonitoringSettings
from cdcctl.tables.schema import keyed_hash
from cdcctl.templates import java_properties, render

FLINK = ("flink-jobmanager", "flink-taskmanager", "flink-gateway")
JOB_SLOTS = 32
MAX_TRANSACTION_MS = 14 * 24 * 3600 * 1000
# A service cannot work while the one that it depends on is down.
DEPENDS_ON = dict.fromkeys(["connect", "registry", *LOADERS.values()], "kafka") | {"flink-taskmanager": FLINK[0]}
WAREHOUSE_SERVER = "postgres-warehouse"
# The Postgres servers that cdcctl may run, with what each holds.
SERVERS = {"postgres": "the demo's database", WAREHOUSE_SERVER: "the warehouse's database"}
ENVIRONMENT = {"MALLOC_ARENA_MAX": "2"}
INITDB_OPTIONS = ("-A", "scram-sha-256", "-E", "UTF8", "--locale=C")
_FLINK_OPENS = [
    f"--add-opens=java.base/{package}=ALL-UNNAMED"
    for package in (
        *("java.lang", "java.net", "java.io", "java.nio", "sun.nio.ch", "java.lang.reflect", "java.text", "java.time"),
        *("java.util", "java.util.concurrent", "java.util.concurrent.atomic", "java.util.concurrent.locks"),
    )
]


@dataclass(frozen=True)
class Listener:
    bind: str
    advertised: str


@dataclass(frozen=True)
class Additions:
    """What a warehouse needs of the services, beyond what every pipeline does."""

    services: tuple[str, ...] = ()
    # By the name of each one's package.
    connect_plugins: Mapping[str, Plugin] = field(default_factory=dict)
    connect_properties: Mapping[str, str] = field(default_factory=dict)
    connect_environment: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def together(cls, several: Iterable["Additions"]) -> "Additions":
        each = list(several)
        return cls(
            tuple(service for one in each for service in one.services),
            {name: plugin for one in each for name, plugin in one.connect_plugins.items()},
            {name: text for one in each for name, text in one.connect_properties.items()},
            {name: text for one in each for name, text in one.connect_environment.items()},
        )


class Site(ABC):
    bind: str

    def __init__(
        self, home: Home, settings: Settings, additions: Additions, package_path: Callable[[str], Path]
    ) -> None:
        self.home = home
        self.settings = settings
        self.additions = additions
        self._package_path = package_path

    @property
    def ports(self) -> Mapping[str, int]:
        return self.home.config.read().ports

    @property
    def logins(self) -> Logins:
        return self.home.secrets.read().logins

    def kafka_login(self) -> KafkaLogin:
        return self.logins.kafka(self.address("kafka"))

    @abstractmethod
    def host(self, service: str) -> str:
        """The name by which services reach a service."""

    def address(self, service: str) -> str:
        return f"{self.host(service)}:{self.ports[KINDS[service].ports[0]]}"

    def class_archive(self, service: str) -> Path | None:
        """Where a service's JVM may keep the classes that it has loaded, to start sooner the next time."""
        return None

    def standby_address(self, host: str, port: str) -> tuple[str, str]:
        return self.source_address(host, port)

    def source_address(self, host: str, port: str) -> tuple[str, str]:
        """Where services reach the source that this machine reaches at that address."""
        return host, port

    def kafka_listeners(self) -> dict[str, Listener]:
        return {"SERVICES": Listener(f"{self.bind}:{self.ports['kafka']}", self.address("kafka"))}

    @abstractmethod
    def conf(self, service: str) -> str:
        """The folder of a service's files, in which it also starts."""

    @abstractmethod
    def data(self, name: str) -> str: ...

    @abstractmethod
    def package(self, name: str) -> str:
        """The folder of a fetched package, or of a compiled plugin."""

    @abstractmethod
    def program(self, name: str) -> str: ...

    def grafana_home(self) -> str:
        return "/usr/share/grafana"


@dataclass(frozen=True)
class Launch:
    command: list[str]
    files: Mapping[str, str | bytes] = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)
    # Run before `command`, unless the file `prepared` exists.
    prepare: list[str] = field(default_factory=list)
    prepared: str = ""


@dataclass(frozen=True)
class Kind:
    launch: Callable[[Site], Launch]
    memory_mb: int
    # The first is the one that clients use.
    ports: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()
    scheme: str = "http"
    # An HTTP path that answers once the service is ready.
    health_path: str = ""
    stop_signal: str = "TERM"


def _java(site: Site, heap_mb: int, *options: str) -> list[str]:
    return [
        site.program("java"),
        f"-Xmx{heap_mb}m",
        "-Xms64m",
        "-XX:+ExitOnOutOfMemoryError",
        "-XX:-UsePerfData",
        "--enable-native-access=ALL-UNNAMED",
        "-Duser.timezone=UTC",
        "-Duser.language=en",
        "-Dlog4j2.configurationFile=log4j2.properties",
        *options,
    ]


def _archiving(site: Site, service: str) -> list[str]:
    return jvm.archiving(archive) if service in KINDS and (archive := site.class_archive(service)) else []


def _logging(*informative: str) -> dict[str, str]:
    return {"log4j2.properties": render("stack/templates/log4j2.properties", informative=informative)}


def _exporter(site: Site, service: str) -> tuple[str, dict[str, str]]:
    """The JVM option that serves a service's metrics, and its file."""
    jar, port = f"{site.package('jmx-exporter')}/{jar_name('jmx-exporter')}", site.ports[f"{service}_metrics"]
    rules = assets.text(f"stack/monitoring/jmx-{service}.yml")
    return f"-javaagent:{jar}={site.bind}:{port}:jmx.yml", {"jmx.yml": rules}


def _file(name: str, site: Site, **values: object) -> str:
    kafka = site.kafka_login()
    shared = {"site": site, "ports": site.ports, "logins": site.logins, "max_record_bytes": MAX_RECORD_BYTES}
    return render(f"stack/templates/{name}", kafka_client=kafka.for_java() | kafka.java_secrets(), **shared, **values)


def _server(service: str, **own: object) -> Kind:
    def launch(site: Site) -> Launch:
        address = {"listen_addresses": site.bind, "port": site.ports[port_name(service)], "unix_socket_directories": ""}
        settings = {**address, **own, "timezone": "UTC"}
        options = [part for name, value in settings.items() for part in ("-c", f"{name}={value}")]
        return Launch([site.program(service), "-D", site.data(service), *options], environment={"LC_ALL": "C"})

    return Kind(launch, 100, (port_name(service),), scheme="postgresql", stop_signal="INT")


def _kafka_class_path(site: Site) -> str:
    return f"{site.package('kafka')}/*:{site.package('kafka-plugin')}/cdcctl/*"


def _kafka(site: Site) -> Launch:
    java = _java(site, 640, *jvm.KAFKA, "-cp", _kafka_class_path(site))
    cluster = base64.b32encode(hashlib.sha256(site.home.config.read().id.encode()).digest()).decode()[:21] + "A"
    config = _file("kafka.properties", site, data=site.data("kafka"), max_transaction_ms=MAX_TRANSACTION_MS)
    exporter, rules = _exporter(site, "kafka")
    return Launch(
        [*java, *_archiving(site, "kafka"), exporter, "cdcctl.kafka.Broker", "kafka.properties"],
        {"kafka.properties": config, **rules, **_logging("kafka.server.KafkaRaftServer")},
        prepare=[*java, "kafka.tools.StorageTool", "format", "-t", cluster, "-c", "kafka.properties"],
        prepared=f"{site.data('kafka')}/meta.properties",
    )


def _registry(site: Site) -> Launch:
    return Launch(
        _java(
            site, 320, *jvm.LIGHT, *_archiving(site, "registry"), "-jar", f"{site.package('registry')}/quarkus-run.jar"
        ),
        {"config/application.properties": _file("registry.properties", site, data=site.data("registry"))},
    )


def _connect(site: Site) -> Launch:
    exporter, rules = _exporter(site, "connect")
    java = _java(site, site.settings.connect_heap_mb, *jvm.CONNECT, *_archiving(site, "connect"), exporter)
    main = ["-cp", _kafka_class_path(site), "org.apache.kafka.connect.cli.ConnectDistributed"]
    plugins = [site.package(name) for name in ("connect-plugin", *site.additions.connect_plugins)]
    return Launch(
        [*java, f"-Djava.io.tmpdir={site.data('connect')}", *main, "connect.properties"],
        {
            "connect.properties": _file("connect.properties", site, plugin_path=",".join(plugins)),
            **rules,
            **_logging(
                "cdcctl.connect",
                "org.apache.kafka.connect.runtime.Connect",
                "io.debezium.pipeline.ChangeEventSourceCoordinator",
            ),
        },
        dict(site.additions.connect_environment),
    )


def flink_launch(
    site: Site, service: str, heap_mb: int, main: list[str], files: Mapping[str, str | bytes], *options: str
) -> Launch:
    flink = site.package("flink")
    # Other jars hold newer copies of some of flink-dist's classes, so it comes after them.
    class_path = "".join(f"{site.package(plugin)}/cdcctl/*:" for plugin in ("flink-plugin", "flink-login-plugin"))
    class_path += f"{flink}/*:{flink}/dist/*"
    # The connectors hold older copies of some of Flink's classes.
    class_path += f":{site.package('flink-connectors')}/*:{site.package('flink-libraries')}/*"
    return Launch(
        [
            *_java(site, heap_mb, *options, *_FLINK_OPENS, f"-Djava.io.tmpdir={site.data(service)}"),
            *_archiving(site, service),
            "-cp",
            class_path,
            *main,
        ],
        files,
        {"FLINK_CONF_DIR": site.conf(service), "FLINK_LIB_DIR": flink, "FLINK_PLUGINS_DIR": "none"},
    )


def flink_tls(logins: Logins) -> tuple[str, dict[str, str | bytes]]:
    """The settings by which Flink's programs know each other, and the file that those name."""
    settings = render("stack/templates/flink-tls.yaml", keystore_password=KEYSTORE_PASSWORD)
    return settings, {"secrets/flink.p12": logins.flink_keystore()}


def _flink_files(site: Site, service: str) -> dict[str, str | bytes]:
    tls, keystore = flink_tls(site.logins)
    config = _file(
        "flink.yaml", site, job_slots=JOB_SLOTS, scratch=site.data(service), checkpoints=checkpoints_url(site)
    )
    return {
        "config.yaml": f"{config}\n{tls}",
        "secrets/kafka.properties": java_properties(site.kafka_login().java_secrets(FLINK_SHADING)),
        "secrets/collect-password": site.logins.password("flink"),
        **keystore,
        **_logging("org.apache.flink.runtime.executiongraph.ExecutionGraph", "python"),
    }


def checkpoints_url(site: Site) -> str:
    return f"file://{site.data('checkpoints')}"


def _flink(service: str, heap_mb: int, main: str, *options: str) -> Callable[[Site], Launch]:
    command = [f"org.apache.flink.{main}", *([] if service == "flink-gateway" else ["--configDir", "."])]
    return lambda site: flink_launch(site, service, heap_mb, command, _flink_files(site, service), *options)


def _prometheus(site: Site) -> Launch:
    exporters = {name: f"{site.host(name)}:{site.ports[f'{name}_metrics']}" for name in ("kafka", "connect")}
    options = [
        "--config.file=prometheus.yml",
        f"--web.listen-address={site.bind}:{site.ports['prometheus']}",
        # By default, a page of any site may read the metrics through its visitor's browser.
        "--web.cors.origin=none",
        f"--storage.tsdb.path={site.data('prometheus')}",
        "--storage.tsdb.retention.time=15d",
        "--storage.tsdb.retention.size=1GB",
        "--log.level=warn",
    ]
    files = monitors.prometheus_files({"keeper": site.address("keeper"), **exporters})
    return Launch([site.program("prometheus"), *options], files)


def _grafana(site: Site) -> Launch:
    conf = site.conf("grafana")
    return Launch(
        [site.program("grafana"), "server", f"--homepath={site.grafana_home()}"],
        monitors.grafana_files(site.address("prometheus"), conf, site.logins.password("grafana")),
        monitors.grafana_environment(site.bind, site.ports["grafana"], conf, site.data("grafana")),
    )


def _relay(site: Site) -> Launch:
    """Under Compose, it answers for the keeper, which no container can reach by itself."""
    main = ["-cp", f"{site.package('tunnel-plugin')}/cdcctl/*", "cdcctl.tunnel.Relay", str(site.ports["metrics"])]
    return Launch([site.program("java"), "-Xmx16m", "-Xint", "-XX:+UseSerialGC", "-XX:-UsePerfData", *main])


def _tunnel(_site: Site) -> Launch:
    return Launch([sys.executable, "-P", "-m", "cdcctl.runtimes.compose.tunnel"])


def _daemon(name: str) -> Callable[[Site], Launch]:
    def launch(site: Site) -> Launch:
        # The port and settings are named only so that a change of them restarts the daemon.
        secrets = site.home.secrets.read()
        login = keyed_hash(secrets.signing, f"{secrets.postgres_warehouse}{secrets.iceberg_catalog}")
        unused = {"home", "tables", "exclude", *(MonitoringSettings.model_fields if name in LOADERS.values() else ())}
        settings = validated(site.home.config.read().settings).model_dump(
            mode="json", exclude=unused, exclude_defaults=True
        )
        version = {"version": f"{__version__} {site.ports} {settings} {login}"}
        command = [sys.executable, "-P", "-m", "cdcctl.lifecycle.daemon", name, str(site.home.path)]
        # Polars would take longer to hand a small batch to its threads than to work on it.
        return Launch(command, version, {"POLARS_MAX_THREADS": "1"})

    return launch


def _watchdog(site: Site) -> Launch:
    command = [sys.executable, "-P", "-m", "cdcctl.keeper.watchdog", str(site.home.path)]
    return Launch(command, {"version": __version__})


_FLINK_PACKAGES = ("flink", "flink-plugin", "flink-login-plugin", "flink-connectors", "flink-libraries")

# In the order in which they start.
KINDS = {
    "postgres": _server(
        "postgres", wal_level="logical", max_slot_wal_keep_size="8GB", max_replication_slots=32, max_wal_senders=32
    ),
    # Neither a used file of WAL nor the log may keep a value that has been purged.
    WAREHOUSE_SERVER: _server(
        WAREHOUSE_SERVER,
        shared_buffers="256MB",
        max_wal_size="2GB",
        wal_recycle="off",
        log_error_verbosity="terse",
        log_min_error_statement="panic",
    ),
    "kafka": Kind(
        _kafka,
        450,
        ("kafka", "kafka_controller", "kafka_metrics"),
        ("kafka", "kafka-plugin", "jmx-exporter"),
        scheme="kafka",
    ),
    "registry": Kind(
        _registry, 400, ("registry", "registry_management"), ("registry",), health_path="/apis/ccompat/v7/config"
    ),
    "connect": Kind(
        _connect,
        550,
        ("connect", "connect_metrics"),
        ("kafka", "kafka-plugin", "connect-plugin", "jmx-exporter"),
        health_path="/health",
    ),
    "flink-jobmanager": Kind(
        _flink("flink-jobmanager", 384, "runtime.entrypoint.StandaloneSessionClusterEntrypoint", *jvm.JOB_MANAGER),
        300,
        ("flink", "flink_rpc"),
        _FLINK_PACKAGES,
        scheme="https",
        health_path="/overview",
    ),
    "flink-taskmanager": Kind(
        _flink("flink-taskmanager", 768, "runtime.taskexecutor.TaskManagerRunner", *jvm.TASK_MANAGER),
        550,
        packages=_FLINK_PACKAGES,
    ),
    "flink-gateway": Kind(
        _flink("flink-gateway", 384, "table.gateway.SqlGateway", *jvm.LIGHT),
        400,
        ("flink_gateway",),
        _FLINK_PACKAGES,
        scheme="https",
        health_path="/v3/info",
    ),
    **{name: Kind(_daemon(name), 250, (port_name(name),), health_path="/health") for name in LOADERS.values()},
    "prometheus": Kind(_prometheus, 70, ("prometheus",), health_path="/-/ready"),
    "grafana": Kind(_grafana, 150, ("grafana",), health_path="/api/health"),
    "relay": Kind(_relay, 40),
    "keeper": Kind(_daemon("keeper"), 100, ("metrics",), ("charts",)),
    "watchdog": Kind(_watchdog, 15),
    "tunnel": Kind(_tunnel, 15, ("tunnel",)),
}
