"""What `up` says of clusters that are not ready."""

import shutil
import zipfile

import pytest

from cdcctl.templates import java_properties
from tests.runtimes.external.clusters.cluster import PASSWORD, PLAIN_PASSWORD, WORKERS
from tests.support.certificates import Authority
from tests.support.front import Front
from tests.support.postgres import free_port

TABLES = "CREATE TABLE keyed (id int PRIMARY KEY); CREATE TABLE bare (id int); ALTER TABLE bare REPLICA IDENTITY FULL"
NO_FLINK = {"CDCCTL_FLINK_URL": "", "CDCCTL_FLINK_GATEWAY_URL": ""}


@pytest.fixture(scope="module")
def trial(prepared):
    with prepared("trial", TABLES, **NO_FLINK) as cdcctl:
        yield cdcctl


def problems(cdcctl, **changes):
    checks = cdcctl.json("up", "--dry-run", code=None, **changes)["cluster_checks"]
    assert PASSWORD not in str(checks)
    return {check["name"]: f"{check['detail']} {check['fix']}" for check in checks if check["status"] == "problem"}


@pytest.fixture(scope="module")
def acls(trial):
    return trial.json("up", "--dry-run", code=None)["needs"]["acls"]


def test_a_dry_run_names_what_is_needed_and_changes_nothing(trial, cluster):
    before = set(cluster.metadata().topics)
    shown = trial.run("up", "--dry-run", code=4)
    words = set(shown.stdout.split())
    assert {"trial.public.keyed", "trial.public.keyed-key", "trial.public.bare-value", "trial-offsets"} <= words
    assert {"trial-postgres-source", "User:trial", "cdcctl_connect-trial-*"} <= words
    assert "trial.public.bare-key" not in words
    assert "Create on topic trial.*" in shown.stderr
    assert set(cluster.metadata().topics) == before


def test_each_missing_acl_is_named(trial, cluster, acls):
    withheld = {("topic", "trial."): "Write", ("group", "trial-"): "Read", ("transactional-id", "trial-"): "Write"}
    most = [
        acl
        | {"operations": [each for each in acl["operations"] if each != withheld.get((acl["resource"], acl["prefix"]))]}
        for acl in acls
    ]
    cluster.grant("trial", most)
    told = trial.fails("up", code=4)
    assert "lack Write on topic trial.*; Read on group trial-*; Describe, Write on transactional-id trial-*." in told
    assert not [topic for topic in cluster.metadata().topics if topic.startswith("trial")]
    assert "There is no pipeline" in trial.fails("status", code=3)


def test_wrong_passwords(trial):
    found = problems(trial, CDCCTL_KAFKA_PASSWORD="no", CDCCTL_CONNECT_PASSWORD="no", CDCCTL_REGISTRY_PASSWORD="no")
    for service in ("kafka", "connect", "registry"):
        assert "refused the user or the password" in found[service]
        assert f"CDCCTL_{service.upper()}_PASSWORD" in found[service]


@pytest.mark.parametrize("authority", ["another", "the system's"])
def test_untrusted_certificates(trial, tmp_path, authority):
    path = str(Authority(tmp_path, "another").path) if authority == "another" else ""
    found = problems(trial, CDCCTL_KAFKA_CA=path, CDCCTL_CONNECT_CA=path, CDCCTL_REGISTRY_CA=path)
    for service in ("kafka", "connect", "registry"):
        assert "certificate that is not trusted" in found[service]
        assert f"CDCCTL_{service.upper()}_CA" in found[service]


def test_a_certificate_for_another_host(trial, cluster):
    servers = cluster.servers("SCRAM").replace("127.0.0.1", "localhost")
    assert "or is for another host" in problems(trial, CDCCTL_KAFKA_SERVERS=servers)["kafka"]


def test_a_broker_that_advertises_an_unreachable_address(trial, cluster):
    told = problems(trial, CDCCTL_KAFKA_SERVERS=cluster.servers("ASTRAY"))["kafka"]
    assert any(f"advertises {address}" in told for address in cluster.servers("nowhere").split(",")), told


def test_a_listener_of_another_protocol(trial):
    assert "CDCCTL_KAFKA_TLS" in problems(trial, CDCCTL_KAFKA_TLS="false", CDCCTL_KAFKA_CA="")["kafka"]


def test_mutual_tls_and_a_properties_file_with_plain(trial, cluster, acls, tmp_path):
    for user in ("CN=client", "plain"):
        cluster.grant(user, acls)
    unset = {"CDCCTL_KAFKA_USER": "", "CDCCTL_KAFKA_PASSWORD": ""}
    mutual = unset | {"CDCCTL_KAFKA_SERVERS": cluster.servers("MUTUAL")}
    assert "wants a client certificate" in problems(trial, **mutual)["kafka"]
    # The workers hold the secrets of another login, and that is all.
    assert set(problems(trial, **mutual, CDCCTL_KAFKA_CERT=str(cluster.client_certificate))) == {"secrets"}

    module = "org.apache.kafka.common.security.plain.PlainLoginModule"
    file = {
        "bootstrap.servers": cluster.servers("SCRAM"),
        "security.protocol": "SASL_SSL",
        "sasl.mechanism": "PLAIN",
        "sasl.jaas.config": f"{module} required username='plain' password='{PLAIN_PASSWORD}';",
        "ssl.truststore.location": cluster.authority.path,
    }
    (tmp_path / "client.properties").write_text(java_properties(file))
    unset |= {"CDCCTL_KAFKA_SERVERS": "", "CDCCTL_KAFKA_CA": ""}
    found = problems(trial, **unset, CDCCTL_KAFKA_PROPERTIES=str(tmp_path / "client.properties"))
    assert set(found) == {"secrets"}
    assert "are not the present ones" in found["secrets"]


def test_limits_and_a_source_that_the_workers_cannot_reach(trial, cluster, acls):
    cluster.grant("trial", acls)
    flink = {name: cluster.settings("trial")[name] for name in NO_FLINK}
    limits = {"CDCCTL_KAFKA_REPLICAS": "4", "CDCCTL_KAFKA_TRANSACTION_MINUTES": "16"}
    told = trial.fails("up", code=4, **flink, **limits, CDCCTL_CLUSTER_SOURCE=f"127.0.0.1:{free_port()}")
    assert "cannot log in to the source" in told
    assert "transaction.max.timeout.ms is less than 16 min" in told
    assert "CDCCTL_KAFKA_REPLICAS" in told


def test_secrets_that_were_not_installed(trial, cluster):
    shutil.rmtree(cluster.secrets / "connect/trial")
    try:
        assert "cannot read this pipeline's secrets" in problems(trial)["secrets"]
    finally:
        cluster.install_secrets(trial.folder / "bundle")


@pytest.fixture
def stray_worker(cluster, trial):
    """Starts a worker that is set up wrongly, in a group of its own, and gives what `up` says of it."""

    def start(**changes):
        group = {"group.id": "cdcctl_connect-stray"}
        group |= {f"{store}.storage.topic": f"cdcctl_connect-stray-{store}" for store in ("config", "offset", "status")}
        cluster.start_worker("stray", cluster.folder / "bundle", **group, **changes)
        cluster.await_worker("stray")
        with Front(cluster.port("stray"), cluster.certificate) as front:
            urls = {"CDCCTL_CONNECT_URL": front.url, "CDCCTL_CONNECT_USER": "", "CDCCTL_CONNECT_PASSWORD": ""}
            return problems(trial, **urls)

    yield start
    cluster.kill("stray")


def test_a_worker_with_the_wrong_settings(stray_worker, cluster):
    wrong = {"exactly.once.source.support": "disabled", "connector.client.config.override.policy": "None"}
    # Its own login needs a provider, but connectors may read no file through it.
    found = stray_worker(
        **wrong, **{"config.providers.file.param.allowed.paths": cluster.secrets / "connect/worker.properties"}
    )
    assert "exactly.once.source.support=enabled" in found["exactly once"]
    assert "connector.client.config.override.policy=All" in found["overrides"]
    assert "no config provider named file" in found["secrets"]


def test_a_worker_with_another_build_of_the_plugin(stray_worker, cluster, tmp_path):
    plugins = shutil.copytree(cluster.folder / "bundle/connect/plugins", tmp_path / "plugins")
    jar = plugins / "cdcctl/cdcctl-connect.jar"
    with zipfile.ZipFile(jar) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(jar, "w") as archive:
        for name, content in (members | {"META-INF/cdcctl-connect.build": b"older"}).items():
            archive.writestr(name, content)
    assert "-cdcctl-older, not in build" in stray_worker(**{"plugin.path": plugins})["plugins"]


def test_one_worker_that_answers_is_enough(trial, cluster, acls):
    cluster.grant("trial", acls)
    assert not problems(trial, CDCCTL_CONNECT_URL=f"https://127.0.0.1:{free_port()},{cluster.url(WORKERS[0])}")
