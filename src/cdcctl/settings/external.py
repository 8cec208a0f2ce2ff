"""The settings of a team's own clusters."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, SecretStr
from pydantic_core import PydanticCustomError

from cdcctl.settings.limits import MAX_CHANGE_BYTES, MAX_RECORD_BYTES
from cdcctl.settings.types import Folder

HTTP_SERVICES = ("registry", "connect", "flink", "flink_gateway")
PASSWORDS = ("kafka_password", "kafka_key_password", *(f"{service}_password" for service in HTTP_SERVICES))
_HOST = r"(?:[\w.-]+|\[[0-9A-Fa-f:.]+\])"


def _each(pattern: str, form: str, *, several: bool = False) -> AfterValidator:
    """The message never quotes the value, into which a password may have been pasted."""

    def checked(text: str) -> str:
        items = [item.strip().rstrip("/") for item in (text.split(",") if several else [text])]
        if not all(re.fullmatch(pattern, item) for item in items):
            raise PydanticCustomError("form", "Write it as {form}", {"form": form})
        return ",".join(items)

    return AfterValidator(checked)


_URL = rf"https?://{_HOST}(:\d{{1,5}})?(/[^\s?#@]*)?", "https://host:port, with no user or password in it"
Url = Annotated[str, _each(*_URL)]
Urls = Annotated[str, _each(*_URL, several=True)]
Address = Annotated[str, _each(rf"{_HOST}:\d{{1,5}}", "host:port")]
Addresses = Annotated[str, _each(rf"(\w+://)?{_HOST}:\d{{1,5}}", "host:port, separated by commas", several=True)]
RemoteFolder = Annotated[str, _each(r"/[\w./@+-]+", "an absolute path without spaces")]
StatePlace = Annotated[str, _each(r"([a-z0-9]+://|/)[\w./:+-]+", "an absolute path without spaces, or a URL")]
Mechanism = Annotated[
    Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"],
    BeforeValidator(lambda value: value.upper() if isinstance(value, str) else value),
]


class ExternalSettings(BaseModel, defer_build=True):
    kafka_servers: Addresses | None = Field(None, description="Your Kafka's bootstrap servers, as host:port.")
    kafka_properties: Folder | None = Field(None, description="A Kafka client properties file; settings win over it.")
    kafka_tls: bool | None = Field(None, description="Whether your Kafka takes TLS; unset, as that file says, or true.")
    kafka_mechanism: Mechanism | None = Field(None, description="PLAIN or SCRAM-SHA-256; unset, SCRAM-SHA-512.")
    kafka_user: str | None = Field(None, description="The pipeline's SASL user in Kafka.")
    kafka_password: SecretStr | None = Field(None, description="That user's password.")
    kafka_ca: Folder | None = Field(None, description="The authorities of Kafka's certificates; unset, the system's.")
    kafka_cert: Folder | None = Field(None, description="A client certificate for Kafka, as PEM or PKCS#12.")
    kafka_key: Folder | None = Field(None, description="Its key, if that is in another file.")
    kafka_key_password: SecretStr | None = Field(None, description="Opens that key, or the PKCS#12 file.")
    kafka_replicas: int | None = Field(None, ge=1, le=9, description="Replicas of a topic; unset, 3, or one a broker.")
    kafka_transaction_minutes: int = Field(
        15,
        ge=1,
        le=20160,
        description="Your brokers' transaction.max.timeout.ms. A job that is down longer is rebuilt.",
    )
    max_change_mb: int = Field(64, ge=1, le=64, description="The largest change. Topics must take 1 MB more.")

    registry_url: Url | None = Field(None, description="Your schema registry: the root of its Confluent API.")
    registry_user: str | None = Field(None, description="The user, or API key, for the registry.")
    registry_password: SecretStr | None = Field(None, description="Its password, or API secret.")
    registry_ca: Folder | None = Field(None, description="The authorities of its certificate; unset, the system's.")
    registry_cert: Folder | None = Field(None, description="A client certificate for the registry.")
    registry_key: Folder | None = Field(None, description="Its key, if that is in another file.")

    connect_url: Urls | None = Field(None, description="Your Connect's REST API: several workers, or their balancer.")
    connect_user: str | None = Field(None, description="The user for Connect's API.")
    connect_password: SecretStr | None = Field(None, description="Its password.")
    connect_ca: Folder | None = Field(None, description="The authorities of its certificate; unset, the system's.")
    connect_cert: Folder | None = Field(None, description="A client certificate for Connect's API.")
    connect_key: Folder | None = Field(None, description="Its key, if that is in another file.")
    connect_group: str = Field("cdcctl_connect", pattern=r"^[\w.-]+$", description="Your workers' group.id.")

    flink_url: Url | None = Field(None, description="Your Flink's REST API; unset, there can be no jobs.")
    flink_user: str | None = Field(None, description="The user for Flink's API.")
    flink_password: SecretStr | None = Field(None, description="Its password.")
    flink_ca: Folder | None = Field(None, description="The authorities of its certificate; unset, the system's.")
    flink_cert: Folder | None = Field(None, description="A client certificate for Flink's API.")
    flink_key: Folder | None = Field(None, description="Its key, if that is in another file.")
    flink_state: StatePlace | None = Field(
        None, description="Where jobs keep their state: a folder that Flink and this machine share, or a URL."
    )

    flink_gateway_url: Url | None = Field(None, description="Your Flink's SQL gateway.")
    flink_gateway_user: str | None = Field(None, description="The user for the gateway.")
    flink_gateway_password: SecretStr | None = Field(None, description="Its password.")
    flink_gateway_ca: Folder | None = Field(
        None, description="The authorities of its certificate; unset, the system's."
    )
    flink_gateway_cert: Folder | None = Field(None, description="A client certificate for the gateway.")
    flink_gateway_key: Folder | None = Field(None, description="Its key, if that is in another file.")

    cluster_secrets: RemoteFolder = Field(
        "/etc/cdcctl", description="Where your workers and Flink find the secrets that `bundle` writes."
    )
    cluster_source: Address | None = Field(
        None, description="The source's host:port as your clusters reach it; unset, as this machine does."
    )
    backup_passphrase: SecretStr | None = Field(None, description="Encrypts a backup, and opens it; unset, asked for.")

    @property
    def max_change_bytes(self) -> int:
        return self.max_change_mb << 20

    @property
    def max_record_bytes(self) -> int:
        return self.max_change_bytes + MAX_RECORD_BYTES - MAX_CHANGE_BYTES
