"""Connections to Postgres: the source, or a warehouse."""

import ipaddress
import os
import re
import socket
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.types.json import Json

from cdcctl import hosts
from cdcctl.clients.postgres_url import split_password, to_url
from cdcctl.errors import CdcctlError, Unreachable, UsageError

Parameters = dict[str, str]
Server = Literal["source", "warehouse"]
_NAMED_IN = {"source": "--source", "warehouse": "the warehouse's URL"}

# A value's text depends on these, and must be the same in the stream, in copies and in `verify`.
SESSION = {
    "DateStyle": "ISO",
    "IntervalStyle": "postgres",
    "TimeZone": "UTC",
    "extra_float_digits": "3",
    "bytea_output": "hex",
    "search_path": "pg_catalog",
    "standard_conforming_strings": "on",
    "quote_all_identifiers": "off",
    "row_security": "off",
    "statement_timeout": "0",
    "idle_session_timeout": "0",
    "idle_in_transaction_session_timeout": "0",
    "default_transaction_read_only": "off",
    "jit": "off",
    # Our own messages must not wait for a synchronous standby.
    "synchronous_commit": "local",
}
# Older servers lack these, and would refuse them at login.
NEWER_SETTINGS = {"transaction_timeout": "0"}
# Given at login. No pooler knows it, so none passes it on.
_PROBE = "cdcctl.direct"
_KEPT = ("sslmode", "sslrootcert", "sslcert", "sslkey", "sslpassword", "channel_binding", "options")
_LIVENESS = {"keepalives_idle": "5", "keepalives_interval": "2", "keepalives_count": "3", "tcp_user_timeout": "15000"}
POOLER_FIX = "Use the server's own host and port. Supabase: the direct connection. Neon: the host without -pooler."
_CAUSES = {
    r"unsupported startup parameter": POOLER_FIX,
    r"password authentication failed|no password supplied": (
        "Check the password in {named_in}, PGPASSWORD or ~/.pgpass."
    ),
    r'role ".*" (does not exist|is not permitted)': "Check the user name in {named_in}.",
    r'database ".*" does not exist': "Check the database's name in {named_in}.",
    r"pg_hba\.conf": "Let this machine and role in, in the {server}'s pg_hba.conf.",
    r"certificate|SSL|private key": "Check sslmode, sslrootcert, sslcert and sslkey in {named_in}.",
    r"resolve host|translate host": "Check the host's name in {named_in}.",
}


class Connection(psycopg.Connection[tuple[Any, ...]]):
    # Seconds to wait for an answer. Keepalives cannot tell when a proxy holds a dead connection open.
    patience: float | None = None

    def wait(self, *arguments: Any, **options: Any) -> Any:
        if self.patience is None:
            return super().wait(*arguments, **options)
        with socket.socket(fileno=os.dup(self.fileno())) as line:
            timer = threading.Timer(self.patience, line.shutdown, [socket.SHUT_RDWR])
            timer.start()
            try:
                return super().wait(*arguments, **options)
            finally:
                timer.cancel()


def connect(
    parameters: Parameters,
    *,
    plain: bool = False,
    patience: float | None = None,
    server: Server = "source",
    **extra: str,
) -> Connection:
    """An autocommit connection. A `plain` one keeps the server's settings, as an application's would."""
    options = {"connect_timeout": "10", "application_name": "cdcctl", "client_encoding": "UTF8", **_LIVENESS}
    if not plain:
        extra["options"] = f"{parameters.get('options', '')} -c {_PROBE}=on".strip()
    try:
        conninfo = make_conninfo("", **options | parameters | extra)
        connection = Connection.connect(conninfo, autocommit=True, prepare_threshold=None)
    except psycopg.Error as error:
        raise explained(error, parameters, server) from error
    connection.patience = patience
    if not plain:
        _set_session(connection, server)
    return connection


class Reconnecting:
    """One connection for a long-lived caller, made anew when it is lost or the login changes."""

    def __init__(self, parameters: Callable[[], Parameters], patience: float) -> None:
        self._parameters = parameters
        self._patience = patience
        self._open: tuple[Parameters, Connection] | None = None

    def connection(self) -> Connection:
        parameters = self._parameters()
        if self._open is None or self._open[0] != parameters or self._open[1].closed:
            self.close()
            self._open = parameters, connect(parameters, patience=self._patience)
        return self._open[1]

    def close(self) -> None:
        if self._open:
            self._open[1].close()
        self._open = None


def _set_session(connection: Connection, server: Server) -> None:
    # A pooler would hand these settings on to the application. It shows by dropping the option given at login.
    applied = connection.execute(
        "SELECT pg_catalog.set_config(key, value, false) FROM pg_catalog.json_each_text(%s) "
        f"WHERE pg_catalog.current_setting('{_PROBE}', true) = 'on' "
        "AND pg_catalog.current_setting(key, true) IS NOT NULL",
        [Json(SESSION | NEWER_SETTINGS | {"lock_timeout": "500ms"})],
    )
    if not applied.rowcount:
        connection.close()
        raise Unreachable(f"A pooler is between here and the {server}.", POOLER_FIX)


def accepts_connections(parameters: Parameters, timeout: int) -> bool:
    conninfo = make_conninfo("", **parameters | {"dbname": "postgres", "connect_timeout": str(timeout)})
    return psycopg.pq.PGconn.ping(conninfo.encode()) == psycopg.pq.Ping.OK


def explained(error: psycopg.Error, parameters: Parameters, server: Server = "source") -> CdcctlError:
    cause = re.sub(r"^.*failed: (FATAL: +)?", "", first_line(error))
    fix = next((fix for sign, fix in _CAUSES.items() if re.search(sign, str(error))), None)
    where = " or ".join(map(":".join, hosts.addresses(parameters))) if "host" in parameters else ""
    return Unreachable(
        f"Cannot connect to the {server}{' at ' + where if where else ''}: {cause}.",
        fix.format(server=server, named_in=_NAMED_IN[server])
        if fix
        else "Check that Postgres is running there, and that this machine can reach it.",
    )


def first_line(error: Exception) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")


def parse(text: str, server: Server) -> list[Parameters]:
    """What the text may mean, likeliest first."""
    conninfo, passwords = split_password(text.strip())
    try:
        given = {name: str(value) for name, value in conninfo_to_dict(conninfo).items()}
    except psycopg.Error:
        # libpq's message quotes the text, which may hold the password.
        raise UsageError(
            f"The {server} is neither a Postgres URL nor libpq keywords, or it has an unknown option.",
            "Write it as postgresql://user:password@host:5432/database, or as 'host=... user=... dbname=...'.",
        ) from None
    return [given | {"password": password} for password in passwords] or [given]


def resolve(text: str, server: Server = "source") -> Parameters:
    """Logs in as libpq would, with PG* variables and .pgpass, and returns all that it took."""
    attempts = parse(text, server)
    for attempt in attempts[:-1]:
        try:
            return _resolved(attempt, server)
        except Unreachable as error:
            if "password" not in error.message:
                raise
    return _resolved(attempts[-1], server)


def _resolved(given: Parameters, server: Server) -> Parameters:
    listed = hosts.addresses(given) if server == "source" and "," in given.get("host", "") else []
    with connect(hosts.with_addresses(given, listed) if listed else given, plain=True, server=server) as connection:
        info = connection.info
        used = {option.keyword.decode(): option.val.decode() for option in connection.pgconn.info if option.val}
        found = {"host": info.host, "port": str(info.port), "user": info.user, "dbname": info.dbname}
        found |= {name: used[name] for name in _KEPT if used.get(name, "prefer") != "prefer"}
        found |= {"password": info.password} if info.password else {}
    for name in ("sslrootcert", "sslcert", "sslkey"):
        if found.get(name, "system") != "system":
            found[name] = str(Path(found[name]).absolute())
    if server == "source" and found["host"].startswith(("/", "@")):
        # Debezium cannot use a socket file, so the same server must answer on loopback.
        return _resolved(found | {"host": "localhost"}, server)
    return hosts.with_addresses(found, listed) if listed else found


def is_loopback(parameters: Parameters) -> bool:
    return all(_is_loopback(host) for host, _ in hosts.addresses(parameters))


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def describe(parameters: Parameters) -> str:
    return to_url(parameters, with_password=False)


def value(connection: Connection, query: Any, *arguments: object) -> Any:
    """The first column of the first row, or None."""
    row = connection.execute(query, arguments or None).fetchone()
    return row[0] if row else None
