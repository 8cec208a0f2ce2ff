"""Each warehouse that a loader writes to, for tests that need no Kafka. It is read by a connection of its own."""

import re
from contextlib import contextmanager, suppress

import duckdb
import pytest
from pyiceberg.catalog import load_catalog

from cdcctl.clients import postgres as client
from cdcctl.settings import Settings
from cdcctl.topics.commits import CommitPosition
from cdcctl.topics.counting import TrafficCounter
from cdcctl.warehouses.duckdb.store import DuckDBStore
from cdcctl.warehouses.iceberg import local_state, overview
from cdcctl.warehouses.iceberg.catalogs import Catalog, own_properties
from cdcctl.warehouses.iceberg.store import IcebergStore
from cdcctl.warehouses.loading.batch_writer import BatchWriter
from cdcctl.warehouses.loading.faults import RolledBack
from cdcctl.warehouses.postgres.names import Names
from cdcctl.warehouses.postgres.session import Session
from cdcctl.warehouses.postgres.store import PostgresStore
from cdcctl.warehouses.sources import Sources, TableSource
from tests.support.command import eventually
from tests.support.topics import TOPIC, route_of

KINDS = ["duckdb", "iceberg", pytest.param("postgres", marks=pytest.mark.services)]


class Place:
    store = None

    def __init__(self):
        self.writer, self.set_aside, self.counting = None, [], TrafficCounter()

    def restart(self, sources=None):
        """As a loader that was killed, and has just started."""
        self.close()
        self.store = self.open()
        self.writer = BatchWriter(
            self.store, lambda found: self.set_aside.extend(m.offset() for m, _ in found), self.counting.add
        )
        self.writer.follow(sources or Sources({TOPIC: TableSource(route_of("t"), "id")}))
        return self.writer

    def close(self):
        if self.store:
            self.store.close()

    def load(self, messages, *, restart=True, topic=TOPIC):
        """Those from its position on. Returns the delivery, as the keeper would get it."""
        if restart or self.writer is None:
            self.restart()
        for _ in range(3):
            with suppress(RolledBack):
                if topic not in self.writer.holds and (new := messages[self.writer.deliveries[topic].position :]):
                    self.writer.apply(topic, new, None, {})
                self.writer.commit(CommitPosition(), {})
                break
        return self.writer.holds.noted(self.writer.deliveries)[topic]

    def has_table(self):
        return bool(self.sql("SELECT 1 FROM information_schema.tables WHERE table_name = 't'"))

    def rows(self):
        return sorted(self.sql("SELECT * FROM public.t"), key=lambda row: [(v is None, v) for v in row])


class InDuckDB(Place):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder

    def open(self):
        return DuckDBStore(self.folder, 256)

    def sql(self, statement):
        return self.store.database.cursor().execute(statement).fetchall()


class InPostgres(Place):
    def __init__(self, server, database):
        super().__init__()
        self.parameters = client.resolve(server.url(database))
        self.connection = server.connect(database)

    def open(self, pipeline="test"):
        connection, aside = (client.connect(self.parameters) for _ in range(2))
        return PostgresStore(Session(connection, aside, Names(), []), pipeline, clear_logs=None)

    def close(self):
        super().close()
        eventually(lambda: not self.sql("SELECT FROM pg_locks WHERE locktype = 'advisory'"))

    def sql(self, statement):
        cursor = self.connection.execute(statement)
        return None if cursor.description is None else cursor.fetchall()


class InIceberg(Place):
    def __init__(self, folder, properties=None, **settings):
        super().__init__()
        self.folder, self.given, self.is_awaited = folder, properties or {}, False
        self.settings = {"iceberg_commit_seconds": 0} | settings
        self._read = {}

    def open(self, pipeline="test"):
        catalog, routes = Catalog(self.given, self.folder, pipeline), list(map(route_of, "abt"))
        return IcebergStore(
            catalog, self.folder / "loader.db", Settings(**self.settings), routes, lambda: self.is_awaited
        )

    @property
    def catalog(self):
        return load_catalog(**self.given or own_properties(self.folder))

    def has_table(self):
        with self.catalog as catalog:
            return catalog.table_exists("public.t")

    def sql(self, statement):
        """On the tables that it names, as PyIceberg reads them. An idle pipeline does not commit `_cdc.tables`."""
        with duckdb.connect() as connection, self.catalog as catalog:
            for name in re.findall(r"FROM (\w+\.\w+)", statement):
                if name.startswith("_cdc."):
                    rows = overview.rows(name.partition(".")[2], local_state.read_file(self.folder / "loader.db"))
                else:
                    table = catalog.load_table(name)
                    if table.metadata_location not in self._read:
                        self._read[table.metadata_location] = table.scan().to_arrow()
                    rows = self._read[table.metadata_location]
                connection.register(name.replace(".", "_"), rows)
                statement = statement.replace(name, name.replace(".", "_"))
            return connection.execute(statement).fetchall()


@contextmanager
def place_of(kind, request):
    if kind != "postgres":
        place = {"duckdb": InDuckDB, "iceberg": InIceberg}[kind](request.getfixturevalue("tmp_path"))
    else:
        server = request.getfixturevalue("server")
        server.sql("DROP DATABASE IF EXISTS warehouse WITH (FORCE)")
        server.sql("CREATE DATABASE warehouse")
        place = InPostgres(server, "warehouse")
    yield place
    place.close()
