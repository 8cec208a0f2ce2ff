"""The Iceberg warehouse as commands and the keeper see it."""

import logging
import re
import secrets
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cdcctl.errors import CdcctlError, Unreachable, UsageError
from cdcctl.folder import mailbox
from cdcctl.folder.config import Secrets
from cdcctl.folder.jobs import Output
from cdcctl.folder.report import TableReport
from cdcctl.progress import Progress
from cdcctl.settings import Settings
from cdcctl.tables.patterns import quote
from cdcctl.tables.schema import TableRoute, TableSchema
from cdcctl.tables.state import TableState
from cdcctl.value import digest
from cdcctl.warehouses.base import Address, Result, Rights
from cdcctl.warehouses.digests import Digest
from cdcctl.warehouses.duckdb_sql.digests import digest_of
from cdcctl.warehouses.iceberg import library, names
from cdcctl.warehouses.loading.faults import Outage
from cdcctl.warehouses.loading.warehouse import LoadedWarehouse

if TYPE_CHECKING:
    import pyarrow as pa

    from cdcctl.warehouses.duckdb_sql.queries import Connection
    from cdcctl.warehouses.iceberg.catalogs import Catalog
    from cdcctl.warehouses.iceberg.reading import Reading
    from cdcctl.warehouses.loading.store import Store

log = logging.getLogger(__name__)


class Iceberg(LoadedWarehouse):
    kind = "iceberg"
    title = "Iceberg"

    @property
    def _given(self) -> dict[str, Any]:
        """The properties of the user's catalog, if there is one."""
        return self._home.secrets.read().iceberg_catalog

    @property
    def _prefix(self) -> str:
        return self._home.settings.schema_prefix

    @property
    def delay_seconds(self) -> float:
        return self._home.settings.iceberg_commit_seconds

    @property
    def file_writer(self) -> str:
        return self.loader_service

    @property
    def place(self) -> str:
        address = [re.sub("//.*@", "//", self._given.get(name, "")) for name in ("name", "uri", "warehouse")]
        return f"{self.kind} {digest(address, self._prefix)}"

    @property
    def _state_file(self) -> Path:
        return self._home.warehouse / "iceberg" / f"loader-{self.place.split()[1]}.db"

    @classmethod
    def keep_secrets(cls, secrets: Secrets, given: Settings) -> None:
        is_given = "iceberg_catalog" in given.model_fields_set
        if name := given.iceberg_catalog if is_given else secrets.iceberg_catalog.get("name"):
            library.load(given)
            from cdcctl.warehouses.iceberg import catalog_config

            secrets.iceberg_catalog = catalog_config.resolve(name, secrets.iceberg_catalog)
        else:
            secrets.iceberg_catalog = {}

    @contextmanager
    def _catalog(self) -> Iterator["Catalog"]:
        library.load(self._home.settings)
        from cdcctl.warehouses.iceberg.catalogs import reaching

        with reaching(), closing(self._open_catalog()) as catalog:
            yield catalog

    def _open_catalog(self) -> "Catalog":
        from cdcctl.warehouses.iceberg.catalogs import Catalog

        try:
            return Catalog(self._given, self._home.warehouse, self._home.config.read().id)
        except ValueError as error:
            raise UsageError(f"PyIceberg cannot use the catalog: {error}", "Correct its properties.") from error

    def prepare(self, progress: Progress) -> None:
        with progress.step("Preparing Iceberg"):
            library.load(self._home.settings)
            if self._given:
                try:
                    with self._catalog() as catalog:
                        catalog.check()
                except Outage as outage:
                    raise Unreachable(
                        outage.message, "Check the catalog's properties in PyIceberg's config."
                    ) from outage

    def open_store(self) -> "Store":
        home = self._home
        library.load(home.settings)
        from cdcctl.warehouses.iceberg.catalogs import reaching
        from cdcctl.warehouses.iceberg.store import IcebergStore
        from cdcctl.warehouses.loading.table import result_route

        routes = [table.route for table in home.pipeline_state.read().tables]
        routes += map(result_route, home.job_states.read().jobs)
        with reaching():
            return IcebergStore(
                self._open_catalog(), self._state_file, home.settings, routes, lambda: bool(mailbox.waiters(home))
            )

    def purge_at_rest(self, table_states: Sequence[TableState]) -> None:
        if self._state_file.exists():
            try:
                self._purge_without_loader(table_states)
            except Outage as outage:
                if not self._given:
                    raise
                log.warning("The Iceberg catalog that this pipeline has left was not purged. %s", outage.message)

    def with_own_names(self, tables: list[TableReport]) -> list[TableReport]:
        renamed = (names.here(table, self._prefix) for table in tables)
        return [table.but(history=table.history and names.history_name(table)) for table in renamed]

    @contextmanager
    def _reading(self, connection: "Connection") -> Iterator["Reading"]:
        with self._catalog() as catalog:
            from cdcctl.warehouses.iceberg import local_state
            from cdcctl.warehouses.iceberg.reading import Reading
            from cdcctl.warehouses.iceberg.scanner import Scanner

            yield Reading(catalog, local_state.read_file(self._state_file), Scanner(connection))

    def _connect(self, sql: str, moment: str | None) -> "Connection":
        library.load(self._home.settings)
        from cdcctl.warehouses.iceberg import scanner

        connection = scanner.connect(
            self._home.settings.loader_memory_mb, self._home.run / f"{secrets.token_hex(4)}.tmp"
        )
        with self._reading(connection) as reading:
            reading.show(sql, self._prefix, as_of=moment is not None)
        return connection

    def query(self, sql: str, moment: str | None = None) -> Result:
        from cdcctl.warehouses.duckdb_sql import as_of, queries

        return queries.query(self._connect(sql, moment), sql, as_of.rewrite(moment))

    def query_arrow(self, sql: str, moment: str | None) -> Iterator["pa.Table"]:
        from cdcctl.warehouses.duckdb_sql import arrow_results, as_of

        return arrow_results.query(self._connect(sql, moment), sql, as_of.rewrite(moment))

    def export(self, path: Path) -> int:
        from cdcctl.warehouses.duckdb_sql import exports

        with exports.new_file(path, self._home.settings.loader_memory_mb) as file, self._reading(file) as reading:
            return reading.export()

    def address(self, rights: Rights, *, dry_run: bool) -> Address:
        """A catalog has no logins that cdcctl could make."""
        library.load(self._home.settings)
        from cdcctl.warehouses.iceberg import catalogs

        properties = dict(self._given or catalogs.own_properties(self._home.warehouse))
        if properties.get("name") == catalogs.DEFAULT_NAME:
            del properties["name"]
        return Address(properties.get("uri", properties.get("type", "")), properties)

    def digest(self, table: TableSchema | Output) -> Digest:
        library.load(self._home.settings)
        from cdcctl.warehouses.iceberg.types import held_as
        from cdcctl.warehouses.loading.table import result_route

        route: TableRoute = result_route(table.name) if isinstance(table, Output) else table
        relation = quote(*names.table_name(names.here(route, self._prefix)))
        return digest_of(table, relation, {row[0]: row[1] for row in self.query(f"DESCRIBE {relation}").rows}, held_as)

    def destroy(self, *, dry_run: bool) -> list[str]:
        """The tables in the user's catalog stay, and another pipeline may take them over. No history is let go of."""
        if not self._given:
            return []
        if not dry_run:
            with suppress(CdcctlError), self._catalog() as catalog:
                from cdcctl.warehouses.iceberg import local_state

                for record in local_state.read_file(self._state_file).records.values():
                    catalog.release(names.table_name(record.route))
        return [f"its hold on the tables in the catalog {self._given['name']} (they stay)"]
