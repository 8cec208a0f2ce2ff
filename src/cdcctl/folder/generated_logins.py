"""The logins to the services that cdcctl runs itself. Each has a password of its own, derived from one secret."""

import base64
from typing import Literal, get_args

from cdcctl.folder.logins import KafkaLogin, Login
from cdcctl.kinds import LOADERS
from cdcctl.tables.schema import keyed_hash
from cdcctl.value import Value

ADMIN, READER = "cdcctl", "reader"
Purpose = Literal[
    "kafka",
    "kafka-reader",
    "registry",
    "registry-reader",
    "connect",
    "flink",
    "grafana",
    "postgres-warehouse",
    "warehouse-writer",
    "warehouse-reader",
    "warehouse-builder",
]
_FLINK_HOSTS = ("127.0.0.1", "localhost", "flink-jobmanager", "flink-gateway")
# It guards nothing: the store is private to its owner, as the config that would hold a real one is.
KEYSTORE_PASSWORD = "cdcctl-flink-keystore"


class FlinkCertificate(Value):
    """Flink has no passwords. Its services and their clients all show this certificate, and trust no other."""

    certificate: str
    key: str
    # The same as PKCS#12, in base64. It is kept, since its bytes differ each time that it is made.
    keystore: str

    @classmethod
    def generate(cls) -> "FlinkCertificate":
        from cdcctl.folder import certificates

        certificate, key = certificates.self_signed(_FLINK_HOSTS)
        keystore = certificates.java_keystore(certificate, key, KEYSTORE_PASSWORD)
        return cls(certificate=certificate, key=key, keystore=base64.b64encode(keystore).decode())


class Logins:
    def __init__(self, secret: str, flink: FlinkCertificate) -> None:
        self._secret = secret
        self._flink = flink

    def password(self, purpose: Purpose) -> str:
        return keyed_hash(self._secret, purpose)[:32]

    def passwords(self) -> list[str]:
        return list(map(self.password, get_args(Purpose)))

    def kafka(self, servers: str, *, reader: bool = False) -> KafkaLogin:
        user, password = (READER, self.password("kafka-reader")) if reader else (ADMIN, self.password("kafka"))
        return KafkaLogin(servers=servers, tls=False, mechanism="PLAIN", user=user, password=password)

    def registry(self, *, reader: bool = False) -> Login:
        user, password = (READER, self.password("registry-reader")) if reader else (ADMIN, self.password("registry"))
        return Login(user=user, password=password)

    def flink_keystore(self) -> bytes:
        return base64.b64decode(self._flink.keystore)

    def of_service(self, name: str) -> Login | None:
        flink = Login(authorities=self._flink.certificate, certificate=self._flink.certificate, key=self._flink.key)
        connect = Login(user=ADMIN, password=self.password("connect"))
        daemon = Login(user=ADMIN, password=self._secret)
        engines = {"registry": self.registry(), "connect": connect, "flink-jobmanager": flink, "flink-gateway": flink}
        return (engines | dict.fromkeys([*LOADERS.values(), "supervisor"], daemon)).get(name)
