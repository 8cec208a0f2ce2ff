"""How the user's own consumers get into Kafka and the registry."""

from dataclasses import dataclass

from cdcctl.folder.generated_logins import READER
from cdcctl.folder.logins import store_types, stores
from cdcctl.lifecycle.pipeline import Pipeline

# What the services keep for themselves. Connectors' configs and offsets may hold passwords and keys of rows.
_PRIVATE_TOPICS = (
    *("__consumer_offsets", "__transaction_state", "connect-configs", "connect-offsets", "connect-status"),
    *("kafkasql-journal", "kafkasql-snapshots", "registry-events"),
)
_WORKERS_GROUP = "connect"


@dataclass(frozen=True)
class ConsumerConfig:
    kafka: dict[str, str]
    registry: dict[str, str]


def admit_reader(pipeline: Pipeline) -> None:
    """On cdcctl's own broker."""
    if not pipeline.clusters:
        pipeline.kafka.let_read(READER, except_topics=_PRIVATE_TOPICS, except_groups=[_WORKERS_GROUP])


def for_librdkafka(pipeline: Pipeline, *, admin: bool) -> ConsumerConfig:
    kafka = pipeline.kafka_login(reader=not admin).for_librdkafka()
    login = pipeline.registry_login(reader=not admin)
    # This client takes certificates from files alone.
    files = {"ssl.ca.location": "ca", "ssl.certificate.location": "cert", "ssl.key.location": "key"}
    named = {key: getattr(pipeline.settings, f"registry_{part}") for key, part in files.items()}
    registry = {"url": pipeline.registry.url, **{key: str(path) for key, path in named.items() if path}}
    registry |= {"basic.auth.user.info": login.user_info} if login.user else {}
    return ConsumerConfig(kafka | {"isolation.level": "read_committed"}, registry)


def for_java(pipeline: Pipeline, *, admin: bool) -> ConsumerConfig:
    kafka, login = pipeline.kafka_login(reader=not admin), pipeline.registry_login(reader=not admin)
    tls = {"url": pipeline.registry.url, **stores(login), **store_types(login)}
    registry = {f"schema.registry.{key}": value for key, value in tls.items()}
    if login.user:
        registry |= {"basic.auth.credentials.source": "USER_INFO", "basic.auth.user.info": login.user_info}
    return ConsumerConfig(kafka.for_java() | kafka.java_secrets() | {"isolation.level": "read_committed"}, registry)
