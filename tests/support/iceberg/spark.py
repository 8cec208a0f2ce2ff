"""Runs SQL in Spark, with Iceberg's own runtime, on a REST catalog."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

from cdcctl.progress import Progress
from cdcctl.runtimes import programs
from cdcctl.runtimes.downloads import Packages, build_once
from cdcctl.settings import Settings
from tests.support import environments
from tests.support.iceberg.servers import NO_PROBES

_JARS = ("iceberg-spark-runtime-4.1_2.13:1.12.0", "iceberg-aws-bundle:1.12.0")
_SCRIPT = """
import json, sys
from pyspark.sql import SparkSession
config, statements = json.load(sys.stdin)
spark = SparkSession.builder.master("local[2]").config(map=config).getOrCreate()
print(json.dumps([[list(row) for row in spark.sql(statement).collect()] for statement in statements], default=str))
"""


def _jars():
    packages = Packages(Settings())

    def fill(folder):
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            for jar in (packages.from_maven(f"org.apache.iceberg:{j}", Path(scratch), lambda _: None) for j in _JARS):
                jar.rename(folder / jar.name)

    return build_once(packages.cache / "tests" / "spark-iceberg-1.12", fill)


def run(properties, folder, *statements):
    """The rows of each statement. The catalog is `lake`."""
    catalog = properties | {"type": "rest", "s3.path-style-access": "true", "client.region": "us-east-1"}
    config = {f"spark.sql.catalog.lake.{name}": value for name, value in catalog.items()} | {
        "spark.sql.catalog.lake": "org.apache.iceberg.spark.SparkCatalog",
        "spark.sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
        "spark.sql.defaultCatalog": "lake",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.shuffle.partitions": "2",
        "spark.driver.extraClassPath": f"{_jars()}/*",
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
    }
    settings = Settings()
    # Spark 4.1 runs on no newer one.
    java = programs.from_conda("openjdk", 21, Packages(settings).cache, settings, Progress(), "") / "lib/jvm"
    done = subprocess.run(
        [environments.with_packages("pyspark~=4.1.0") / "python", "-c", _SCRIPT],
        input=json.dumps([config, statements]),
        env=os.environ | NO_PROBES | {"JAVA_HOME": str(java), "SPARK_LOCAL_IP": "127.0.0.1", "TZ": "UTC"},
        cwd=folder,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-6000:]
    return json.loads(done.stdout.splitlines()[-1])
