"""Uses a team's own Kafka, registry, Connect and Flink. Only cdcctl's daemons are started and stopped."""

import shutil
import threading
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from cdcctl.clients.kafka import TopicPolicy
from cdcctl.clients.registry import Registry
from cdcctl.clients.remote_kafka import RemoteKafka
from cdcctl.errors import CdcctlError, Fenced, UsageError
from cdcctl.folder.config import Secrets, SharedState
from cdcctl.folder.logins import Clusters, KafkaLogin, Login
from cdcctl.progress import Progress
from cdcctl.runtimes import host_servers
from cdcctl.runtimes.base import Runtime
from cdcctl.runtimes.external import acls, cleanup, cluster_logins, flink_checks
from cdcctl.runtimes.external.cluster_checks import ClusterChecks
from cdcctl.runtimes.external.lease import Lease, PrefixTaken
from cdcctl.runtimes.host_site import HostSite
from cdcctl.runtimes.logs import Log
from cdcctl.runtimes.python_environments import PythonEnvironments
from cdcctl.runtimes.services import FLINK, KINDS, SERVERS
from cdcctl.runtimes.supervisor import Process
from cdcctl.runtimes.workload import Findings, Needs, NewTable, Workload
from cdcctl.settings import Settings
from cdcctl.tables import names
from cdcctl.tables.schema import keyed_hash

# What every maker's build answers, of any version.
_STANDARD_PATHS = {"registry": "/schemas/types", "connect": "/"}
THEIRS = ("kafka", "registry", "connect", *FLINK)


def _ours(names: Collection[str]) -> list[str]:
    return [name for name in names if name not in THEIRS]


class ExternalSite(HostSite):
    def standby_address(self, host: str, port: str) -> tuple[str, str]:
        return host, port

    def source_address(self, host: str, port: str) -> tuple[str, str]:
        if self.settings.cluster_source:
            host, _, port = self.settings.cluster_source.rpartition(":")
        return host.strip("[]"), port


class _TheirLog(Log):
    def last_lines(self, count: int) -> list[str]:
        return ["This service runs on your cluster, and its log is there."]

    def new_lines(self) -> list[str]:
        return []


class ExternalRuntime(Runtime):
    description = "on your own clusters, and cdcctl's daemons on this machine"
    site_class = ExternalSite
    site: ExternalSite
    owns_services = False
    # A team's Flink may start TaskManagers only as jobs need them.
    flink_services = ("flink-jobmanager", "flink-gateway")
    # Hosted brokers refuse small segments.
    short_segment_ms = 14_400_000

    @cached_property
    def _clusters(self) -> Clusters:
        clusters = self.home.secrets.read().clusters
        assert clusters is not None
        return clusters

    @cached_property
    def _lease(self) -> Lease:
        return Lease(self.home, self.kafka, self.supervisor)

    def prepare(self, names: Collection[str], progress: Progress) -> list[str]:
        # So that a new password or certificate restarts the daemons.
        logins = {"logins": keyed_hash(self.home.secrets.read().signing, self._clusters.model_dump_json())}
        users = {name: host_servers.prepare(self.site, name, progress) for name in names if name in SERVERS}
        launches = {name: KINDS[name].launch(self.site) for name in _ours(names)}
        return [
            name
            for name, launch in launches.items()
            if self.supervisor.define(name, replace(launch, files={**launch.files, **logins}), users.get(name))
        ]

    def start(self, names: Collection[str]) -> None:
        super().start(_ours(names))

    def stop(self, names: Collection[str]) -> None:
        super().stop(_ours(names))

    def signal(self, name: str, signal_name: str) -> None:
        if name in THEIRS:
            raise UsageError(f"{name} runs on your cluster, where cdcctl signals no process.")
        super().signal(name, signal_name)

    def processes(self) -> dict[str, Process]:
        """Theirs count as running, so that whether they answer decides."""
        return super().processes() | dict.fromkeys(THEIRS, Process("running"))

    def remove_data(self) -> None:
        host_servers.remove_data(self.home)
        if self._shared_folder():
            shutil.rmtree(self.checkpoints(), ignore_errors=True)

    def _shared_folder(self) -> bool:
        return (self.settings.flink_state or "").startswith("/")

    def _state(self) -> str:
        return f"{self.settings.flink_state}/{self.settings.topic_prefix}-{self.home.config.read().id}"

    def checkpoints(self) -> Path:
        return Path(self._state()) if self._shared_folder() else super().checkpoints()

    def checkpoints_url(self) -> str:
        return f"file://{self._state()}" if self._shared_folder() else self._state()

    def python_workers(self, environments: PythonEnvironments) -> dict[str, str]:
        """The `python` on their PATH, as in the image of `cdcctl bundle`."""
        return {}

    def host_memory_mb(self, names: Collection[str]) -> int:
        return super().host_memory_mb(_ours(names))

    def log(self, name: str) -> Log:
        return _TheirLog() if name in THEIRS else super().log(name)

    def url(self, name: str) -> str | None:
        if name == "kafka":
            return f"kafka://{self._clusters.kafka.servers}"
        if name not in THEIRS:
            return super().url(name)
        login = self._clusters.of_service(name)
        return login.urls[0] if login else None

    def choose_ports(self, names: Collection[str]) -> None:
        super().choose_ports(_ours(names))

    def bytes_to_fetch(self, names: Collection[str]) -> int:
        return 0

    @classmethod
    def resolve_logins(cls, secrets: Secrets, settings: Settings, given: Settings, *, has_source: bool) -> None:
        secrets.cluster_passwords = cluster_logins.passwords(given, secrets.cluster_passwords)
        secrets.clusters = cluster_logins.resolve(settings, secrets.cluster_passwords)
        if not has_source:
            raise UsageError(
                "The demo's database listens on this machine only, where your workers cannot reach it.",
                "Name your own database with --source, or in CDCCTL_SOURCE.",
            )

    @property
    def scope(self) -> str:
        return f"{self.settings.topic_prefix}-"

    @property
    def max_transaction_ms(self) -> int:
        return self.settings.kafka_transaction_minutes * 60_000

    @property
    def offsets_topic(self) -> str | None:
        """It falls under the pipeline's ACLs, and goes when the pipeline does."""
        return self.home.topics.offsets

    def health_path(self, name: str) -> str:
        return _STANDARD_PATHS.get(name) or super().health_path(name)

    def secrets_folder(self, service: str) -> str:
        return f"{self.settings.cluster_secrets}/{service}/{self.settings.topic_prefix}"

    def login(self, service: str) -> Login | None:
        return self._clusters.of_service(service) if service in THEIRS else super().login(service)

    def kafka_login(self, *, reader: bool = False) -> KafkaLogin:
        return self._clusters.kafka

    def kafka_login_for_jobs(self) -> KafkaLogin:
        return self._clusters.kafka

    def kafka_login_for_connectors(self) -> KafkaLogin | None:
        return self._clusters.kafka if self._clusters.kafka.user else None

    def registry_login(self, *, reader: bool = False) -> Login:
        return self._clusters.registry

    def registry_url_for_services(self) -> str:
        return self._clusters.registry.urls[0]

    def admit_reader(self) -> None:
        """A team's consumers have logins of their own."""

    @cached_property
    def kafka(self) -> RemoteKafka:
        policy = TopicPolicy(self.home.config.read().replicas, self.settings.max_record_bytes)
        return RemoteKafka(self._clusters.kafka, policy, f"{self.scope}reader")

    @cached_property
    def registry(self) -> Registry:
        login = self._clusters.registry
        return Registry("registry", login.urls[0], login=login, scope=f"{self.settings.topic_prefix}.")

    def check(self, workload: Workload, *, first: bool, probing: bool, take_over: bool) -> Findings:
        checks = ClusterChecks(self, self._clusters, self.kafka, self._lease, workload, first=first)
        return checks.run(probing=probing, take_over=take_over)

    def needs(self, workload: Workload, new_tables: Collection[NewTable]) -> Needs:
        prefix, user = self.settings.topic_prefix, self._clusters.kafka.user
        followed = self.home.pipeline_state.read().followed
        tables = {
            table_state.route.topic: bool(table_state.table_schema and table_state.table_schema.key)
            for table_state in followed
        }
        for table in new_tables:
            tables[names.topic_name(prefix, table.schema, table.name, tables)] = table.keyed
        of_jobs = [
            topic
            for state in self.home.job_states.read().jobs.values()
            for topic in state.topics | state.service_topics
        ]
        return Needs(
            topics=list(dict.fromkeys([*tables, *of_jobs, *cleanup.topics(self.home)])),
            subjects=[name for topic, keyed in tables.items() for name in names.subjects(topic, keyed=keyed)],
            connectors=[self.scope + name for name in workload.connectors],
            acls=acls.of_pipeline(prefix, self.settings.connect_group),
            principals=f"User:{user}" if user else "this machine's principal, and the workers'",
        )

    def check_flink(self, progress: Progress) -> None:
        flink_checks.require_ready(self.home, self, progress)

    def is_copy(self) -> bool:
        """The lease decides instead."""
        return False

    def is_run_from_here(self, *, trusting_folder: bool = False) -> bool:
        if not self._lease.was_claimed_here() or self.home.fenced.exists():
            return False
        try:
            self._lease.require_no_other_holder()
        except (Fenced, PrefixTaken):
            return False
        except CdcctlError:
            if not trusting_folder:
                raise
        return True

    def holders_state(self) -> SharedState | None:
        term = self._lease.term()
        return term.state if term else None

    def claim(self, *, take_over: bool, given: Collection[str]) -> None:
        self._lease.acquire(take_over=take_over, given=given)

    def renew_claim(self) -> None:
        self._lease.renew()

    def stop_when_fenced(self) -> None:
        threading.Thread(target=self._lease.stop_when_fenced, daemon=True).start()

    def belongings(self) -> list[str]:
        return [f"the topics, subjects, connectors and jobs of {self.settings.topic_prefix}"]

    def stop_connectors(self, workload: Workload) -> None:
        cleanup.stop_connectors(self.connect, set(workload.connectors))

    def remove_writers(self, workload: Workload) -> None:
        cleanup.remove_writers(self.home, self.connect, self.flink, self._all_connectors(workload))

    def remove_topics(self, workload: Workload) -> None:
        groups = [f"connect-{self.scope}{name}" for name in self._all_connectors(workload)]
        cleanup.remove_topics(self.home, self.kafka, self.registry, groups)

    def _all_connectors(self, workload: Workload) -> set[str]:
        return {*workload.connectors, *self.home.config.read().connectors}
