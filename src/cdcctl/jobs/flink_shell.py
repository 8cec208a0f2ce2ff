"""`flink shell`: Flink's SQL client on this machine, with the captured tables defined."""

import base64
import os
import secrets
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import yaml

from cdcctl import settings
from cdcctl.clients.kafka import Kafka
from cdcctl.clients.registry import Registry
from cdcctl.folder import certificates
from cdcctl.folder.files import write
from cdcctl.folder.home import Home
from cdcctl.folder.logins import HttpLogin
from cdcctl.jobs import job_builder
from cdcctl.jobs.dialect import flink_sql
from cdcctl.runtimes import jvm
from cdcctl.runtimes.base import Runtime
from cdcctl.runtimes.host_site import HostSite
from cdcctl.runtimes.services import Additions, flink_launch, flink_tls
from cdcctl.runtimes.supervisor import write_files
from cdcctl.tables.schema import TableSchema
from cdcctl.topics import envelope
from cdcctl.topics.markers import marker_of

_NAME = "flink-shell"
_CIPHERS = [
    f"TLS_{exchange}AES_{cipher}"
    for exchange in ("", "ECDHE_RSA_WITH_", "ECDHE_ECDSA_WITH_")
    for cipher in ("128_GCM_SHA256", "256_GCM_SHA384")
]
# The client sends these to the gateway, so they must hold no address as this machine sees it.
_CONFIG = """\
pipeline.name: {scope}cdcctl shell
table.local-time-zone: UTC
state.backend.type: rocksdb
sql-client.execution.result-mode: TABLEAU
"""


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
    site = HostSite(home, home.settings, Additions(), runtime.package_path)
    login = runtime.login("flink-gateway")
    folder = Path(site.conf(_NAME))
    main = ["org.apache.flink.table.client.SqlClient", "gateway", "--endpoint", runtime.url("flink-gateway") or ""]
    main += ["--history", str(folder / "history")]
    # Relative, since the client takes them for URIs, which a space in the folder's name would break.
    main += ["--init", "tables.sql", *(["--file", "given.sql"] if file else [])]
    tls, stores = _their_tls(login, folder) if isinstance(login, HttpLogin) else flink_tls(site.logins)
    files = stores | {
        "config.yaml": _CONFIG.format(scope=runtime.scope) + tls,
        "tables.sql": _definitions(home, runtime),
        "log4j2.properties": "rootLogger.level = OFF\n",
    }
    launch = flink_launch(site, _NAME, 256, main, files, *jvm.LIGHT)
    if login and login.user:
        token = base64.b64encode(f"{login.user}:{login.password}".encode()).decode()
        launch.environment["FLINK_REST_CLIENT_HEADERS"] = f"Authorization:Basic {token}"
    write_files(folder, launch)
    if file:
        write(folder / "given.sql", settings.read_text(file).rstrip() + "\n")
    home.data(_NAME).mkdir(parents=True, exist_ok=True)
    # Ctrl-C is the client's: it ends a query.
    former = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        return subprocess.run(launch.command, cwd=folder, env=os.environ | launch.environment, check=False).returncode
    finally:
        signal.signal(signal.SIGINT, former)


def _their_tls(login: HttpLogin, folder: Path) -> tuple[str, dict[str, str | bytes]]:
    """The settings for a team's gateway, and the files that those name."""
    password = secrets.token_hex(16)
    stores: dict[str, str | bytes] = {}
    options: dict[str, str] = {}
    if login.authorities:
        stores["trust.p12"] = certificates.java_truststore(login.authorities, password)
        options |= {"truststore": str(folder / "trust.p12"), "truststore-password": password}
    if login.certificate and login.key:
        stores["key.p12"] = certificates.java_keystore(login.certificate, login.key, password)
        options |= {"keystore": str(folder / "key.p12"), "keystore-password": password, "key-password": password}
        options["authentication-enabled"] = "true"
    config = {f"security.ssl.rest.{key}": value for key, value in options.items()}
    # Flink's own list has few ciphers, and no TLS 1.3.
    config |= {"security.ssl.protocol": "TLSv1.2,TLSv1.3", "security.ssl.algorithms": ",".join(_CIPHERS)}
    return yaml.safe_dump(config), stores


def _definitions(home: Home, runtime: Runtime) -> str:
    kafka = job_builder.kafka_properties(runtime) | {"group.id": f"{runtime.scope}cdcctl-shell"}
    tables = flink_sql.all_inputs(job_builder.table_schemas(home))
    return "".join(
        f"{text};\n" for table in tables for text in flink_sql.declare(table, table.table_schema.generation, kafka)
    )
