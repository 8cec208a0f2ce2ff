"""Checks that a team's Kafka lets the pipeline do all that it will."""

from collections.abc import Iterator

from confluent_kafka import KafkaError
from tenacity import retry, retry_if_exception_type, stop_after_delay, wait_fixed

from cdcctl.checks import Finding
from cdcctl.clients.kafka_faults import GRANT, is_denied
from cdcctl.clients.remote_kafka import RemoteKafka
from cdcctl.errors import Unreachable
from cdcctl.folder.home import Home
from cdcctl.runtimes.external import acls
from cdcctl.runtimes.workload import Acl
from cdcctl.tables.names import CHECK

_SMALLER = "Lower CDCCTL_MAX_CHANGE_MB to 1 MB less than Kafka allows. A table with a larger change is then stopped."


def probe_topics(home: Home) -> list[str]:
    """One under each of the pipeline's topic ACLs."""
    return [f"{home.settings.topic_prefix}{separator}{CHECK}" for separator in ".-"]


def replicas(home: Home, brokers: int) -> Iterator[Finding]:
    wanted = home.config.read().replicas
    if wanted < 3:
        detail = f"Kafka has {brokers} of its brokers up. Topics take {wanted} of them, so losing one can lose changes."
        yield "warning", detail, "Use three brokers. Tables that lose changes are copied again."
    else:
        yield "ok", f"Topics take {wanted} replicas, with 2 in sync.", ""


def permissions(home: Home, kafka: RemoteKafka, *, probing: bool) -> Iterator[Finding]:
    """Kafka tells what may be done only to a topic that exists, so `probing` makes one for a moment."""
    lacking: list[str] = []
    unknown: list[str] = []
    for acl in acls.of_pipeline(home.settings.topic_prefix, home.settings.connect_group):
        allowed = _allowed(kafka, acl, probing=probing)
        if allowed is None:
            unknown.append(f"{acl.resource} {acl.prefix}*")
        elif missing := [operation for operation in acl.operations if operation not in allowed]:
            lacking.append(f"{', '.join(missing)} on {acl.resource} {acl.prefix}*")
    if lacking:
        yield "problem", f"Kafka's ACLs lack {'; '.join(lacking)}.", GRANT
    elif unknown:
        why = "Kafka did not say" if probing else "Only `up` itself can try"
        yield "unknown", f"{why} all that is allowed on {', '.join(unknown)}.", ""
    else:
        yield "ok", "The login may use the pipeline's topics, groups and transactions.", ""


def _allowed(kafka: RemoteKafka, acl: Acl, *, probing: bool) -> set[str] | None:
    name = f"{acl.prefix}{CHECK}"
    if acl.resource == "group":
        return kafka.group_operations(name)
    if acl.resource == "transactional-id":
        if not probing:
            return None
        refusal = kafka.refusal_of_transactions(name, 10_000)
        return set(acl.operations) if refusal is None else set() if is_denied(refusal) else None
    if refusal := kafka.refusal_to_create(name):
        return set(acl.operations) - {"Create"} if is_denied(refusal) else None
    if not probing:
        return None
    kafka.ensure_topics({name: {}})
    allowed = _operations_of_new_topic(kafka, name)
    if allowed is None or "Delete" in allowed:
        kafka.delete_topics([name])
    return allowed


# Brokers learn of a new topic one after another.
@retry(retry=retry_if_exception_type(Unreachable), wait=wait_fixed(0.2), stop=stop_after_delay(10), reraise=True)
def _operations_of_new_topic(kafka: RemoteKafka, name: str) -> set[str] | None:
    return kafka.topic_operations(name)


def topics(home: Home, kafka: RemoteKafka) -> Iterator[Finding]:
    needed = home.settings.max_record_bytes
    refusal = kafka.refusal_to_create(probe_topics(home)[0])
    if refusal and not is_denied(refusal):
        fix = "Set CDCCTL_KAFKA_REPLICAS to what it allows." if "replica" in refusal.str().lower() else _SMALLER
        yield "problem", f"Kafka refuses a topic with the pipeline's settings: {refusal.str().rstrip('.')}.", fix
    elif (limit := kafka.request_limit()) and limit < needed:
        yield "problem", f"The brokers' socket.request.max.bytes is {limit}, and a record may take {needed}.", _SMALLER
    elif small := [name for name, limit in _own_limits(home, kafka).items() if limit < needed]:
        fix = f"Raise max.message.bytes on the pipeline's topics to {needed}, or lower CDCCTL_MAX_CHANGE_MB."
        yield "problem", f"The topic {small[0]} takes smaller records than CDCCTL_MAX_CHANGE_MB allows.", fix
    elif refusal:
        yield "unknown", "Without the ACL to create a topic, its limits cannot be tried.", ""
    else:
        yield "ok", f"Topics may take changes of {home.settings.max_change_mb} MB.", ""


def _own_limits(home: Home, kafka: RemoteKafka) -> dict[str, int]:
    return kafka.message_limits(
        kafka.topics([table_state.route.topic for table_state in home.pipeline_state.read().tables])
    )


def transactions(home: Home, kafka: RemoteKafka) -> Iterator[Finding]:
    minutes = home.settings.kafka_transaction_minutes
    refusal = kafka.refusal_of_transactions(home.topics.check, minutes * 60_000)
    if refusal is None:
        yield "ok", f"A job's transaction may stay open for {minutes} min.", ""
    elif refusal.code() == KafkaError.INVALID_TRANSACTION_TIMEOUT:
        detail = f"The brokers' transaction.max.timeout.ms is less than {minutes} min."
        yield "problem", detail, "Set CDCCTL_KAFKA_TRANSACTION_MINUTES to it."
    elif not is_denied(refusal):
        fix = "Transactions need as many brokers as transaction.state.log.replication.factor. See the brokers' logs."
        yield "problem", f"Kafka cannot start a transaction: {refusal.str()}.", fix
