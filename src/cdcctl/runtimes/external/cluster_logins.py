"""Turns the settings, and the files that they name, into the logins to a team's clusters."""

import re
from collections.abc import Mapping
from typing import Any

from cdcctl.errors import UsageError
from cdcctl.folder import certificates
from cdcctl.folder.logins import Clusters, HttpLogin, KafkaLogin
from cdcctl.runtimes.external.client_properties import ClientProperties
from cdcctl.settings import PREFIX, Settings, validated
from cdcctl.settings.external import PASSWORDS


def passwords(given: Settings, remembered: Mapping[str, str]) -> dict[str, str]:
    changed = {name: getattr(given, name) for name in given.model_fields_set.intersection(PASSWORDS)}
    kept = {name: password for name, password in remembered.items() if name not in changed}
    return kept | {name: secret.get_secret_value() for name, secret in changed.items() if secret}


def resolve(settings: Settings, passwords: Mapping[str, str]) -> Clusters:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", settings.topic_prefix):
        raise UsageError(
            f"On shared clusters {PREFIX}TOPIC_PREFIX is a letter, and then letters, digits and _.",
            "With . or - in it, one pipeline's names and ACLs could cover another's.",
        )
    file = ClientProperties(settings.kafka_properties) if settings.kafka_properties else None
    kafka = _kafka(settings, passwords, file)
    registry = _http("registry", settings, passwords, file.registry() if file else {})
    connect, flink, gateway = (_http(name, settings, passwords, {}) for name in ("connect", "flink", "flink_gateway"))
    needed = {"kafka_servers": kafka, "registry_url": registry, "connect_url": connect}
    if flink or gateway:
        needed |= {"flink_url": flink, "flink_gateway_url": gateway}
    missing = [name for name, login in needed.items() if not login]
    missing += ["flink_state"] if (flink or gateway) and not settings.flink_state else []
    if missing or not (kafka and registry and connect):
        raise UsageError(
            f"The external runtime needs {', '.join(PREFIX + name.upper() for name in missing)}.",
            "Set that in .env or the environment; .env.example lists the clusters' settings.",
        )
    return Clusters(kafka=kafka, registry=registry, connect=connect, flink=flink, flink_gateway=gateway)


def _kafka(settings: Settings, passwords: Mapping[str, str], file: ClientProperties | None) -> KafkaLogin | None:
    fields = file.connection() if file else {}
    own = {"servers": settings.kafka_servers, "tls": settings.kafka_tls, "mechanism": settings.kafka_mechanism}
    wants_sasl = "mechanism" in fields or settings.kafka_mechanism is not None
    fields |= {name: value for name, value in own.items() if value is not None}
    if not fields.get("servers"):
        return None
    fields["servers"] = re.sub(r"\w+://|\s", "", fields["servers"])
    if file and fields["tls"]:
        fields |= {} if settings.kafka_ca else file.trust()
        fields |= {} if settings.kafka_cert else file.identity(passwords.get("kafka_key_password"))
    login = KafkaLogin(**_with_settings("kafka", settings, passwords, fields))
    if wants_sasl and not login.user:
        raise UsageError(
            "Kafka is to be reached with SASL, but no user is named.",
            f"Set {PREFIX}KAFKA_USER and {PREFIX}KAFKA_PASSWORD, or sasl.jaas.config in the properties file.",
        )
    if not login.tls and (login.authorities or login.certificate):
        raise UsageError("Certificates are named for Kafka, but TLS is off.", f"Set {PREFIX}KAFKA_TLS=true.")
    return login


def _http(name: str, settings: Settings, passwords: Mapping[str, str], filed: dict[str, Any]) -> HttpLogin | None:
    setting, filed_url = f"{name}_url", filed.pop("url", None)
    urls = getattr(settings, setting)
    if filed_url and not urls:
        urls = ",".join(getattr(validated({setting: url}), setting) for url in filed_url.split(","))
    if not urls:
        return None
    fields = _with_settings(name, settings, passwords, {key: value for key, value in filed.items() if value})
    login = HttpLogin(urls=urls.split(","), setting=PREFIX + name.upper(), **fields)
    if (login.authorities or login.certificate) and any(url.startswith("http:") for url in login.urls):
        raise UsageError(f"Certificates are named for {login.setting}_URL, but it is not https.", "Correct the URL.")
    return login


def _with_settings(
    name: str, settings: Settings, passwords: Mapping[str, str], filed: dict[str, Any]
) -> dict[str, Any]:
    """The fields that every login has: from the settings, and else as a properties file gave them."""
    setting = PREFIX + name.upper()
    own = {"user": getattr(settings, f"{name}_user"), "password": passwords.get(f"{name}_password")}
    fields = filed | {field: value for field, value in own.items() if value}
    if bool(fields.get("user")) != bool(fields.get("password")):
        lacking = "PASSWORD" if fields.get("user") else "USER"
        raise UsageError(
            f"{setting}_{lacking} is not set, and the other half of that login is.", "Set both, or neither."
        )
    ca, certificate, key = (
        certificates.read(path, f"{setting}_{part.upper()}") if (path := getattr(settings, f"{name}_{part}")) else None
        for part in ("ca", "cert", "key")
    )
    if ca is not None:
        fields["authorities"] = certificates.authorities(ca, f"{setting}_CA")
    if certificate is not None:
        password = passwords.get(f"{name}_key_password")
        fields["certificate"], fields["key"] = certificates.identity(certificate, key, f"{setting}_CERT", password)
    elif key is not None:
        raise UsageError(f"{setting}_KEY is set, and {setting}_CERT is not.", "Name the certificate too.")
    return fields
