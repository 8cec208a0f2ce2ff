"""What is sent to a team's clusters, and written for their owners."""

import subprocess

import javaproperties
import pytest

from cdcctl.folder.config import Config, Secrets
from cdcctl.folder.home import Home
from cdcctl.folder.logins import Clusters, HttpLogin, KafkaLogin, Login
from cdcctl.jobs import job_builder, job_topics
from cdcctl.jobs.dialect import job_files, script_names
from cdcctl.lifecycle import bundles
from cdcctl.lifecycle.pipeline import Pipeline
from cdcctl.runtimes import service_secrets
from cdcctl.runtimes.external import connect_checks
from cdcctl.source import source_connector
from cdcctl.warehouses.snowflake import sink

SECRETS = {"password": "hunter2", "authorities": "a\nCA", "certificate": "a\nchain", "key": "hunter2\nkey"}


@pytest.fixture
def pipeline(tmp_path):
    http = HttpLogin(urls=["https://a.test"], setting="", user="me", **SECRETS)
    kafka = KafkaLogin(servers="k.test:9096", user="shop", **SECRETS)
    clusters = Clusters(kafka=kafka, registry=http, connect=http, flink=http, flink_gateway=http)
    source = {"host": "db.test", "port": "5432", "user": "cdc", "dbname": "app", "password": "hunter2"}
    settings = {
        "runtime": "external",
        "topic_prefix": "shop",
        "warehouse": "snowflake",
        "snowflake_account": "org-acct",
    }
    settings |= {"cluster_source": "inner.test:6432", "max_change_mb": 7}
    home = Home(tmp_path / "100% $home")
    config = Config(demo=False, settings=settings, ports={"loader": 1})
    planned = Pipeline(home.as_planned(config, Secrets(source=source, clusters=clusters)))
    planned.warehouse().access.generate_keys()
    return planned


def assert_refers_to(config, files, folder):
    """Every secret is a reference, to a key that is in the files."""
    assert "hunter2" not in str(config)
    references = [value[2:-1].split(":") for value in config.values() if value.startswith("${")]
    assert references
    for _, path, key in references:
        assert key in javaproperties.loads(files[path.removeprefix(f"/etc/cdcctl/{folder}/shop/")])


def test_connectors_and_jobs_hold_only_references(pipeline):
    files = connect_checks.secret_files(pipeline.home, pipeline.workload)
    source = source_connector.config(pipeline.home, pipeline.runtime, "", files)
    assert_refers_to(source, files, "connect")
    assert source["connector.class"] == source_connector.CONNECTOR_CLASS
    assert (source["database.hostname"], source["database.port"]) == ("inner.test", "6432")
    assert source["producer.override.max.request.size"] == str(8 << 20)

    to_snowflake = sink.config(pipeline.runtime, pipeline.warehouse().access, sink.SINKS[0], [])
    assert_refers_to(to_snowflake, files, "connect")
    # Connect resolves these before the connector sees its config.
    assert [key for key, value in to_snowflake.items() if "${file:" in value] == ["snowflake.private.key"]
    assert to_snowflake["value.converter.schema.registry.url"] == "https://a.test"
    assert to_snowflake["value.converter.basic.auth.credentials.source"] == "USER_INFO"

    assert_refers_to(
        job_builder.kafka_properties(pipeline.runtime),
        service_secrets.flink_files(pipeline.home.secrets.read().clusters),
        "flink",
    )


def test_a_script_gets_the_login_only_for_the_pipelines_kafka():
    table = "CREATE TABLE {} (id INT) WITH ('connector' = 'kafka', 'properties.bootstrap.servers' = '{}');\n"
    sql = table.format("ours", "${kafka}") + table.format("theirs", "x.test:1") + "INSERT INTO ours TABLE theirs;"
    script, login = job_files.parse(sql, "a.sql"), {"bootstrap.servers": "k.test:1", "sasl.jaas.config": "${file:a:b}"}
    ours, theirs = (
        script_names.setup_text(script, each, {"kafka": "k.test:1"}, login, Login()) for each in script.setup
    )
    assert "'properties.sasl.jaas.config' = '${file:a:b}'" in ours
    assert ours.count("bootstrap.servers") == 1
    assert "sasl" not in theirs


def test_a_script_gets_the_login_only_for_the_pipelines_registry():
    table = "CREATE TABLE {} (id INT) WITH ('connector' = 'kafka', 'value.avro-confluent.url' = '{}');\n"
    sql = (
        table.format("ours", "${registry}") + table.format("theirs", "http://x.test") + "INSERT INTO ours TABLE theirs"
    )
    script, values, login = (
        job_files.parse(sql, "a.sql"),
        {"kafka": "k:1", "registry": "r"},
        Login(user="me", password="it's"),
    )
    ours, theirs = (script_names.setup_text(script, each, values, {}, login) for each in script.setup)
    assert "'value.avro-confluent.basic-auth.user-info' = 'me:it''s'" in ours
    assert "basic-auth" not in theirs


def test_a_jobs_topic_must_carry_the_prefix(pipeline):
    assert job_topics.obstacle(pipeline.home, pipeline.runtime, "job", "shop-out") is None
    assert "does not start with shop-" in job_topics.obstacle(pipeline.home, pipeline.runtime, "job", "out")
    assert "keeps for itself" in job_topics.obstacle(pipeline.home, pipeline.runtime, "job", "shop-lease")


def test_the_bundles_texts(pipeline, tmp_path):
    texts = bundles.texts(pipeline.home.settings, pipeline.home.secrets.read().clusters.kafka, pipeline.home)
    assert "hunter2" not in str(texts)
    worker = javaproperties.loads(texts["connect/worker.properties"])
    assert (worker["exactly.once.source.support"], worker["bootstrap.servers"]) == ("enabled", "k.test:9096")
    assert (worker["admin.security.protocol"], worker["producer.ssl.truststore.certificates"]) == ("SASL_SSL", "a\nCA")
    assert f'Environment="CDCCTL_HOME={tmp_path}/100%% $home"' in texts["systemd/cdcctl-shop.service"]

    script = ["/bin/sh", "-c", texts["kafka/acls.sh"], "acls.sh", "pipeline", "User:CN=a b", "--bootstrap-server", "k"]
    lines = subprocess.check_output(script, env={"KAFKA_ACLS": "echo"}, text=True).splitlines()
    assert len(lines) == 3
    assert all(line.startswith("--add --allow-principal User:CN=a b --bootstrap-server k") for line in lines)
    assert "--topic shop. --topic shop- --operation Create" in lines[0]
