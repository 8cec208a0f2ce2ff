"""The pipeline that a user would wire by hand: Debezium with its defaults, its JDBC sink, and Postgres."""

import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from bench import data
from bench.in_postgres import InPostgres, until
from cdcctl.clients.http import HttpService
from cdcctl.progress import Progress
from cdcctl.runtimes import programs
from cdcctl.runtimes.downloads import Packages
from cdcctl.settings import Settings
from tests.support.jdbc_sink import sink_plugin
from tests.support.postgres import PASSWORD, Server, free_port


class Stock(InPostgres):
    name = "stock"

    def __init__(self, source: Server, target: Server, connect: HttpService) -> None:
        super().__init__(source, target)
        self._connect = connect

    def copy(self, table: str) -> None:
        self.target.sql(f"CREATE TABLE {table} ({data.COLUMNS})")
        reading = {
            "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
            "database.hostname": "127.0.0.1",
            "database.port": self.source.port,
            "database.user": "postgres",
            "database.password": PASSWORD,
            "database.dbname": "postgres",
            "plugin.name": "pgoutput",
            "topic.prefix": table,
            "slot.name": table,
            "table.include.list": f"public.{table}",
        }
        writing = {
            "connector.class": "io.debezium.connector.jdbc.JdbcSinkConnector",
            "connection.url": f"jdbc:postgresql://127.0.0.1:{self.target.port}/postgres",
            "connection.username": "postgres",
            "connection.password": PASSWORD,
            "topics": f"{table}.public.{table}",
            "collection.name.format": table,
            "insert.mode": "upsert",
            "primary.key.mode": "record_key",
            "delete.enabled": "true",
        }
        for name, config in ((table, reading), (f"{table}-sink", writing)):
            self._connect.request("PUT", f"/connectors/{name}/config", json=config)
        self.catch_up(table)

    def drop(self, table: str) -> None:
        for name in (table, f"{table}-sink"):
            self._connect.request("DELETE", f"/connectors/{name}")
        drop = f"SELECT pg_drop_replication_slot('{table}') FROM pg_replication_slots WHERE slot_name = '{table}'"
        until(lambda: self.source.sql(f"{drop} AND NOT active"))

    def pause(self, table: str) -> None:
        # Stopped before it has streamed, it would take its snapshot again.
        top = data.newest(self.source, table)
        self.source.sql(f"UPDATE {table} SET note = 'streaming' WHERE id = {top}")
        until(lambda: self.reader.execute(f"SELECT FROM {table} WHERE note = 'streaming'").rowcount)
        self._connect.request("PUT", f"/connectors/{table}/stop")
        until(lambda: not self.source.sql("SELECT 1 FROM pg_replication_slots WHERE active"))

    def drain(self, table: str) -> None:
        self._connect.request("PUT", f"/connectors/{table}/resume")
        self.catch_up(table)


@contextmanager
def started(source: Server) -> Iterator[Stock]:
    packages, broker, controller, rest = Packages(Settings()), free_port(), free_port(), free_port()
    java = [programs.java_home(Settings(), Progress()) / "bin/java", "-cp", f"{packages.fetch('kafka', Progress())}/*"]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="cdcctl-bench-")))
        shutil.copytree(packages.fetch("debezium", Progress()), folder / "plugins/source")
        kafka = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@127.0.0.1:{controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"PLAINTEXT://127.0.0.1:{broker},CONTROLLER://127.0.0.1:{controller}",
            "log.dirs": "kafka",
            "offsets.topic.replication.factor": 1,
        }
        connect = {
            "bootstrap.servers": f"127.0.0.1:{broker}",
            "listeners": f"http://127.0.0.1:{rest}",
            "group.id": "connect",
            "plugin.path": f"{folder / 'plugins'},{sink_plugin(packages)}",
            "plugin.discovery": "service_load",
            **{f"{part}.converter": "org.apache.kafka.connect.json.JsonConverter" for part in ("key", "value")},
            **{f"{store}.storage.topic": store for store in ("config", "offset", "status")},
            **{f"{store}.storage.replication.factor": 1 for store in ("config", "offset", "status")},
        }
        for name, config in (("kafka", kafka), ("connect", connect)):
            (folder / name).with_suffix(".properties").write_text("".join(f"{k}={v}\n" for k, v in config.items()))
        formatting = ["kafka.tools.StorageTool", "format", "-t", "benchbenchbenchbenchbA", "-c", "kafka.properties"]
        subprocess.run([*java, *formatting], cwd=folder, check=True, stdout=subprocess.DEVNULL)
        target = stack.enter_context(data.database())
        # The heaps and the collector of Kafka's own start scripts.
        for main in (
            ["-Xmx1G", "kafka.Kafka", "kafka.properties"],
            ["-Xmx2G", "org.apache.kafka.connect.cli.ConnectDistributed", "connect.properties"],
        ):
            process = stack.enter_context(subprocess.Popen([*java, "-XX:+UseG1GC", *main], cwd=folder))
            stack.callback(process.kill)
        client = HttpService("connect", f"http://127.0.0.1:{rest}", timeout=90)
        until(lambda: client.request("GET", "/health"))
        yield Stock(source, target, client)
