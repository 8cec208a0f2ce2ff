"""The files through which Connect and Flink get this pipeline's secrets, and the references to them."""

from collections.abc import Mapping

from cdcctl.folder.logins import FLINK_SHADING, Clusters, Login, store_types, stores
from cdcctl.lifecycle.pipeline import Pipeline
from cdcctl.runtimes.external.runtime import secrets_folder
from cdcctl.templates import java_properties

_KAFKA, _REGISTRY = "kafka.properties", "registry.properties"
_JAAS, _USER_INFO = "sasl.jaas.config", "basic.auth.user.info"
_FILE_PROVIDER = "org.apache.kafka.common.config.provider.FileConfigProvider"


def _path(pipeline: Pipeline, cluster: str, file: str) -> str:
    """cdcctl's own services start in their folder of config."""
    return f"{secrets_folder(pipeline.settings, cluster) if pipeline.clusters else 'secrets'}/{file}"


def connect_path(pipeline: Pipeline, file: str) -> str:
    """Of a file of secrets, as a worker sees it."""
    return _path(pipeline, "connect", file)


def connect_reference(pipeline: Pipeline, file: str, key: str) -> str:
    return f"${{file:{connect_path(pipeline, file)}:{key}}}"


def _read_by_client(provider: str, path: str, keys: Mapping[str, str], shading: str = "") -> dict[str, str]:
    """Properties with which a client reads these keys' values from the file itself."""
    references = {key: f"${{{provider}:{path}:{name}}}" for key, name in keys.items()}
    declared = {"config.providers": provider, f"config.providers.{provider}.class": shading + _FILE_PROVIDER}
    return declared | references if references else {}


def _hidden_from_connector(pipeline: Pipeline, file: str, keys: Mapping[str, str]) -> dict[str, str]:
    """Connect hands a connector its config with the worker's providers resolved, and Snowflake's sends that home.

    The worker knows no provider of this name, and so leaves the references to the client or the converter.
    """
    return _read_by_client("cdcctl", connect_path(pipeline, file), keys)


def _registry_secrets(login: Login) -> dict[str, str]:
    return stores(login) | ({_USER_INFO: login.user_info} if login.user else {})


def _files(contents: Mapping[str, Mapping[str, str]]) -> dict[str, bytes]:
    return {name: java_properties(values).encode() for name, values in contents.items() if values}


def connect_files(pipeline: Pipeline) -> dict[str, bytes]:
    registry = _registry_secrets(pipeline.registry_login())
    if (clusters := pipeline.clusters) is None:
        return _files({_REGISTRY: registry})
    kafka = {key: value for key, value in clusters.kafka.java_secrets().items() if key == _JAAS}
    return _files({_KAFKA: kafka, _REGISTRY: registry if pipeline.settings.warehouse == "snowflake" else {}})


def flink_files(clusters: Clusters) -> dict[str, bytes]:
    return _files({_KAFKA: clusters.kafka.java_secrets(FLINK_SHADING)} if clusters.flink else {})


def connector_login(pipeline: Pipeline) -> dict[str, str]:
    """Makes a connector act as the pipeline's SASL user. TLS stays the worker's, whose stores cannot be overridden."""
    if pipeline.clusters is None or not pipeline.clusters.kafka.user:
        return {}
    login = {"sasl.mechanism": pipeline.clusters.kafka.mechanism}
    login |= _hidden_from_connector(pipeline, _KAFKA, {_JAAS: _JAAS})
    clients = ("producer", "consumer", "admin")
    return {f"{client}.override.{key}": value for client in clients for key, value in login.items()}


def converter_login(pipeline: Pipeline) -> dict[str, str]:
    """For Confluent's Avro converter."""

    def option(key: str) -> str:
        return f"schema.registry.{key}" if key.startswith("ssl.") else key

    login = pipeline.registry_login()
    options = _hidden_from_connector(pipeline, _REGISTRY, {option(key): key for key in _registry_secrets(login)})
    options |= {option(key): text for key, text in store_types(login).items()}
    options |= {"basic.auth.credentials.source": "USER_INFO"} if login.user else {}
    return {f"value.converter.{key}": text for key, text in options.items()}


def flink_login(pipeline: Pipeline) -> dict[str, str]:
    """Kafka properties for a job. The TaskManagers read the secrets, so none passes the gateway or shows on a page."""
    login = pipeline.kafka_login_for_services()
    keys = {key: key for key in login.java_secrets()}
    return login.for_java() | _read_by_client("file", _path(pipeline, "flink", _KAFKA), keys, FLINK_SHADING)
