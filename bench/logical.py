"""Postgres's own logical replication, into a second server: the mark to beat for a Postgres warehouse."""

from collections.abc import Iterator
from contextlib import contextmanager

from bench import data
from bench.in_postgres import InPostgres, until
from tests.support.postgres import Server


class Logical(InPostgres):
    name = "logical"

    def copy(self, table: str) -> None:
        self.target.sql(f"CREATE TABLE {table} ({data.COLUMNS})")
        self.source.sql(f"CREATE PUBLICATION {table} FOR TABLE {table}")
        self.target.sql(f"CREATE SUBSCRIPTION {table} CONNECTION '{self.source.url()}' PUBLICATION {table}")
        until(lambda: self.target.sql("SELECT FROM pg_subscription_rel WHERE srsubstate IN ('s', 'r')"))

    def drop(self, table: str) -> None:
        self.target.sql(f"DROP SUBSCRIPTION {table}")

    def pause(self, table: str) -> None:
        self.target.sql(f"ALTER SUBSCRIPTION {table} DISABLE")
        until(lambda: not self.source.sql("SELECT 1 FROM pg_replication_slots WHERE active"))

    def drain(self, table: str) -> None:
        self.target.sql(f"ALTER SUBSCRIPTION {table} ENABLE")
        self.catch_up(table)


@contextmanager
def started(source: Server) -> Iterator[Logical]:
    with data.database() as target:
        # Or the time until its worker is started again would count.
        target.psql("ALTER SYSTEM SET wal_retrieve_retry_interval = '50ms'; SELECT pg_reload_conf()")
        yield Logical(source, target)
