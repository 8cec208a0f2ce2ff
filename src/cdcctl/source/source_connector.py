"""The Debezium connector's config, and the files that keep secrets out of it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from cdcctl import hosts
from cdcctl.clients import postgres
from cdcctl.clients.connect import Connect
from cdcctl.errors import UsageError
from cdcctl.folder.files import write_if_changed
from cdcctl.folder.home import Home
from cdcctl.runtimes import service_secrets
from cdcctl.runtimes.base import Runtime
from cdcctl.tables.schema import keyed_hash
from cdcctl.templates import java_properties, render

NAME = "postgres-source"
CONNECTOR_CLASS = "cdcctl.connect.DebeziumPostgresConnector"
_PASSWORDS = "source.properties"
_FILES = (_PASSWORDS, "kafka.properties", "registry.properties", "sslcert", "sslkey", "sslrootcert")
_LIBPQ_FILES = {"sslrootcert": "root.crt", "sslcert": "postgresql.crt", "sslkey": "postgresql.key"}


def _tls_files(source: postgres.Parameters) -> dict[str, Path]:
    """The files that libpq would use, named or in their usual place."""
    paths = {
        name: Path(source.get(name) or Path.home() / ".postgresql" / usual) for name, usual in _LIBPQ_FILES.items()
    }
    return {name: path for name, path in paths.items() if path.is_file() and source.get("sslmode") != "disable"}


def _for_java(name: str, path: Path, password: str | None) -> bytes:
    if name != "sslkey":
        return path.read_bytes()
    from cryptography.hazmat.primitives import serialization as pem

    content = path.read_bytes()
    load = pem.load_pem_private_key if b"-----" in content else pem.load_der_private_key
    try:
        key = load(content, password.encode() if password else None)
    except (ValueError, TypeError) as error:
        raise UsageError(
            f"Cannot read the key in {path}: {error}", "Check sslkey and sslpassword in --source."
        ) from error
    return key.private_bytes(pem.Encoding.DER, pem.PrivateFormat.PKCS8, pem.NoEncryption())


def secret_files(home: Home, runtime: Runtime) -> dict[str, bytes]:
    """Connect reads these when the connector starts."""
    secrets, source = home.secrets.read(), home.source_parameters
    values = {"source": source.get("password", ""), "signing": secrets.signing, "hashing": secrets.hashing}
    paths = {} if home.config.read().demo else _tls_files(source)
    tls = {name: _for_java(name, path, source.get("sslpassword")) for name, path in paths.items()}
    return {_PASSWORDS: java_properties(values).encode(), **tls, **service_secrets.connect_files(runtime)}


def write_secrets(home: Home, runtime: Runtime) -> None:
    folder, files = home.conf("connect") / "secrets", secret_files(home, runtime)
    for name in _FILES:
        if name in files:
            write_if_changed(folder / name, files[name])
        else:
            (folder / name).unlink(missing_ok=True)


def _standby(home: Home, runtime: Runtime) -> dict[str, str]:
    if home.settings.standby is None:
        return {}
    ((host, port),) = hosts.addresses(hosts.elsewhere(home.source_parameters, home.settings.standby))
    host, port = runtime.site.standby_address(host, port)
    return {"hostname": f"[{host}]" if ":" in host else host, "port": port}


def config(home: Home, runtime: Runtime, epoch: str, files: Mapping[str, bytes] | None = None) -> dict[str, str]:
    """For these files of secrets, or else for those that `up` wrote."""
    source, folder = home.source_parameters, home.conf("connect") / "secrets"
    files = files or {name: (folder / name).read_bytes() for name in _FILES if (folder / name).exists()}
    host, port = runtime.site.source_address(*hosts.addresses(source)[0])
    database = {"hostname": f"[{host}]" if ":" in host else host, "port": port, "user": source["user"]}
    database |= {"dbname": source["dbname"], "sslmode": source.get("sslmode", "prefer")}
    database |= {name: service_secrets.connect_path(runtime, name) for name in _LIBPQ_FILES if name in files}
    if source.get("sslrootcert") == "system":
        database |= {"sslmode": "verify-full", "sslfactory": "org.postgresql.ssl.DefaultJavaSSLFactory"}
    elif database["sslmode"] == "require" and "sslrootcert" in database:
        database["sslmode"] = "verify-ca"  # As libpq takes it.
    if "channel_binding" in source:
        database["channelBinding"] = source["channel_binding"]
    options = [source.get("options", ""), *(f"-c {name}={value}" for name, value in postgres.SESSION.items())]
    credentials = repr([files[name] for name in _FILES if name in files])
    text = render(
        "connectors/postgres-source.json",
        database=database,
        secret=lambda key: service_secrets.connect_reference(runtime, _PASSWORDS, key),
        session_options=" ".join(options).strip(),
        session_settings=json.dumps(postgres.SESSION | postgres.NEWER_SETTINGS),
        truncate_events=home.settings.truncate_events,
        slot=home.slot,
        publication=home.config.read().publication,
        prefix=home.settings.topic_prefix,
        topics=home.topics,
        epoch=epoch,
        identity=seen.identity if (seen := home.last_seen.read().source) else None,
        standby=_standby(home, runtime),
        # Makes a new password a new config, which restarts the task.
        credentials_version=keyed_hash(home.secrets.read().signing, credentials)[:12],
        max_change_bytes=home.settings.max_change_bytes,
        max_record_bytes=home.settings.max_record_bytes,
        copy_rows_per_second=home.settings.copy_rows_per_second,
    )
    own_offsets = {}
    if topic := runtime.offsets_topic:
        own_offsets = {"offsets.storage.topic": topic, "consumer.override.allow.auto.create.topics": "false"}
    return dict(json.loads(text)) | own_offsets | service_secrets.connector_login(runtime)


@dataclass(frozen=True)
class Position:
    """Nothing in Kafka comes from the source's log beyond `read_lsn`, and all is there up to `replay_lsn`."""

    replay_lsn: int
    read_lsn: int


def position(connect: Connect, epoch: str) -> Position | None:
    """As OffsetStore.java saves it."""
    for partition, offset in connect.offsets(NAME):
        if partition == {"cdcctl": f"{epoch}/stream"} and "lsn_read" in offset:
            return Position(offset["lsn_replay"], offset["lsn_read"])
    return None
