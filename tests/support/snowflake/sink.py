"""Builds a jar with the stand-in connector and Confluent's real AvroConverter, which Snowflake's own jars bundle."""

import tempfile
import zipfile
from pathlib import Path

from cdcctl.progress import Progress
from cdcctl.runtimes import programs
from cdcctl.runtimes.downloads import Packages, build_once
from cdcctl.settings import Settings
from cdcctl.value import digest

_SOURCE = Path(__file__).with_name("SnowflakeStreamingSinkConnector.java")
_DONOR = "com.snowflake:snowflake-kafka-connector:2.5.0"
_TAKEN = (
    "io/confluent/",
    "META-INF/services/io.confluent.kafka.schemaregistry.client.security.basicauth.",
    "io/swagger/",
    "org/apache/avro/",
    "org/apache/commons/",
    "com/fasterxml/",
    "com/google/common/",
)


def avro_converter():
    """A folder with its jar."""
    packages = Packages(Settings())

    def take_converter(folder):
        with (
            tempfile.TemporaryDirectory() as scratch,
            zipfile.ZipFile(packages.from_maven(_DONOR, Path(scratch), lambda _: None)) as donor,
            zipfile.ZipFile(folder / "converter.jar", "w", zipfile.ZIP_DEFLATED) as jar,
        ):
            for name in donor.namelist():
                if name.startswith(_TAKEN) and not name.startswith("io/confluent/kafka/schemaregistry/encryption"):
                    jar.writestr(name, donor.read(name))

    return build_once(packages.cache / "tests" / f"converter-{digest(_DONOR, _TAKEN)}", take_converter)


def stand_in_jar():
    packages, quiet, converter = Packages(Settings()), Progress(), avro_converter()

    def add_connector(folder):
        javac = programs.java_home(packages.settings, quiet) / "bin" / "javac"
        class_path = f"{converter}/*:{packages.fetch('kafka', quiet)}/*"
        (folder / "sink.jar").write_bytes((converter / "converter.jar").read_bytes())
        with tempfile.TemporaryDirectory() as classes, zipfile.ZipFile(folder / "sink.jar", "a") as jar:
            options = ["--release", "17", "-proc:none", "-cp", class_path, "-d", classes]
            programs.run([str(javac), *options, str(_SOURCE)], "compile the stand-in connector")
            for path in Path(classes).rglob("*.class"):
                jar.write(path, path.relative_to(classes))

    name = f"sink-{digest(converter.name, _SOURCE.read_text())}"
    return build_once(packages.cache / "tests" / name, add_connector) / "sink.jar"
