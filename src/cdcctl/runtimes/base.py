"""The interface of a runtime. What is written here holds where cdcctl runs the services itself.

cdcctl's own daemons always run on this machine, under a supervisor.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, TypeVar

from cdcctl.clients.connect import Connect
from cdcctl.clients.flink import Flink, Gateway
from cdcctl.clients.http import HttpService
from cdcctl.clients.registry import Registry
from cdcctl.folder import origin
from cdcctl.folder.config import Secrets, SharedState
from cdcctl.folder.generated_logins import READER
from cdcctl.folder.home import Home
from cdcctl.folder.logins import KafkaLogin, Login
from cdcctl.progress import Progress
from cdcctl.runtimes import monitors, ports
from cdcctl.runtimes.downloads import Packages
from cdcctl.runtimes.logs import FileLog, Log
from cdcctl.runtimes.plugins import PLUGINS
from cdcctl.runtimes.python_environments import PythonEnvironments
from cdcctl.runtimes.services import FLINK, KINDS, MAX_TRANSACTION_MS, Additions, Site, checkpoints_url
from cdcctl.runtimes.supervisor import Process, Supervisor
from cdcctl.runtimes.workload import Findings, Needs, NewTable, Workload
from cdcctl.settings import Settings

if TYPE_CHECKING:
    from cdcctl.clients.kafka import Kafka

Client = TypeVar("Client", bound=HttpService)
_CONFLUENT_API = "/apis/ccompat/v7"
# What the services keep for themselves. Connectors' configs and offsets may hold passwords and keys of rows.
_PRIVATE_TOPICS = (
    *("__consumer_offsets", "__transaction_state", "connect-configs", "connect-offsets", "connect-status"),
    *("kafkasql-journal", "kafkasql-snapshots", "registry-events"),
)
_WORKERS_GROUP = "connect"


class Runtime(ABC):
    # Ends "The services will run".
    description: ClassVar[str]
    site_class: ClassVar[type[Site]]
    # If so, stopping or removing the services takes the pipeline's connectors, jobs and topics with them.
    owns_services: ClassVar[bool] = True
    flink_services: ClassVar[tuple[str, ...]] = FLINK
    # Of the topics that hold only barriers and heartbeats.
    short_segment_ms: ClassVar[int] = 600_000

    def __init__(self, home: Home, settings: Settings, additions: Additions | None = None) -> None:
        self.home = home
        self.settings = settings
        self.additions = additions or Additions()
        self.packages = Packages(settings)
        self.supervisor = Supervisor(home)
        self.site = self.site_class(home, settings, self.additions, self.package_path)
        self._plugins = {**PLUGINS, **self.additions.connect_plugins}

    # Running the services.

    @property
    def services(self) -> list[str]:
        """What should run, in the order in which it starts."""
        config = self.home.config.read()
        source, flink = ["postgres"] if config.demo else [], self.flink_services if config.jobs else ()
        return [*source, "kafka", "registry", "connect", *flink, *self.additions.services, *self.monitors(), "keeper"]

    @abstractmethod
    def prepare(self, names: Collection[str], progress: Progress) -> list[str]:
        """Fetches and writes all that the services start from. Returns those whose description changed."""

    def find_monitors(self, progress: Progress) -> None:
        """Looks for Prometheus and Grafana. The pipeline runs on without those that cannot be had."""

    def monitors(self) -> list[str]:
        """Those that were found."""
        return monitors.record(self.home).read().names

    def start(self, names: Collection[str]) -> None:
        self.supervisor.open()
        self.supervisor.start(names)

    def stop(self, names: Collection[str]) -> None:
        self.supervisor.stop(names)

    def signal(self, name: str, signal_name: str) -> None:
        self.supervisor.signal(name, signal_name)

    def processes(self) -> dict[str, Process]:
        return self.supervisor.processes()

    def close(self) -> None:
        """Leaves no process."""
        self.supervisor.close()

    @abstractmethod
    def remove_data(self) -> None:
        """Removes whatever the services keep outside the pipeline's folder."""

    def checkpoints(self) -> Path:
        """Where this machine sees Flink's checkpoints."""
        return self.home.data("checkpoints")

    def checkpoints_url(self) -> str:
        """Where Flink writes them."""
        return checkpoints_url(self.site)

    def python_workers(self, environments: PythonEnvironments) -> dict[str, str]:
        """The settings by which a TaskManager finds Python and PyFlink."""
        paths = {"python.executable": environments.interpreter(), "python.pythonpath": environments.pyflink()}
        return {name: str(path) for name, path in paths.items()}

    def host_memory_mb(self, names: Collection[str]) -> int:
        """About how much of this machine's free memory the services will take."""
        return sum(KINDS[name].memory_mb for name in names)

    def log_file(self, name: str) -> Path:
        return self.home.logs / f"{name}.log"

    def log(self, name: str) -> Log:
        return FileLog(self.log_file(name))

    def url(self, name: str) -> str | None:
        """Where this machine reaches a service."""
        kind, chosen = KINDS[name], self.home.config.read().ports
        return f"{kind.scheme}://127.0.0.1:{chosen[kind.ports[0]]}" if kind.ports and kind.ports[0] in chosen else None

    def choose_ports(self, names: Collection[str]) -> None:
        ours = [
            port
            for name, process in self.processes().items()
            if process.pid and name in KINDS
            for port in KINDS[name].ports
        ]
        if self.home.is_running():
            ours.append("supervisor")
        else:
            self.supervisor.end_strays()
        needed = [port for name in names for port in KINDS[name].ports]
        with self.home.editing() as config:
            config.ports = ports.choose(self.settings, self.home.path, config.ports, ours, needed)

    def _packages_of(self, names: Collection[str]) -> set[str]:
        added = self.additions.connect_plugins if "connect" in names else ()
        return {*added, *(package for name in names for package in KINDS[name].packages)}

    def _downloads_of(self, names: Collection[str]) -> list[str]:
        """The packages that the services need, and those that their plugins are built from."""
        wanted, plugins = self._packages_of(names), self._plugins
        built_from = {package for name in wanted & plugins.keys() for package in plugins[name].compiled_against}
        return sorted((wanted | built_from) - plugins.keys())

    def bytes_to_fetch(self, names: Collection[str]) -> int:
        """What `prepare` would download."""
        return sum(map(self.packages.bytes_to_fetch, self._downloads_of(names)))

    def fetch(self, names: Collection[str], progress: Progress) -> None:
        with ThreadPoolExecutor() as pool:
            try:
                list(pool.map(lambda package: self.packages.fetch(package, progress), self._downloads_of(names)))
            except KeyboardInterrupt:
                self.packages.abandoned.set()
                raise
        for plugin in self._packages_of(names) & self._plugins.keys():
            self._plugins[plugin].build(self.packages, self.settings, progress)

    def package_path(self, name: str) -> Path:
        return self._plugins[name].path(self.packages) if name in self._plugins else self.packages.path(name)

    # Reaching them.

    @classmethod
    def resolve_logins(cls, secrets: Secrets, settings: Settings, given: Settings, *, has_source: bool) -> None:
        """For a plan: puts the logins that the settings give into `secrets`."""

    @property
    def scope(self) -> str:
        """What the names of the pipeline's connectors, jobs and groups start with."""
        return ""

    @property
    def max_transaction_ms(self) -> int:
        return MAX_TRANSACTION_MS

    @property
    def offsets_topic(self) -> str | None:
        """The source connector's own, if it does not use its worker's."""
        return None

    def health_path(self, name: str) -> str:
        return KINDS[name].health_path

    def secrets_folder(self, service: str) -> str:
        """Where `connect` or `flink` finds this pipeline's secrets. Each starts in its folder of config."""
        return "secrets"

    def login(self, service: str) -> Login | None:
        return self.site.logins.of_service(service)

    def kafka_login(self, *, reader: bool = False) -> KafkaLogin:
        """From this machine. The `reader` is for the user's own consumers."""
        return self.site.logins.kafka((self.url("kafka") or "").removeprefix("kafka://"), reader=reader)

    def kafka_login_for_jobs(self) -> KafkaLogin:
        return self.site.kafka_login()

    def kafka_login_for_connectors(self) -> KafkaLogin | None:
        """None where they act as their worker."""
        return None

    def registry_login(self, *, reader: bool = False) -> Login:
        return self.site.logins.registry(reader=reader)

    def registry_url_for_services(self) -> str:
        port = self.site.ports.get("registry", ports.USUAL["registry"])
        return f"http://{self.site.host('registry')}:{port}{_CONFLUENT_API}"

    def admit_reader(self) -> None:
        self.kafka.let_read(READER, except_topics=_PRIVATE_TOPICS, except_groups=[_WORKERS_GROUP])

    def client(self, kind: type[Client], service: str, timeout: float = 20) -> Client:
        return kind(service, self.url(service) or "", timeout=timeout, login=self.login(service), scope=self.scope)

    @cached_property
    def kafka(self) -> "Kafka":
        from cdcctl.clients.kafka import Kafka, TopicPolicy

        return Kafka(self.kafka_login().for_librdkafka(), TopicPolicy(), "cdcctl")

    @cached_property
    def registry(self) -> Registry:
        return Registry("registry", f"{self.url('registry')}{_CONFLUENT_API}", login=self.registry_login())

    @cached_property
    def connect(self) -> Connect:
        return self.client(Connect, "connect")

    @cached_property
    def flink(self) -> Flink:
        return self.client(Flink, "flink-jobmanager")

    @cached_property
    def gateway(self) -> Gateway:
        return self.client(Gateway, "flink-gateway", timeout=60)

    # Whether services that are not its own can run the pipeline.

    def check(self, workload: Workload, *, first: bool, probing: bool, take_over: bool) -> Findings:
        """Without `probing`, it writes nothing."""
        return Findings()

    def needs(self, workload: Workload, new_tables: Collection[NewTable]) -> Needs | None:
        return None

    def check_flink(self, progress: Progress) -> None:
        """Raises unless Flink can run jobs."""

    # Which folder runs the pipeline.

    def is_copy(self) -> bool:
        """Of the folder that ran it; or was moved to another disk, since nothing here tells the two apart."""
        return origin.has_run_elsewhere(self.home)

    def is_run_from_here(self, *, trusting_folder: bool = False) -> bool:
        """False in a folder that must leave the services and the source alone."""
        return True

    def holders_state(self) -> SharedState | None:
        """What the folder that runs the pipeline has recorded outside of itself."""
        return None

    def claim(self, *, take_over: bool, given: Collection[str]) -> None:
        """For `up`. `given` names the settings that win over the former holder's."""

    def renew_claim(self) -> None:
        """Call it before acting. It raises unless this folder still runs the pipeline."""

    def stop_when_fenced(self) -> None:
        """For a daemon: has it stopped, from then on, if another folder takes the pipeline over."""

    # What outlives the services' stop.

    def belongings(self) -> list[str]:
        """What `remove_data` removes outside the folder, for people to read."""
        return []

    def stop_connectors(self, workload: Workload) -> None:
        """They keep their offsets."""

    def remove_writers(self, workload: Workload) -> None:
        """The connectors and the jobs."""

    def remove_topics(self, workload: Workload) -> None:
        """With their subjects and groups."""
