"""`flink shell`: Flink's SQL client on this machine, with the captured tables defined."""

import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from cdcctl import settings
from cdcctl.clients.kafka import Kafka
from cdcctl.clients.registry import Registry
from cdcctl.folder.files import write
from cdcctl.folder.home import Home
from cdcctl.jobs import flink_client, job_builder
from cdcctl.jobs.dialect import flink_sql
from cdcctl.runtimes.base import Runtime
from cdcctl.tables.schema import TableSchema
from cdcctl.topics import envelope
from cdcctl.topics.markers import marker_of

_NAME = "flink-shell"
# The client sends these to the gateway, so they must hold no address as this machine sees it.
_CONFIG = {
    "table.local-time-zone": "UTC",
    "state.backend.type": "rocksdb",
    "sql-client.execution.result-mode": "TABLEAU",
}


def trimmed_tables(home: Home, kafka: Kafka, registry: Registry) -> list[str]:
    """Those that would read as empty, since the start of their newest copy is no longer in their topic."""
    table_schemas = [
        table_state.table_schema
        for table_state in home.pipeline_state.read().followed
        if table_state.table_schema and table_state.life.whole
    ]
    starts = kafka.starts([table_schema.topic for table_schema in table_schemas])
    return [
        table_schema.label
        for table_schema in table_schemas
        if starts[table_schema.topic] > 0 and not _holds_its_copy(kafka, registry, table_schema)
    ]


def _holds_its_copy(kafka: Kafka, registry: Registry, table_schema: TableSchema) -> bool:
    for message in kafka.read(table_schema.topic):
        if marker := marker_of(message):
            return marker.type == "begin" or marker.table_schema.generation < table_schema.generation
        with suppress(envelope.Unreadable, KeyError):
            value = message.value() or b""
            if schema := registry.schema(envelope.schema_id(value)):
                return bool(envelope.Reader(schema).read(value)["source"]["generation"] < table_schema.generation)
    return False


def run(home: Home, runtime: Runtime, file: Path | None) -> int:
    """Hands the terminal to the client, and returns its exit code."""
    folder = home.conf(_NAME)
    main = ["org.apache.flink.table.client.SqlClient", "gateway", "--endpoint", runtime.url("flink-gateway") or ""]
    main += ["--history", str(folder / "history")]
    # Relative, since the client takes them for URIs, which a space in the folder's name would break.
    main += ["--init", "tables.sql", *(["--file", "given.sql"] if file else [])]
    launch = flink_client.prepare(
        runtime, "flink-gateway", folder, main, _CONFIG | {"pipeline.name": f"{runtime.scope}cdcctl shell"}
    )
    write(folder / "tables.sql", _definitions(home, runtime))
    if file:
        write(folder / "given.sql", settings.read_text(file).rstrip() + "\n")
    # Ctrl-C is the client's: it ends a query.
    former = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        return subprocess.run(launch.command, cwd=folder, env=os.environ | launch.environment, check=False).returncode
    finally:
        signal.signal(signal.SIGINT, former)


def _definitions(home: Home, runtime: Runtime) -> str:
    kafka = job_builder.kafka_properties(runtime) | {"group.id": f"{runtime.scope}cdcctl-shell"}
    tables = flink_sql.all_inputs(job_builder.table_schemas(home))
    return "".join(
        f"{text};\n" for table in tables for text in flink_sql.declare(table, table.table_schema.generation, kafka)
    )
