"""Logins to services, and where a team's own clusters are. Certificates and keys are PEM text."""

from pydantic import Field

from cdcctl.value import Value

# Flink's Kafka connector carries the Kafka client under this package.
FLINK_SHADING = "org.apache.flink.kafka.shaded."


class Login(Value):
    user: str | None = None
    password: str | None = Field(None, repr=False)
    authorities: str | None = Field(None, repr=False)
    certificate: str | None = Field(None, repr=False)
    key: str | None = Field(None, repr=False)

    @property
    def user_info(self) -> str:
        return f"{self.user}:{self.password}"


class HttpLogin(Login):
    urls: list[str]
    # What the names of its settings start with.
    setting: str


class KafkaLogin(Login):
    servers: str
    tls: bool = True
    checks_names: bool = True
    mechanism: str = "SCRAM-SHA-512"

    @property
    def protocol(self) -> str:
        return ("SASL_" if self.user else "") + ("SSL" if self.tls else "PLAINTEXT")

    def for_librdkafka(self) -> dict[str, str]:
        properties = {
            "bootstrap.servers": self.servers,
            "security.protocol": self.protocol,
            "sasl.mechanism": self.user and self.mechanism,
            "sasl.username": self.user,
            "sasl.password": self.password,
            "ssl.ca.pem": self.authorities,
            "ssl.certificate.pem": self.certificate,
            "ssl.key.pem": self.key,
            "ssl.endpoint.identification.algorithm": ("https" if self.checks_names else "none") if self.tls else None,
        }
        return {key: value for key, value in properties.items() if value}

    def for_java(self) -> dict[str, str]:
        """Without `java_secrets`."""
        return {
            "bootstrap.servers": self.servers,
            "security.protocol": self.protocol,
            **({"sasl.mechanism": self.mechanism} if self.user else {}),
            **({} if self.checks_names else {"ssl.endpoint.identification.algorithm": ""}),
            **store_types(self),
        }

    def java_secrets(self, shading: str = "") -> dict[str, str]:
        """What a Java client reads from a file, through a config provider."""
        if not self.user:
            return stores(self)
        module = "plain.PlainLoginModule" if self.mechanism == "PLAIN" else "scram.ScramLoginModule"
        options = f"username={_jaas_text(self.user)} password={_jaas_text(self.password or '')}"
        jaas = f"{shading}org.apache.kafka.common.security.{module} required {options};"
        return {"sasl.jaas.config": jaas, **stores(self)}


class Clusters(Value):
    kafka: KafkaLogin
    registry: HttpLogin
    connect: HttpLogin
    flink: HttpLogin | None = None
    flink_gateway: HttpLogin | None = None

    def of_service(self, name: str) -> HttpLogin | None:
        flink = {"flink-jobmanager": self.flink, "flink-gateway": self.flink_gateway}
        return ({"registry": self.registry, "connect": self.connect} | flink).get(name)


def stores(login: Login) -> dict[str, str]:
    """Under the names that Kafka's and Confluent's Java clients give them."""
    found = {
        "ssl.truststore.certificates": login.authorities,
        "ssl.keystore.certificate.chain": login.certificate,
        "ssl.keystore.key": login.key,
    }
    return {key: value for key, value in found.items() if value}


def store_types(login: Login) -> dict[str, str]:
    return {f"ssl.{key.split('.')[1]}.type": "PEM" for key in stores(login)}


def _jaas_text(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n").replace("\r", "\\r") + '"'
