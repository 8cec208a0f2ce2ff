"""The files through which Connect and Flink get this pipeline's secrets, and the references to them."""

from collections.abc import Mapping

from cdcctl.folder.logins import FLINK_SHADING, Clusters, Login, store_types, stores
from cdcctl.runtimes.base import Runtime
from cdcctl.templates import java_properties

_KAFKA, _REGISTRY = "kafka.properties", "registry.properties"
_JAAS, _USER_INFO = "sasl.jaas.config", "basic.auth.user.info"
_FILE_PROVIDER = "org.apache.kafka.common.config.provider.FileConfigProvider"


def connect_path(runtime: Runtime, file: str) -> str:
    """Of a file of secrets, as a worker sees it."""
    return f"{runtime.secrets_folder('connect')}/{file}"


def connect_reference(runtime: Runtime, file: str, key: str) -> str:
    return f"${{file:{connect_path(runtime, file)}:{key}}}"


def _read_by_client(provider: str, path: str, keys: Mapping[str, str], shading: str = "") -> dict[str, str]:
    """Properties with which a client reads these keys' values from the file itself."""
    references = {key: f"${{{provider}:{path}:{name}}}" for key, name in keys.items()}
    declared = {"config.providers": provider, f"config.providers.{provider}.class": shading + _FILE_PROVIDER}
    return declared | references if references else {}


def _hidden_from_connector(runtime: Runtime, file: str, keys: Mapping[str, str]) -> dict[str, str]:
    """Connect hands a connector its config with the worker's providers resolved, and Snowflake's sends that home.

    The worker knows no provider of this name, and so leaves the references to the client or the converter.
    """
    return _read_by_client("cdcctl", connect_path(runtime, file), keys)


def _registry_secrets(login: Login) -> dict[str, str]:
    return stores(login) | ({_USER_INFO: login.user_info} if login.user else {})


def _files(contents: Mapping[str, Mapping[str, str]]) -> dict[str, bytes]:
    return {name: java_properties(values).encode() for name, values in contents.items() if values}


def connect_files(runtime: Runtime) -> dict[str, bytes]:
    login = runtime.kafka_login_for_connectors()
    kafka = {_JAAS: login.java_secrets()[_JAAS]} if login else {}
    # A team's workers get the registry's login only for a sink of cdcctl's. Its own may run the user's connectors too.
    has_converters = runtime.owns_services or runtime.additions.connect_plugins
    return _files({_KAFKA: kafka, _REGISTRY: _registry_secrets(runtime.registry_login()) if has_converters else {}})


def flink_files(clusters: Clusters) -> dict[str, bytes]:
    return _files({_KAFKA: clusters.kafka.java_secrets(FLINK_SHADING)} if clusters.flink else {})


def connector_login(runtime: Runtime) -> dict[str, str]:
    """Makes a connector act as the pipeline's SASL user. TLS stays the worker's, whose stores cannot be overridden."""
    if (kafka := runtime.kafka_login_for_connectors()) is None:
        return {}
    login = {"sasl.mechanism": kafka.mechanism}
    login |= _hidden_from_connector(runtime, _KAFKA, {_JAAS: _JAAS})
    clients = ("producer", "consumer", "admin")
    return {f"{client}.override.{key}": value for client in clients for key, value in login.items()}


def converter_login(runtime: Runtime) -> dict[str, str]:
    """For Confluent's Avro converter."""

    def option(key: str) -> str:
        return f"schema.registry.{key}" if key.startswith("ssl.") else key

    login = runtime.registry_login()
    options = _hidden_from_connector(runtime, _REGISTRY, {option(key): key for key in _registry_secrets(login)})
    options |= {option(key): text for key, text in store_types(login).items()}
    options |= {"basic.auth.credentials.source": "USER_INFO"} if login.user else {}
    return {f"value.converter.{key}": text for key, text in options.items()}


def flink_login(runtime: Runtime) -> dict[str, str]:
    """Kafka properties for a job. The TaskManagers read the secrets, so none passes the gateway or shows on a page."""
    login = runtime.kafka_login_for_jobs()
    keys = {key: key for key in login.java_secrets()}
    return login.for_java() | _read_by_client(
        "file", f"{runtime.secrets_folder('flink')}/{_KAFKA}", keys, FLINK_SHADING
    )
