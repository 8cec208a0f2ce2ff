"""The folder from which Connect loads Snowflake's connector."""

import hashlib
import shutil
import tempfile
import zipfile
from pathlib import Path

from cdcctl.errors import CdcctlError, Unreachable, UsageError
from cdcctl.progress import Progress
from cdcctl.runtimes import javac
from cdcctl.runtimes.downloads import Packages, build_once
from cdcctl.settings import Settings
from cdcctl.value import digest

CONNECTOR_CLASS = "com.snowflake.kafka.connector.SnowflakeStreamingSinkConnector"
AVRO_CONVERTER = "cdcctl.snowflake.AvroConverter"
_ARTIFACT = "com.snowflake:snowflake-kafka-connector"
_NEEDED_CLASSES = (CONNECTOR_CLASS, "io.confluent.connect.avro.AvroConverter")
_OTHER_WAYS = (
    "Name a mirror in CDCCTL_MAVEN_URL, another version in CDCCTL_SNOWFLAKE_CONNECTOR_VERSION, "
    "or a jar that you have in CDCCTL_SNOWFLAKE_CONNECTOR_JAR."
)


class SnowflakePlugin:
    compiled_against: tuple[str, ...] = ("bouncycastle", "kafka")

    def path(self, packages: Packages) -> Path:
        jar = packages.settings.snowflake_connector_jar
        if jar and not jar.is_file():
            raise UsageError(f"CDCCTL_SNOWFLAKE_CONNECTOR_JAR, {jar}, is no file.", "Correct it, or unset it.")
        origin = (jar, jar.stat().st_mtime_ns) if jar else packages.settings.snowflake_connector_version
        build_id = digest(origin, javac.source_texts("snowflake"), packages.path("bouncycastle").name)
        return packages.cache / "plugins" / f"snowflake-{build_id}"

    def build(self, packages: Packages, settings: Settings, progress: Progress) -> Path:
        def fill(folder: Path) -> None:
            target = folder / "snowflake"
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                jar = settings.snowflake_connector_jar or _download(packages, Path(scratch), progress)
                _require_connector(jar)
                shutil.copytree(packages.fetch("bouncycastle", progress), target)
                shutil.copy(jar, target / "snowflake-kafka-connector.jar")
            # Ours also declares the connector: Connect finds plugins by declarations, and Snowflake's jar has none.
            jars = [*target.glob("*.jar"), *packages.fetch("kafka", progress).glob("*.jar")]
            javac.make_jar("snowflake", self.path(packages).name, jars, target, settings, progress)

        return build_once(self.path(packages), fill)


def _download(packages: Packages, scratch: Path, progress: Progress) -> Path:
    """The lock has no sum for this jar, so it is checked against the one that its repository publishes."""
    coordinate = f"{_ARTIFACT}:{packages.settings.snowflake_connector_version}"
    try:
        with progress.step("Downloading Snowflake's connector") as advance:
            published = packages.from_maven(f"{coordinate}::jar.sha1", scratch, advance).read_text().strip()[:40]
            jar = packages.from_maven(coordinate, scratch, advance)
    except (RuntimeError, ValueError, OSError) as error:
        raise Unreachable(f"Could not download Snowflake's connector, {coordinate}: {error}", _OTHER_WAYS) from error
    with jar.open("rb") as content:
        found = hashlib.file_digest(content, "sha1").hexdigest()
    if found != published.lower():
        raise CdcctlError(
            f"The download of {coordinate} was altered or cut short: its SHA-1 is {found}, not {published}.",
            f"Run `cdcctl up` again. {_OTHER_WAYS}",
        )
    return jar


def _require_connector(jar: Path) -> None:
    members = set()
    if zipfile.is_zipfile(jar):
        with zipfile.ZipFile(jar) as archive:
            members = set(archive.namelist())
    for name in _NEEDED_CLASSES:
        if f"{name.replace('.', '/')}.class" not in members:
            raise UsageError(
                f"{jar.name} is not version 4 of Snowflake's connector: it has no {name}.",
                f"Use the jar of {_ARTIFACT}, 4.1.0 or later.",
            )
