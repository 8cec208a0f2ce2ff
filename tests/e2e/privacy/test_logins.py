import json
import signal
import zipfile
from contextlib import closing, contextmanager

import httpx
import javaproperties
import psutil
import pytest
from confluent_kafka import Consumer, KafkaError, KafkaException
from confluent_kafka.admin import AdminClient
from confluent_kafka.schema_registry import SchemaRegistryClient, SchemaRegistryError
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

from tests.support import stranger
from tests.support.command import eventually

QUIET = {"enable.metrics.push": False, "log_level": 0}


@contextmanager
def until_interrupted(cdcctl, *arguments):
    with cdcctl.start(*arguments) as process:
        try:
            yield process
        finally:
            process.send_signal(signal.SIGINT)
            process.communicate()


def test_another_user_is_refused_by_every_port(private):
    (private.folder / "look.sql").write_text("SELECT * FROM letters LIMIT 1;")
    idle = stranger.listening(private)
    # An interactive SELECT opens one more.
    with private.start("flink", "shell", "--file", "look.sql") as shell:
        assert any("in the clear" in line for line in shell.stdout)
        addresses = stranger.listening(private)
        (job,) = [job for job in private.pipeline.runtime.flink.active_jobs() if "shell" in job.name]
        private.pipeline.runtime.flink.cancel(job.id)
        shell.communicate()
    assert set(addresses) > set(idle)
    stranger.assert_refused(private, addresses)
    assert private.home.stat().st_mode & 0o077 == 0


def test_kafka_config_lets_a_consumer_read_and_no_more(private):
    printed = dict(line.split("=", 1) for line in private.run("kafka", "config").stdout.splitlines())
    given, topic = private.json("kafka", "config"), "cdc.public.letters"
    assert printed == given["kafka"]
    java = private.json("kafka", "config", "--java")
    assert javaproperties.loads(private.run("kafka", "config", "--java").stdout) == java["kafka"] | java["registry"]

    registry = SchemaRegistryClient(given["registry"])
    with closing(Consumer(printed | QUIET | {"group.id": "cdc-mine", "auto.offset.reset": "earliest"})) as consumer:
        consumer.subscribe([topic])
        value = AvroDeserializer(registry)(consumer.poll(30).value(), SerializationContext(topic, MessageField.VALUE))
        consumer.commit(asynchronous=False)
    assert value["after"] == {"id": 1, "mail": "in the clear"}

    reader = AdminClient({key: text for key, text in printed.items() if key != "isolation.level"} | QUIET)
    visible = set(reader.list_topics(timeout=10).topics)
    assert {topic, "by_year"} <= visible and not [name for name in visible if "connect" in name or "__" in name]
    with pytest.raises(KafkaException) as refusal:
        reader.delete_topics([topic])[topic].result()
    assert refusal.value.args[0].code() == KafkaError.TOPIC_AUTHORIZATION_FAILED
    with pytest.raises(SchemaRegistryError, match="403"):
        registry.delete_subject(f"{topic}-value")
    with pytest.raises(KafkaException):
        AdminClient(QUIET | printed | {"sasl.password": "a guess"}).list_topics(timeout=2)
    assert private.json("kafka", "config", "--admin")["kafka"]["sasl.username"] != printed["sasl.username"]


def test_flinks_page_opens_only_with_its_token_and_only_reads(private):
    with until_interrupted(private, "flink", "page", "--json") as page, httpx.Client(trust_env=False) as browser:
        url = json.loads(page.stdout.readline())["url"]
        assert "Apache Flink" in browser.get(url).text
        (job,) = [job for job in browser.get(f"{url}jobs/overview").json()["jobs"] if job["state"] == "RUNNING"]
        assert browser.get(f"{url}jobs/{job['jid']}/yarn-cancel").status_code == 403
        assert browser.patch(f"{url}jobs/{job['jid']}").status_code == 405
        root = httpx.URL(url).copy_with(path="/")
        for path in ("", "data.json", "flink/jobs/overview", f"{'0' * 32}/data.json"):
            assert browser.get(f"{root}{path}").status_code == 403


def test_no_password_is_in_a_log_an_argument_a_reply_or_a_bug_report(private):
    pipeline = private.pipeline
    eventually(lambda: pipeline.runtime.flink.active_jobs())
    private.run("doctor", "--bundle", "report.zip", code=None)
    with zipfile.ZipFile(private.folder / "report.zip") as bundle:
        told = [bundle.read(name).decode() for name in bundle.namelist()]
    told += [path.read_text() for path in pipeline.home.logs.iterdir()]
    told += [str(child.cmdline()) for child in psutil.Process(private.pid("keeper")).parent().children()]
    told += [pipeline.runtime.connect.request("GET", "/connectors?expand=info").text]
    paths = ["/jobmanager/config", *(f"/jobs/{job.id}/config" for job in pipeline.runtime.flink.active_jobs())]
    told += [pipeline.runtime.flink.request("GET", path).text for path in paths]
    assert not [password for password in pipeline.home.secrets.read().logins.passwords() if password in "".join(told)]
