"""A pipeline: its folder, its remembered settings, and a client for each of its services."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from cdcctl import settings as configuration
from cdcctl.clients.connect import Connect
from cdcctl.clients.flink import Flink, Gateway
from cdcctl.clients.http import HttpService
from cdcctl.clients.registry import Registry
from cdcctl.errors import Unreachable, UsageError
from cdcctl.folder.home import Config, Home, Secrets
from cdcctl.folder.logins import Clusters, KafkaLogin, Login
from cdcctl.runtimes.base import Runtime
from cdcctl.runtimes.compose.runtime import ComposeRuntime
from cdcctl.runtimes.external.lease import Fenced, Lease
from cdcctl.runtimes.external.runtime import ExternalRuntime
from cdcctl.runtimes.local.runtime import LocalRuntime
from cdcctl.runtimes.services import FLINK, MAX_TRANSACTION_MS
from cdcctl.tables.names import Topics
from cdcctl.tables.patterns import matches
from cdcctl.tables.selection import Selection
from cdcctl.tables.state import Entry
from cdcctl.topics.commands import MAX_CHANGE_BYTES, MAX_RECORD_BYTES
from cdcctl.warehouses.base import Warehouse
from cdcctl.warehouses.duckdb.warehouse import DuckDB

if TYPE_CHECKING:
    from cdcctl.clients.kafka import Kafka
    from cdcctl.clients.postgres import Connection, Parameters
    from cdcctl.clients.remote_kafka import RemoteKafka
    from cdcctl.warehouses.snowflake.access import Access

DEMO_DATABASE = "ecommerce"
_CONFLUENT_API = "/apis/ccompat/v7"
Client = TypeVar("Client", bound=HttpService)


class Pipeline:
    def __init__(self, home: Home) -> None:
        self.home = home
        self.settings = configuration.validated(self.config.settings | {"home": home.path})
        self.topics = Topics(self.settings.topic_prefix)
        # A team's own, under the external runtime.
        self.clusters: Clusters | None = self.secrets.clusters if self.settings.runtime == "external" else None
        self.lease = Lease(self) if self.clusters else None

    @classmethod
    def at(cls, path: Path) -> "Pipeline":
        home = Home(path)
        if not home.exists() or home.config.read().demo is None:
            raise Unreachable(f"There is no pipeline in {path}.", "Run `cdcctl up`, or go to the pipeline's folder.")
        return cls(home)

    @classmethod
    def here(cls) -> "Pipeline":
        return cls.at(configuration.load().home)

    def is_running(self) -> bool:
        return self.runtime.supervisor.is_running()

    def require_running(self) -> None:
        if not self.is_running():
            if self.home.fenced.exists():
                raise Fenced(self.home.fenced.read_text())
            raise Unreachable("The pipeline is stopped.", "Start it with `cdcctl up`.")

    def require_demo(self, what: str) -> None:
        if not self.config.demo:
            raise UsageError(
                f"{what} acts on the demo only, and this pipeline reads your own database.",
                "Run `cdcctl up` without --source in another folder.",
            )

    @property
    def config(self) -> Config:
        return self.home.config.read()

    @property
    def secrets(self) -> Secrets:
        return self.home.secrets.read()

    @property
    def scope(self) -> str:
        """What the names of its connectors, jobs and groups start with, where other pipelines have theirs too."""
        return f"{self.settings.topic_prefix}-" if self.clusters else ""

    @property
    def max_change_bytes(self) -> int:
        return self.settings.max_change_mb << 20

    @property
    def max_record_bytes(self) -> int:
        return self.max_change_bytes + MAX_RECORD_BYTES - MAX_CHANGE_BYTES

    @property
    def max_transaction_ms(self) -> int:
        return self.settings.kafka_transaction_minutes * 60_000 if self.clusters else MAX_TRANSACTION_MS

    @property
    def slot(self) -> str:
        return f"cdcctl_{self.config.id}"

    @property
    def selection(self) -> Selection:
        return Selection.of(self.settings, self.config.overrides)

    @property
    def services(self) -> list[str]:
        """What should run, in the order in which it starts."""
        source = ["postgres"] if self.config.demo else []
        # A team's Flink may start TaskManagers only as jobs need them.
        flink = [name for name in FLINK if self.config.jobs and not (self.clusters and name == "flink-taskmanager")]
        loader = ["loader"] if self.settings.warehouse == "duckdb" else []
        return [*source, "kafka", "registry", "connect", *flink, *loader, *self.runtime.monitors(), "keeper"]

    def entries(self, patterns: list[str]) -> list[Entry]:
        """The listed tables that match, or all of them. A pattern that matches none is an error."""
        listed = [entry for entry in self.home.ledger.read().entries if entry.status != "removed"]
        chosen: dict[int, Entry] = {}
        for pattern in patterns or ["*"]:
            found = {e.place.id: e for e in listed if matches(pattern, e.place.schema_name, e.place.name)}
            if patterns and not found:
                raise UsageError(f"No table of this pipeline matches {pattern}.", "`cdcctl table list` names them.")
            chosen |= found
        return list(chosen.values())

    @cached_property
    def runtime(self) -> Runtime:
        if self.clusters:
            return ExternalRuntime(self.home, self.settings, self.clusters)
        return (ComposeRuntime if self.settings.runtime == "compose" else LocalRuntime)(self.home, self.settings)

    @property
    def source_parameters(self) -> "Parameters":
        secrets = self.secrets
        if not self.config.demo:
            return secrets.source
        port = str(self.config.ports["postgres"])
        return {
            "host": "127.0.0.1",
            "port": port,
            "user": "postgres",
            "dbname": DEMO_DATABASE,
            "password": secrets.demo_password,
        }

    def source(self, *, plain: bool = False) -> "Connection":
        from cdcctl.clients import postgres

        if self.config.demo:
            self.require_running()
        return postgres.connect(self.source_parameters, plain=plain)

    def url(self, service: str) -> str:
        return self.runtime.url(service) or ""

    def kafka_login(self, *, reader: bool = False) -> KafkaLogin:
        """From this machine. A team's cluster has no reader of cdcctl's making."""
        if self.clusters:
            return self.clusters.kafka
        return self.secrets.logins.kafka(self.url("kafka").removeprefix("kafka://"), reader=reader)

    def kafka_login_for_services(self) -> KafkaLogin:
        return self.clusters.kafka if self.clusters else self.runtime.site.kafka_login()

    def login(self, service: str) -> Login | None:
        return (self.clusters and self.clusters.of_service(service)) or self.secrets.logins.of_service(service)

    def registry_login(self, *, reader: bool = False) -> Login:
        return self.clusters.registry if self.clusters else self.secrets.logins.registry(reader=reader)

    @cached_property
    def kafka(self) -> "Kafka":
        from cdcctl.clients.kafka import Kafka, TopicPolicy

        if self.clusters:
            return self.remote_kafka
        return Kafka(self.kafka_login().for_librdkafka(), TopicPolicy(), "cdcctl")

    @cached_property
    def remote_kafka(self) -> "RemoteKafka":
        from cdcctl.clients.kafka import TopicPolicy
        from cdcctl.clients.remote_kafka import RemoteKafka

        assert self.clusters is not None
        policy = TopicPolicy(self.config.replicas, self.max_record_bytes)
        return RemoteKafka(self.clusters.kafka, policy, f"{self.scope}reader")

    def client(self, kind: type[Client], service: str, timeout: float = 20) -> Client:
        return kind(service, self.url(service), timeout=timeout, login=self.login(service), scope=self.scope)

    def registry_url_for_services(self) -> str:
        if self.clusters:
            return self.url("registry")
        return f"http://{self.runtime.site.address('registry')}{_CONFLUENT_API}"

    @cached_property
    def connect(self) -> Connect:
        return self.client(Connect, "connect")

    @cached_property
    def registry(self) -> Registry:
        if self.clusters:
            scope = f"{self.settings.topic_prefix}."
            return Registry("registry", self.url("registry"), login=self.clusters.registry, scope=scope)
        return Registry("registry", self.url("registry") + _CONFLUENT_API, login=self.registry_login())

    @cached_property
    def flink(self) -> Flink:
        return self.client(Flink, "flink-jobmanager")

    @cached_property
    def gateway(self) -> Gateway:
        return self.client(Gateway, "flink-gateway", timeout=60)

    @cached_property
    def snowflake(self) -> "Access":
        from cdcctl.warehouses.snowflake.access import Access

        return Access(self.home, self.settings)

    @cached_property
    def warehouse(self) -> Warehouse:
        if self.settings.warehouse == "snowflake":
            return self.snowflake.warehouse()
        loader = self.client(HttpService, "loader")
        return DuckDB(
            self.home.warehouse, loader, lambda: self.runtime.supervisor.has("loader"), self.settings.loader_memory_mb
        )


class PlannedPipeline(Pipeline):
    """A pipeline as `up` would leave it, of which the folder knows nothing yet."""

    def __init__(self, home: Home, config: Config, secrets: Secrets) -> None:
        self._config = config
        self._secrets = secrets
        super().__init__(home)

    @property
    def config(self) -> Config:
        return self._config

    @property
    def secrets(self) -> Secrets:
        return self._secrets
