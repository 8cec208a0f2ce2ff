"""The settings of a team's clusters, and client properties files as people save them."""

import pytest
from cryptography.hazmat.primitives import serialization

from cdcctl import settings
from cdcctl.errors import UsageError
from cdcctl.folder import certificates
from cdcctl.runtimes.external import cluster_logins
from tests.support.certificates import Authority

URLS = {"registry_url": "https://registry.test", "connect_url": "https://a.test:8083/, https://b.test:8083"}
JAVA = """\
# From the platform team
bootstrap.servers = SASL_SSL://a.test:9096, SASL_SSL://b.test:9096
security.protocol: sasl_ssl
sasl.mechanism=SCRAM-SHA-256\x20
sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \\
    username="shop" \\
    password="pä ss\\\\"w;o=rd\\\\\\\\";
acks=all
"""


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path, "authority")


def resolved(**values):
    given = settings.validated(URLS | values)
    return cluster_logins.resolve(given, cluster_logins.passwords(given, {}))


def from_file(folder, text, **values):
    (folder / "client.properties").write_bytes(text.encode() if isinstance(text, str) else text)
    return resolved(kafka_properties=folder / "client.properties", **values)


def told(action, *arguments, **values):
    with pytest.raises(UsageError) as raised:
        action(*arguments, **values)
    return f"{raised.value.message} {raised.value.fix}"


def test_tls_with_checked_names_is_the_default():
    clusters = resolved(kafka_servers="a.test:9093")
    assert clusters.kafka.for_librdkafka() == {
        "bootstrap.servers": "a.test:9093",
        "security.protocol": "SSL",
        "ssl.endpoint.identification.algorithm": "https",
    }
    assert clusters.connect.urls == ["https://a.test:8083", "https://b.test:8083"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_java_file(tmp_path, encoding, newline):
    kafka = from_file(tmp_path, JAVA.replace("\n", newline).encode(encoding)).kafka
    assert (kafka.servers, kafka.protocol, kafka.mechanism) == ("a.test:9096,b.test:9096", "SASL_SSL", "SCRAM-SHA-256")
    assert (kafka.user, kafka.password) == ("shop", 'pä ss"w;o=rd\\')
    assert "pä" not in repr(kafka)


def test_settings_win_over_the_file(tmp_path):
    kafka = from_file(tmp_path, JAVA, kafka_servers="c.test:1", kafka_password="new", kafka_mechanism="plain").kafka
    assert (kafka.servers, kafka.user, kafka.password, kafka.mechanism) == ("c.test:1", "shop", "new", "PLAIN")


def test_a_file_for_librdkafka_that_names_the_registry(tmp_path):
    text = (
        "bootstrap.servers=a.test:9092\nsecurity.protocol=SASL_SSL\nsasl.mechanisms=PLAIN\nsasl.username=KEY\n"
        "sasl.password=a/b+c=\nschema.registry.url=https://sr.test\nbasic.auth.user.info=SR:sec:ret\n"
    )
    clusters = from_file(tmp_path, text, registry_url=None)
    assert (clusters.kafka.user, clusters.kafka.password) == ("KEY", "a/b+c=")
    registry = clusters.registry
    assert (registry.urls, registry.user, registry.password) == (["https://sr.test"], "SR", "sec:ret")


def test_pkcs12_stores_beside_the_file(tmp_path, authority):
    chain, key = certificates.identity(authority.issue("client").read_bytes(), None, "", None)
    (tmp_path / "trust.jks").write_bytes(certificates.java_truststore(authority.path.read_text(), "changeit"))
    (tmp_path / "key.p12").write_bytes(certificates.java_keystore(chain, key, "secret"))
    text = (
        "bootstrap.servers=a.test:9093\nsecurity.protocol=SSL\nssl.truststore.location=trust.jks\n"
        "ssl.truststore.password=changeit\nssl.keystore.location=key.p12\nssl.keystore.password=secret\n"
    )
    kafka = from_file(tmp_path, text).kafka
    assert (kafka.authorities, kafka.certificate, kafka.key) == (authority.path.read_text(), chain, key)
    assert "the right password" in told(from_file, tmp_path, text.replace("changeit", "wrong"))


def test_a_certificate_in_continued_lines(tmp_path, authority):
    inline = " \\\n  ".join(authority.path.read_text().splitlines())
    text = f"bootstrap.servers=a.test:9093\nsecurity.protocol=SSL\nssl.truststore.certificates={inline}\n"
    assert from_file(tmp_path, text).kafka.authorities == authority.path.read_text()


def test_an_encrypted_key_in_its_own_file(tmp_path, authority):
    pair = authority.issue("client")
    locked = serialization.load_pem_private_key(pair.read_bytes(), None).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.BestAvailableEncryption(b"open")
    )
    (tmp_path / "key").write_bytes(locked)
    values = {"kafka_servers": "a.test:1", "kafka_cert": pair, "kafka_key": tmp_path / "key"}
    assert pair.read_text().startswith(resolved(**values, kafka_key_password="open").kafka.key)
    assert "needs its password" in told(resolved, **values)
    assert "does not belong" in told(resolved, **values | {"kafka_key": authority.issue("another")})


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ("security.protocol=SSL\nssl.truststore.location=old.jks", "is a JKS store"),
        ("security.protocol=SSL\nssl.truststore.location=none.pem", "No such file"),
        ("security.protocol=SASL_SSL\nsasl.mechanism=AWS_MSK_IAM", "logs in with AWS_MSK_IAM"),
        ("security.protocol=SASL_SSL", "logs in with GSSAPI"),
        ("security.protocol=SASL_SSL\nsasl.mechanism=PLAIN", "no user is named"),
        ("security.protocol=TLS", "unknown security.protocol"),
        ("security.protocol=SSL\nenable.ssl.certificate.verification=false", "always checks them"),
        ("security.protocol=SSL\nssl.truststore.location=C:\\users\\me", "Write a backslash"),
        ("config.providers=f\nsecurity.protocol=${f:/a:b}", "from a config provider"),
    ],
)
def test_a_file_that_cannot_serve(tmp_path, lines, words):
    (tmp_path / "old.jks").write_bytes(b"\xfe\xed\xfe\xed\x00\x00\x00\x02")
    assert words in told(from_file, tmp_path, f"bootstrap.servers=a.test:9092\n{lines}\n")


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"kafka_servers": None, "connect_url": None}, "needs CDCCTL_KAFKA_SERVERS, CDCCTL_CONNECT_URL."),
        ({"flink_url": "http://f.test"}, "needs CDCCTL_FLINK_GATEWAY_URL, CDCCTL_FLINK_STATE."),
        ({"kafka_servers": "a.test"}, "host:port"),
        ({"connect_url": "https://me:hunter2@a.test"}, "no user or password in it"),
        ({"connect_password": "hunter2"}, "CDCCTL_CONNECT_USER is not set"),
        ({"kafka_user": "shop"}, "CDCCTL_KAFKA_PASSWORD is not set"),
        ({"registry_ca": __file__}, "No certificate can be read from CDCCTL_REGISTRY_CA"),
        ({"topic_prefix": "shop-eu"}, "could cover another's"),
        ({"cluster_secrets": "/a}b"}, "absolute path"),
    ],
)
def test_a_bad_setting_is_named(values, words):
    message = told(resolved, **{"kafka_servers": "a.test:9092"} | values)
    assert words in message
    assert "hunter2" not in message


def test_a_password_is_remembered_until_it_is_changed_or_emptied():
    remembered = {"kafka_password": "old", "connect_password": "kept", "flink_password": "gone"}
    given = settings.validated({"kafka_password": "new", "flink_password": None})
    assert cluster_logins.passwords(given, remembered) == {"kafka_password": "new", "connect_password": "kept"}
