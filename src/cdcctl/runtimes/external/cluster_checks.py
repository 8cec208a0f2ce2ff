"""What `up` needs of a team's clusters, and whether they have it. Every check runs that can."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from urllib.parse import urlsplit

from cdcctl.checks import Check, Finding
from cdcctl.clients import postgres
from cdcctl.clients.kafka_faults import Denied
from cdcctl.clients.remote_kafka import RemoteKafka
from cdcctl.errors import CdcctlError, Fenced, Unreachable
from cdcctl.folder.logins import Clusters
from cdcctl.runtimes.base import Runtime
from cdcctl.runtimes.external import connect_checks, flink_checks, kafka_checks
from cdcctl.runtimes.external.lease import Lease, PrefixTaken
from cdcctl.runtimes.workload import Findings, Workload

_REPLICAS = 3


class ClusterChecks:
    def __init__(
        self, runtime: Runtime, clusters: Clusters, kafka: RemoteKafka, lease: Lease, workload: Workload, *, first: bool
    ) -> None:
        self._home = runtime.home
        self._runtime = runtime
        self._clusters = clusters
        self._kafka = kafka
        self._lease = lease
        self._workload = workload
        self._first = first

    def run(self, *, probing: bool, take_over: bool) -> Findings:
        """It also notes in the planned config how many replicas topics take."""
        found = Findings()
        parts: dict[str, Callable[[], Iterable[Check]]] = {
            "kafka": lambda: self._of_kafka(probing=probing, take_over=take_over),
            "registry": self._of_registry,
            "connect": self._of_connect,
            "flink": self._of_flink,
            "encryption": lambda: _named("encryption", _encryption(self._clusters)),
        }

        def attempt(name: str) -> list[Check]:
            checks: list[Check] = []
            try:
                for check in parts[name]():
                    checks.append(check)
            except CdcctlError as error:
                subject = "lease" if isinstance(error, Fenced) else "prefix" if isinstance(error, PrefixTaken) else name
                checks.append(Check(subject, "problem", error.message, error.fix))
                found.unreachable |= isinstance(error, Unreachable)
            return checks

        with ThreadPoolExecutor() as pool:
            found.checks = [check for checks in pool.map(attempt, parts) for check in checks]
        return found

    def _require_unused(self, kind: str, found: Iterable[str]) -> None:
        if self._first and (first := min(found, default=None)):
            raise PrefixTaken(self._home.settings.topic_prefix, f"the {kind} {first} is not this pipeline's")

    def _of_kafka(self, *, probing: bool, take_over: bool) -> Iterator[Check]:
        home, kafka, config = self._home, self._kafka, self._home.config.read()
        brokers = kafka.brokers()
        config.replicas = home.settings.kafka_replicas or max(config.replicas, min(brokers, _REPLICAS))
        kafka.policy = replace(kafka.policy, replicas=config.replicas)
        yield Check("kafka", "ok", f"It answers over {self._clusters.kafka.protocol}; brokers: {brokers}.")
        prefixes = (self._runtime.scope, f"{home.settings.topic_prefix}.")
        existing = {name for name in kafka.topic_names() if name.startswith(prefixes)}
        self._require_unused("topic", existing - {home.topics.lease, *kafka_checks.probe_topics(home)})
        if home.topics.lease in existing:
            with suppress(Denied):  # The ACLs' own check names what is missing.
                self._lease.term() if take_over else self._lease.require_no_other_holder()
        yield from _named("replicas", kafka_checks.replicas(home, brokers))
        yield from _named("ACLs", kafka_checks.permissions(home, kafka, probing=probing))
        yield from _named("message size", kafka_checks.topics(home, kafka))
        if probing and self._clusters.flink:
            yield from _named("transactions", kafka_checks.transactions(home, kafka))

    def _of_registry(self) -> Iterator[Check]:
        self._require_unused("subject", self._runtime.registry.subjects())
        yield Check("registry", "ok", "It answers Confluent's API.")

    def _of_connect(self) -> Iterator[Check]:
        runtime = self._runtime
        yield from connect_checks.run(runtime, self._clusters.connect, self._workload)
        self._require_unused("connector", (runtime.scope + name for name in runtime.connect.statuses()))

    def _of_flink(self) -> Iterator[Check]:
        if self._home.settings.flink_url:
            yield from _named("flink", flink_checks.findings(self._home, self._runtime))
        elif self._home.config.read().jobs:
            yield Check("flink", "problem", "The pipeline has jobs, and no Flink.", "Set CDCCTL_FLINK_URL again.")


def _named(name: str, findings: Iterable[Finding]) -> Iterator[Check]:
    return (Check(name, *finding) for finding in findings)


def _is_remote(address: str) -> bool:
    return not postgres.is_loopback({"host": urlsplit(address).hostname or ""})


def _encryption(clusters: Clusters) -> Iterator[Finding]:
    kafka = clusters.kafka
    if not kafka.tls and any(_is_remote(f"//{server}") for server in kafka.servers.split(",")):
        yield "warning", "Rows travel to and from Kafka unencrypted.", "Use a listener with TLS."
    if kafka.tls and not kafka.checks_names:
        detail = "The properties file turns off the check of Kafka's host names."
        yield "warning", detail, "Take ssl.endpoint.identification.algorithm out of it."
    for login in filter(None, (clusters.registry, clusters.connect, clusters.flink, clusters.flink_gateway)):
        if login.user and any(url.startswith("http:") and _is_remote(url) for url in login.urls):
            yield "warning", f"{login.setting}_PASSWORD travels unencrypted.", f"Use https in {login.setting}_URL."
