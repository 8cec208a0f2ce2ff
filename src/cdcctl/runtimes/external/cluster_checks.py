"""What `up` needs of a team's clusters, and whether they have it. Every check runs that can."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from cdcctl.clients import postgres
from cdcctl.clients.kafka_faults import Denied
from cdcctl.errors import CdcctlError, Unhealthy, Unreachable
from cdcctl.lifecycle.pipeline import Pipeline
from cdcctl.lifecycle.plans import Plan
from cdcctl.runtimes.external import acls, cleanup, connect_checks, flink_checks, kafka_checks
from cdcctl.runtimes.external.lease import Fenced, PrefixTaken
from cdcctl.source import source_connector
from cdcctl.source.preflight import Check, Finding
from cdcctl.tables import names
from cdcctl.warehouses.snowflake.sink import SINKS

_REPLICAS = 3


@dataclass(frozen=True)
class Needs:
    topics: list[str]
    subjects: list[str]
    connectors: list[str]
    acls: list[acls.Acl]
    # Whose ACLs they are.
    principals: str


@dataclass
class Findings:
    checks: list[Check] = field(default_factory=list)
    unreachable: bool = False

    def require_sound(self) -> None:
        if failure := self.failure():
            raise failure

    def failure(self) -> CdcctlError | None:
        if problems := [check for check in self.checks if check.status == "problem"]:
            return (Unreachable if self.unreachable else Unhealthy)(
                "\n".join(["The clusters are not ready.", *(f"{check.name}: {check.detail}" for check in problems)]),
                "\n".join(dict.fromkeys(check.fix for check in problems)),
            )
        return None


def needs(plan: Plan) -> Needs:
    pipeline, prefix = plan.pipeline(), plan.settings.topic_prefix
    assert pipeline.clusters is not None
    tables = {entry.place.topic: bool(entry.shape and entry.shape.key) for entry in plan.home.ledger.read().followed}
    for table in (table for table in plan.tables if not table.stopped):
        tables[names.topic_name(prefix, table.schema, table.table, tables)] = table.keyed
    of_jobs = [topic for state in plan.home.job_states.read().jobs.values() for topic in state.topics]
    sinks = [sink.name(pipeline) for sink in SINKS] if plan.settings.warehouse == "snowflake" else []
    user = pipeline.clusters.kafka.user
    return Needs(
        topics=list(dict.fromkeys([*tables, *of_jobs, *cleanup.topics(pipeline)])),
        subjects=[name for topic, keyed in tables.items() for name in names.subjects(topic, keyed=keyed)],
        connectors=[pipeline.scope + name for name in (source_connector.NAME, *sinks)],
        acls=acls.of_pipeline(prefix, plan.settings.connect_group),
        principals=f"User:{user}" if user else "this machine's principal, and the workers'",
    )


def run(plan: Plan, *, probing: bool, take_over: bool) -> Findings:
    """It also notes in the plan how many replicas topics take. Without `probing`, it writes nothing at all."""
    found = Findings()
    parts: dict[str, Callable[[], Iterable[Check]]] = {
        "kafka": lambda: _kafka(plan, probing=probing, take_over=take_over),
        "registry": lambda: _registry(plan),
        "connect": lambda: _connect(plan),
        "flink": lambda: _flink(plan),
        "encryption": lambda: _named("encryption", _encryption(plan.pipeline())),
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


def _named(name: str, findings: Iterable[Finding]) -> Iterator[Check]:
    return (Check(name, *finding) for finding in findings)


def _require_unused(plan: Plan, kind: str, found: Iterable[str]) -> None:
    if plan.first and (first := min(found, default=None)):
        raise PrefixTaken(plan.settings.topic_prefix, f"the {kind} {first} is not this pipeline's")


def _kafka(plan: Plan, *, probing: bool, take_over: bool) -> Iterator[Check]:
    brokers = plan.pipeline().remote_kafka.brokers()
    plan.config.replicas = plan.settings.kafka_replicas or max(plan.config.replicas, min(brokers, _REPLICAS))
    pipeline = plan.pipeline()
    assert pipeline.clusters is not None and pipeline.lease is not None
    yield Check("kafka", "ok", f"It answers over {pipeline.clusters.kafka.protocol}; brokers: {brokers}.")
    prefixes = (pipeline.scope, f"{plan.settings.topic_prefix}.")
    existing = {name for name in pipeline.kafka.topic_names() if name.startswith(prefixes)}
    _require_unused(plan, "topic", existing - {pipeline.topics.lease, *kafka_checks.probe_topics(pipeline)})
    if pipeline.topics.lease in existing:
        with suppress(Denied):  # The ACLs' own check names what is missing.
            pipeline.lease.term() if take_over else pipeline.lease.require_no_other_holder()
    yield from _named("replicas", kafka_checks.replicas(pipeline, brokers))
    yield from _named("ACLs", kafka_checks.permissions(pipeline, probing=probing))
    yield from _named("message size", kafka_checks.topics(pipeline))
    if probing and pipeline.clusters.flink:
        yield from _named("transactions", kafka_checks.transactions(pipeline))


def _registry(plan: Plan) -> Iterator[Check]:
    _require_unused(plan, "subject", plan.pipeline().registry.subjects())
    yield Check("registry", "ok", "It answers Confluent's API.")


def _connect(plan: Plan) -> Iterator[Check]:
    pipeline = plan.pipeline()
    yield from connect_checks.run(pipeline)
    _require_unused(plan, "connector", (pipeline.scope + name for name in pipeline.connect.statuses()))


def _flink(plan: Plan) -> Iterator[Check]:
    if plan.settings.flink_url:
        yield from _named("flink", flink_checks.findings(plan.pipeline()))
    elif plan.config.jobs:
        yield Check("flink", "problem", "The pipeline has jobs, and no Flink.", "Set CDCCTL_FLINK_URL again.")


def _is_remote(address: str) -> bool:
    return not postgres.is_loopback({"host": urlsplit(address).hostname or ""})


def _encryption(pipeline: Pipeline) -> Iterator[Finding]:
    assert pipeline.clusters is not None
    clusters, kafka = pipeline.clusters, pipeline.clusters.kafka
    if not kafka.tls and any(_is_remote(f"//{server}") for server in kafka.servers.split(",")):
        yield "warning", "Rows travel to and from Kafka unencrypted.", "Use a listener with TLS."
    if kafka.tls and not kafka.checks_names:
        detail = "The properties file turns off the check of Kafka's host names."
        yield "warning", detail, "Take ssl.endpoint.identification.algorithm out of it."
    for login in filter(None, (clusters.registry, clusters.connect, clusters.flink, clusters.flink_gateway)):
        if login.user and any(url.startswith("http:") and _is_remote(url) for url in login.urls):
            yield "warning", f"{login.setting}_PASSWORD travels unencrypted.", f"Use https in {login.setting}_URL."
