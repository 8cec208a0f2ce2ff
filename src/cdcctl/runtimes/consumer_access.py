"""How the user's own consumers get into Kafka and the registry."""

from dataclasses import dataclass

from cdcctl.folder.logins import store_types, stores
from cdcctl.runtimes.base import Runtime


@dataclass(frozen=True)
class ConsumerConfig:
    kafka: dict[str, str]
    registry: dict[str, str]


def for_librdkafka(runtime: Runtime, *, admin: bool) -> ConsumerConfig:
    kafka = runtime.kafka_login(reader=not admin).for_librdkafka()
    login = runtime.registry_login(reader=not admin)
    # This client takes certificates from files alone.
    files = {"ssl.ca.location": "ca", "ssl.certificate.location": "cert", "ssl.key.location": "key"}
    named = {key: getattr(runtime.settings, f"registry_{part}") for key, part in files.items()}
    registry = {"url": runtime.registry.url, **{key: str(path) for key, path in named.items() if path}}
    registry |= {"basic.auth.user.info": login.user_info} if login.user else {}
    return ConsumerConfig(kafka | {"isolation.level": "read_committed"}, registry)


def for_java(runtime: Runtime, *, admin: bool) -> ConsumerConfig:
    kafka, login = runtime.kafka_login(reader=not admin), runtime.registry_login(reader=not admin)
    tls = {"url": runtime.registry.url, **stores(login), **store_types(login)}
    registry = {f"schema.registry.{key}": value for key, value in tls.items()}
    if login.user:
        registry |= {"basic.auth.credentials.source": "USER_INFO", "basic.auth.user.info": login.user_info}
    return ConsumerConfig(kafka.for_java() | kafka.java_secrets() | {"isolation.level": "read_committed"}, registry)
