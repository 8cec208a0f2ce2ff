"""A REST catalog and an S3 server on loopback: Iceberg's own fixture, and MinIO."""

import os
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from cdcctl.progress import Progress
from cdcctl.runtimes import programs
from cdcctl.runtimes.downloads import build_once, cache_folder
from cdcctl.settings import Settings
from cdcctl.value import digest
from tests.support.command import eventually
from tests.support.postgres import free_port

_HERE = Path(__file__).parent
_USER, _PASSWORD = "tester", "tester-password"
NO_PROBES = {"AWS_EC2_METADATA_DISABLED": "true", "MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}


class Server:
    def __init__(self, command, health, log, **environment):
        self._command, self._health, self._log = command, health, log
        self._environment = os.environ | NO_PROBES | environment
        self.start()

    def start(self):
        with self._log.open("a") as log:
            self.process = subprocess.Popen(self._command, env=self._environment, stdout=log, stderr=log)
        eventually(self._answers)

    def _answers(self):
        assert self.process.poll() is None, self._log.read_text()
        with suppress(httpx.TransportError):
            return httpx.get(self._health).is_success

    def kill(self):
        self.process.kill()
        self.process.wait()


def _jars(settings):
    def fill(folder):
        goal = ["dependency:copy-dependencies", f"-DoutputDirectory={folder}"]
        subprocess.run(["mvn", "--batch-mode", "--quiet", "--file", _HERE / "pom.xml", *goal], check=True)

    return build_once(cache_folder(settings) / "tests" / f"rest-{digest((_HERE / 'pom.xml').read_text())}", fill)


@contextmanager
def lake(folder):
    """Yields PyIceberg's properties, the catalog's server and the store's."""
    settings, store_port, port = Settings(), free_port(), free_port()
    minio = programs.from_conda("minio-server", 2025, cache_folder(settings), settings, Progress(), "") / "bin/minio"
    (folder / "store/lake").mkdir(parents=True)
    endpoint, uri = f"http://127.0.0.1:{store_port}", f"http://127.0.0.1:{port}"
    s3 = {"s3.endpoint": endpoint, "s3.access-key-id": _USER, "s3.secret-access-key": _PASSWORD}
    own = s3 | {
        "uri": f"jdbc:sqlite:{folder}/catalog.db",
        "clients": "1",
        "s3.retry.num-retries": "1",
        "s3.retry.min-wait-ms": "100",
        "warehouse": "s3://lake/",
        "io-impl": "org.apache.iceberg.aws.s3.S3FileIO",
        "s3.path-style-access": "true",
        "client.region": "us-east-1",
    }
    java = [programs.java_home(settings, Progress()) / "bin/java", "-Xmx256m", "-cp", f"{_jars(settings)}/*"]
    store = Server(
        [minio, "server", "--certs-dir", folder / "certs", "--address", f"127.0.0.1:{store_port}", folder / "store"],
        f"{endpoint}/minio/health/cluster",
        folder / "store.log",
        MINIO_ROOT_USER=_USER,
        MINIO_ROOT_PASSWORD=_PASSWORD,
    )
    try:
        command = [*java, _HERE / "RestCatalog.java", str(port), *map("=".join, own.items())]
        catalog = Server(command, f"{uri}/v1/config", folder / "catalog.log")
        try:
            yield {"uri": uri, "s3.region": "us-east-1"} | s3, catalog, store
        finally:
            catalog.kill()
    finally:
        store.kill()
