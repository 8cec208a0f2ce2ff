"""Debezium's JDBC sink, in a Connect worker of its own, with Confluent's Avro converter."""

import shutil
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from cdcctl.clients.connect import Connect
from cdcctl.errors import CdcctlError
from cdcctl.progress import Progress
from cdcctl.runtimes import programs
from cdcctl.runtimes.downloads import Packages, build_once
from cdcctl.settings import Settings
from cdcctl.templates import java_properties
from tests.support.command import eventually
from tests.support.postgres import free_port
from tests.support.snowflake.sink import avro_converter

_SINK = "io.debezium:debezium-connector-jdbc:3.6.0.Final:plugin:tar.gz"


def sink_plugin(packages: Packages) -> Path:
    def fill(folder: Path) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            shutil.unpack_archive(packages.from_maven(_SINK, Path(scratch), lambda _: None), folder)

    return build_once(packages.cache / "tests" / "jdbc-sink", fill)


def _answers(connect):
    with suppress(CdcctlError):
        return connect.get("/health")


@contextmanager
def worker(cdcctl, folder):
    packages, port, login = Packages(Settings()), free_port(), cdcctl.json("kafka", "config", "--java")
    converters = {
        f"{part}.converter{key}": value
        for part in ("key", "value")
        for key, value in (
            ("", "io.confluent.connect.avro.AvroConverter"),
            *((f".{name}", text) for name, text in login["registry"].items()),
        )
    }
    settings = {
        **{client + name: text for client in ("", "consumer.") for name, text in login["kafka"].items()},
        "listeners": f"http://127.0.0.1:{port}",
        "offset.storage.file.filename": "offsets",
        "plugin.path": str(sink_plugin(packages)),
        "plugin.discovery": "service_load",
        "consumer.enable.metrics.push": "false",
    }
    (folder / "worker.properties").write_text(java_properties(settings | converters))
    jars = f"{packages.fetch('kafka', Progress())}/*:{avro_converter()}/*"
    command = [
        programs.java_home(Settings(), Progress()) / "bin/java",
        "-Xmx512m",
        "-XX:TieredStopAtLevel=1",
        "-cp",
        jars,
    ]
    main = ["org.apache.kafka.connect.cli.ConnectStandalone", "worker.properties"]
    with subprocess.Popen([*command, *main], cwd=folder) as process:
        try:
            connect = Connect("connect", f"http://127.0.0.1:{port}", timeout=90)
            eventually(lambda: _answers(connect))
            yield connect
        finally:
            process.kill()
