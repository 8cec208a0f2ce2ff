"""A Postgres server of the tests' own, on loopback."""

import copy
import os
import platform
import pwd
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pytest

from cdcctl.errors import Unreachable
from cdcctl.progress import Progress
from cdcctl.runtimes.programs import postgres_bin
from cdcctl.settings import Settings

PASSWORD = "secret-of-the-tests"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def programs(major):
    if major is None:
        return postgres_bin(Settings(postgres_bin=os.environ.get("TEST_POSTGRES_BIN")), Progress(), None)
    try:
        return postgres_bin(Settings(), Progress(), major)
    except Unreachable:
        if platform.machine() == "x86_64":
            raise
        pytest.skip(f"Postgres {major} cannot be fetched for {platform.machine()}.")


class Server:
    def __init__(self, folder, encoding, settings, major):
        self.folder = folder
        self.data = folder / "data"
        self.port = free_port()
        self.programs = programs(major)
        self._user = pwd.getpwnam("nobody").pw_uid if os.geteuid() == 0 else None
        self.write("password", PASSWORD)
        self.own(folder)
        self._run("initdb", "-U", "postgres", "-A", "scram-sha-256", "--pwfile=password", "-E", encoding, "--locale=C")
        self.major = int((self.data / "PG_VERSION").read_text())
        usual = {"port": self.port, "listen_addresses": "127.0.0.1", "unix_socket_directories": "", "fsync": "off"}
        self.configure(**usual | settings)

    def own(self, path):
        if self._user is not None:
            for item in [path, *path.rglob("*")]:
                os.chown(item, self._user, -1)

    def write(self, name, text):
        path = self.folder / name
        path.write_text(text)
        path.chmod(0o600)
        self.own(path)
        return path

    def _run(self, program, *arguments, check=True):
        command = [self.programs / program, "-D", self.data, *arguments]
        subprocess.run(command, cwd=self.folder, user=self._user, check=check, stdout=subprocess.DEVNULL)

    def start(self):
        self._run("pg_ctl", "-w", "-l", "log", "start")

    def stop(self):
        self._run("pg_ctl", "-w", "-m", "immediate", "stop", check=False)

    def shut_down(self):
        self._run("pg_ctl", "-w", "-m", "fast", "stop")

    def promote(self):
        self._run("pg_ctl", "-w", "promote")

    def beside(self, name):
        """A server with no data yet, and a port of its own."""
        other = copy.copy(self)
        other.data, other.port = self.folder / name, free_port()
        return other

    def configure(self, **settings):
        with (self.data / "postgresql.conf").open("a") as config:
            config.writelines(f"{name} = '{value}'\n" for name, value in settings.items())

    @contextmanager
    def standby(self, name, **settings):
        """With a physical slot of that name. From Postgres 17, it keeps copies of the failover slots."""
        made = self.beside(name)
        made._run("pg_basebackup", "-d", self.url(), "-R", "-C", "-S", name, "-c", "fast", "--no-sync")
        (made.data / "postgresql.auto.conf").write_text("")
        login = f"host=127.0.0.1 port={self.port} user=postgres password={PASSWORD} dbname=postgres"
        made.configure(port=made.port, primary_conninfo=login, primary_slot_name=name, hot_standby_feedback="on")
        made.configure(**({"sync_replication_slots": "on"} if self.major >= 17 else {}) | settings)
        try:
            made.start()
            yield made
        finally:
            made.stop()

    @contextmanager
    def upgraded(self, major):
        """By pg_upgrade, in this server's place."""
        self.shut_down()
        new = self.beside("upgraded")
        new.programs, new.major, new.port = programs(major), major, self.port
        new._run("initdb", "-U", "postgres", "--pwfile=password", "-E", "UTF8", "--locale=C", "--no-data-checksums")
        (self.data / "pg_hba.conf").write_text("local all all trust")
        new._run("pg_upgrade", "-d", self.data, "-b", self.programs, "-U", "postgres", "--no-sync")
        new.configure(port=new.port, wal_level="logical", listen_addresses="127.0.0.1", unix_socket_directories="")
        try:
            new.start()
            yield new
        finally:
            new.stop()

    def url(self, database="postgres", user="postgres", password=PASSWORD, port=None):
        return f"postgresql://{user}:{password}@127.0.0.1:{port or self.port}/{database}"

    def connect(self, database="postgres"):
        return psycopg.connect(self.url(database), autocommit=True, client_encoding="UTF8")

    def sql(self, script, database="postgres"):
        with self.connect(database) as connection:
            cursor = connection.execute(script)
            return cursor.fetchall() if cursor.description is not None else None

    def psql(self, script, database="postgres"):
        """Each statement in its own transaction, as a person's script runs."""
        command = [self.programs / "psql", "-qX", "-v", "ON_ERROR_STOP=1", self.url(database)]
        subprocess.run(command, input=script, text=True, check=True, stdout=subprocess.DEVNULL)


@contextmanager
def server(encoding="UTF8", major=None, **settings):
    # Not under pytest's folders, which the server's user may not enter.
    folder = Path(tempfile.mkdtemp(prefix="cdcctl-test-postgres-"))
    started = Server(folder, encoding, {"wal_level": "logical", **settings}, major)
    try:
        started.start()
        yield started
    finally:
        started.stop()
        shutil.rmtree(folder)
