"""A real standby of the demo, which takes over the demo's address and is promoted.

The demo's server runs the commands, so that they work wherever it runs: on this machine, or in a container.
"""

import os
import shlex
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg
from tenacity import retry, retry_if_exception_type, stop_after_delay, wait_fixed

from cdcctl.clients import postgres
from cdcctl.demo.drills.steps import PATIENCE
from cdcctl.errors import Unreachable
from cdcctl.lifecycle import demo_database
from cdcctl.lifecycle.demo_database import STANDBY
from cdcctl.lifecycle.pipeline import Pipeline
from cdcctl.runtimes.host_site import ROOTS_SERVERS
from cdcctl.source import replication
from cdcctl.tables.patterns import literal

_SAME_SETTINGS = ("wal_level", "max_replication_slots", "max_wal_senders")
_patiently = retry(
    retry=retry_if_exception_type((Unreachable, psycopg.OperationalError)),
    wait=wait_fixed(0.3),
    stop=stop_after_delay(PATIENCE),
    reraise=True,
)


def _connect(pipeline: Pipeline) -> postgres.Connection:
    return postgres.connect(pipeline.home.server_parameters("postgres"))


def _run(pipeline: Pipeline, script: str) -> None:
    """In the folder that holds the server's data, which is $data. The password comes by the script's input."""
    with _connect(pipeline) as server:
        programs = postgres.value(server, "SELECT setting FROM pg_config WHERE name = 'BINDIR'")
        start = f'set -e; read PGPASSWORD; export PGPASSWORD PATH={shlex.quote(programs)}:"$PATH"; data="$PWD"; cd ..'
        password = literal(pipeline.home.server_password("postgres"))
        server.execute(f"COPY (SELECT {password}) TO PROGRAM {literal(f'{start}; {script}')}")


@contextmanager
def following(pipeline: Pipeline) -> Iterator[None]:
    """A synchronous one, with the pipeline's slot. Before Postgres 17 that is copied, as Patroni does it."""
    port, slot = pipeline.home.server_parameters("postgres")["port"], pipeline.home.slot
    folder = Path(pipeline.runtime.site.data("postgres")).parent
    if folder.parent == ROOTS_SERVERS:
        os.chown(folder, (folder / "postgres").stat().st_uid, -1)
    try:
        with _connect(pipeline) as server:
            server.execute("SELECT pg_create_physical_replication_slot(%s, true)", [STANDBY])
            _run(pipeline, f"rm -rf standby; pg_basebackup -D standby -h 127.0.0.1 -p {port} -U postgres -c fast")
            settings = {name: postgres.value(server, f"SHOW {name}") for name in _SAME_SETTINGS}
            if syncs := replication.has_failover_slots(server):
                settings["sync_replication_slots"] = "on"
            else:
                _await_slot_past(server, slot, postgres.value(server, "SELECT redo_lsn FROM pg_control_checkpoint()"))
                _run(pipeline, f'cp -R "$data/pg_replslot/{slot}" standby/pg_replslot')
            _start(pipeline, port, settings)
            if syncs:
                _await_synced_slot(pipeline)
                server.execute(f"ALTER SYSTEM SET synchronized_standby_slots = {STANDBY}")
            server.execute(f"ALTER SYSTEM SET synchronous_standby_names = {STANDBY}")
            server.execute("SELECT pg_reload_conf()")
        yield
    finally:
        with suppress(Unreachable, psycopg.Error):
            _run(pipeline, "pg_ctl stop -D standby -m immediate || true; rm -rf standby former")
            with _connect(pipeline) as server:
                demo_database.undo_drills(server)


@_patiently
def _await_slot_past(server: postgres.Connection, slot: str, lsn: str) -> None:
    """The standby has no log from before its backup."""
    server.execute("CHECKPOINT")
    if not postgres.value(
        server, "SELECT restart_lsn >= %s::pg_lsn FROM pg_replication_slots WHERE slot_name = %s", lsn, slot
    ):
        raise Unreachable("The slot does not move on.")


@_patiently
def _await_synced_slot(pipeline: Pipeline) -> None:
    with _connect(pipeline) as server:
        server.execute("SELECT pg_log_standby_snapshot()")
    try:
        _run(pipeline, "grep -q sync-ready standby/standby.log")
    except psycopg.errors.ExternalRoutineException as error:
        raise Unreachable("The standby has no copy of the slot.") from error


def _start(pipeline: Pipeline, port: str, settings: dict[str, str]) -> None:
    """It listens on no port. Once the primary is dead it stops, to be started again at the primary's address."""
    settings = settings | {
        "listen_addresses": "",
        "unix_socket_directories": "/tmp",
        "unix_socket_permissions": "0700",
        "hot_standby_feedback": "on",
        "wal_keep_size": "1GB",
        "primary_slot_name": STANDBY,
        "primary_conninfo": f"host=127.0.0.1 port={port} user=postgres dbname=postgres application_name={STANDBY}",
    }
    options = shlex.join(
        part for name, value in (settings | {"port": port}).items() for part in ("-c", f"{name}={value}")
    )
    _run(
        pipeline,
        'primary=$(head -1 "$data/postmaster.pid"); cd standby; touch standby.signal; '
        f"pg_ctl start -D . -l standby.log -o {shlex.quote(options)}; "
        '(while kill -0 "$primary" && test -f postmaster.pid; do sleep 0.1; done; '
        'kill -INT "$(head -1 postmaster.pid)") <&- >/dev/null 2>&1 &',
    )


def take_over(pipeline: Pipeline) -> None:
    """The running servers hold their folders open, so those can change places first."""
    with _connect(pipeline) as server:
        _run(pipeline, 'mv "$data" former; mv standby "$data"')
        if not replication.has_failover_slots(server):
            # Nothing there keeps the stream from running ahead of the standby, which would rightly stop the tables.
            replication.end_sender(server, pipeline.home.slot)
            time.sleep(0.3)
    pipeline.runtime.signal("postgres", "KILL")
    _promote(pipeline)


@_patiently
def _promote(pipeline: Pipeline) -> None:
    with _connect(pipeline) as server:
        if not postgres.value(server, "SELECT CASE WHEN pg_is_in_recovery() THEN pg_promote() END"):
            raise Unreachable("The standby has not taken over the demo's address.")
