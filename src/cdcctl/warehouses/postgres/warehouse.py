"""The Postgres warehouse as commands and the keeper see it."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import psycopg

from cdcctl.clients import postgres
from cdcctl.clients.postgres_url import to_url
from cdcctl.errors import CdcctlError, Unreachable
from cdcctl.folder.config import Secrets
from cdcctl.folder.jobs import Output
from cdcctl.folder.report import TableReport
from cdcctl.progress import Progress
from cdcctl.runtimes import sequencing
from cdcctl.runtimes.services import WAREHOUSE_SERVER, Additions
from cdcctl.settings import Settings
from cdcctl.tables.names import JOBS_SCHEMA
from cdcctl.tables.patterns import quote
from cdcctl.tables.schema import TableSchema
from cdcctl.tables.state import TableState
from cdcctl.value import digest
from cdcctl.warehouses import postgres_cells
from cdcctl.warehouses.base import Address, Result, Rights
from cdcctl.warehouses.digests import Digest, without_negative_zero
from cdcctl.warehouses.loading.faults import Blocked, Diverged, Locked, Outage
from cdcctl.warehouses.loading.warehouse import LoadedWarehouse
from cdcctl.warehouses.postgres import queries
from cdcctl.warehouses.postgres.logins import Logins, connect
from cdcctl.warehouses.postgres.names import name_here

if TYPE_CHECKING:
    import pyarrow as pa

    from cdcctl.warehouses.loading.store import Store

log = logging.getLogger(__name__)
# The first two are the server's own to choose. By the last, it ends a loader whose machine is gone.
_WRITING = """
    RESET synchronous_commit; RESET default_transaction_read_only; SET lock_timeout = '250ms'; SET lc_monetary = 'C';
    SET tcp_keepalives_idle = 20; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 4"""
_ADDRESS = ("host", "port", "dbname")


class Postgres(LoadedWarehouse):
    kind = "postgres"
    title = "Postgres"

    @cached_property
    def _logins(self) -> Logins:
        return Logins(self._home)

    @classmethod
    def additions(cls, secrets: Secrets) -> Additions:
        server = Additions(services=() if secrets.postgres_warehouse else (WAREHOUSE_SERVER,))
        return Additions.together([server, super().additions(secrets)])

    @property
    def file_writer(self) -> str | None:
        return WAREHOUSE_SERVER if self._logins.is_own else None

    @property
    def place(self) -> str:
        given = self._home.secrets.read().postgres_warehouse
        return f"{self.kind} {digest([given.get(part) for part in _ADDRESS], self._logins.names.prefix)}"

    @classmethod
    def keep_secrets(cls, secrets: Secrets, given: Settings) -> None:
        if url := given.postgres_warehouse_url:
            try:
                secrets.postgres_warehouse = postgres.resolve(url.get_secret_value(), server="warehouse")
            except Unreachable:
                # One that the pipeline has already may be down, and must not keep the others from starting.
                asked, known = postgres.parse(url.get_secret_value(), server="warehouse")[0], secrets.postgres_warehouse
                if not known or any(asked[part] != known[part] for part in _ADDRESS if part in asked):
                    raise
        elif "postgres_warehouse_url" in given.model_fields_set:
            secrets.postgres_warehouse = {}

    def prepare(self, progress: Progress) -> None:
        from cdcctl.warehouses.postgres import checks

        if not self._logins.is_own:
            with progress.step("Checking the warehouse"):
                checks.require_usable(self._home, self._logins)

    def open_store(self) -> "Store":
        from cdcctl.warehouses.postgres.session import Session
        from cdcctl.warehouses.postgres.store import PostgresStore, explaining

        logins = self._logins
        try:
            with ExitStack() as on_failure, explaining():
                if logins.is_own:
                    logins.set_up_own()
                connection, aside = (on_failure.enter_context(closing(connect(logins.writer))) for _ in range(2))
                for each in (connection, aside):
                    each.execute(_WRITING)
                store = PostgresStore(
                    Session(connection, aside, logins.names, logins.readers),
                    self._home.config.read().id,
                    clear_logs=logins.clear_own_logs if logins.is_own else None,
                )
                on_failure.pop_all()
        except Unreachable as error:
            raise Outage(error.message, error.fix) from error
        except (Blocked, Diverged, Locked) as error:
            raise Outage(f"The Postgres warehouse cannot be set up: {error}") from error
        return store

    def purge_at_rest(self, table_states: Sequence[TableState]) -> None:
        if not self._logins.is_own:
            try:
                self._purge_without_loader(table_states)
            except Outage as outage:
                log.warning("The Postgres warehouse that this pipeline has left was not purged. %s", outage.message)
        elif (self._home.run / f"{WAREHOUSE_SERVER}.json").exists():
            try:
                self._runtime.start([WAREHOUSE_SERVER])
                sequencing.await_services(self._home, self._runtime, [WAREHOUSE_SERVER], Progress())
                self._purge_without_loader(table_states)
            finally:
                self._runtime.stop([WAREHOUSE_SERVER])

    def with_own_names(self, tables: list[TableReport]) -> list[TableReport]:
        names = self._logins.names
        return [
            table.but(
                target_schema=names.table(table)[0],
                target_name=names.table(table)[1],
                columns={name: name_here(name, target) for name, target in table.columns.items()},
                history=table.history and names.history(table),
            )
            for table in tables
        ]

    @property
    def tables_relation(self) -> str:
        return self._logins.names.own("tables")

    def _rewrite(self, moment: str | None) -> queries.Rewrite:
        if moment is None:
            return None
        from cdcctl.warehouses.postgres import as_of

        return partial(as_of.rewritten, self._logins.names, moment)

    def _readable(self) -> Logins:
        if self._logins.is_own:
            self._home.require_running()
        return self._logins

    def query(self, sql: str, moment: str | None = None) -> Result:
        return queries.result(self._readable(), sql, self._rewrite(moment))

    def query_arrow(self, sql: str, moment: str | None) -> Iterator["pa.Table"]:
        from cdcctl.warehouses.postgres import exporting

        memory_mb = self._home.settings.loader_memory_mb
        return exporting.as_arrow(self._readable(), sql, self._rewrite(moment), self._home.run, memory_mb)

    def export(self, path: Path) -> int:
        from cdcctl.warehouses.postgres import exporting

        return exporting.export(self._readable(), path, self._home.settings.loader_memory_mb)

    def address(self, rights: Rights, *, dry_run: bool) -> Address:
        url = to_url(self._logins.of(rights), with_password=True)
        return Address(url, statements=() if self._logins.is_own else self._logins.admit_reader(dry_run=dry_run))

    def digest(self, table: TableSchema | Output) -> Digest:
        names, cells, by_value = self._logins.names, {}, set()
        if isinstance(table, TableSchema):
            for column in table.copied:
                cells[column.name] = postgres_cells.cell(quote(name_here(column.name, column.target)), column.type)
            relation, key = quote(*names.table(table)), table.key_columns
            found = postgres_cells.digest(relation, cells, [column.name for column in key])
            locate = postgres_cells.locator(relation, [quote(name_here(c.name, c.target)) for c in key])
            return replace(found, locate=locate if table.has_plain_key else None)
        for result in table.columns:
            value, type_ = quote(name_here(result.name, result.name)), result.compared_type
            if type_.compared_as:
                by_value.add(result.name)
                cells[result.name] = postgres_cells.cell_by_value(value, type_)
            else:
                cells[result.name] = postgres_cells.cell(without_negative_zero(value, type_), type_)
        relation = quote(names.schema(JOBS_SCHEMA), name_here(table.name, table.name))
        return replace(postgres_cells.digest(relation, cells, table.key), by_value=by_value)

    def destroy(self, *, dry_run: bool) -> list[str]:
        """The tables in the user's Postgres stay, since people may have built on them."""
        from cdcctl.warehouses.postgres import ownership

        logins = self._logins
        if logins.is_own:
            return []
        if not dry_run:
            with suppress(CdcctlError, psycopg.Error), connect(logins.writer) as connection:
                if ownership.holder(connection, logins.names, self._home.config.read().id):
                    connection.execute(ownership.releasing(logins.names))
                    logins.dismiss_reader(connection)
        return [f"its reading role in {postgres.describe(logins.writer)} (the tables there stay)"]
