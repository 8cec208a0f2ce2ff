"""Shows DuckDB the tables as the loader's last commit left them, for `query`, `verify` and `export`."""

import json
from collections.abc import Iterator

import pyarrow as pa

from cdcctl.errors import CdcctlError
from cdcctl.tables.patterns import quote
from cdcctl.warehouses.duckdb_sql.queries import set_search_path
from cdcctl.warehouses.iceberg import names, overview
from cdcctl.warehouses.iceberg.catalogs import Catalog
from cdcctl.warehouses.iceberg.contents import Contents
from cdcctl.warehouses.iceberg.local_state import State
from cdcctl.warehouses.iceberg.records import Record, Version
from cdcctl.warehouses.iceberg.scanner import FILE, POSITION, Scanner
from cdcctl.warehouses.loading.faults import Diverged


def _may_read(sql: str, record: Record) -> bool:
    return record.route.target_name.lower() in sql.lower()


class Reading:
    def __init__(self, catalog: Catalog, state: State, scanner: Scanner) -> None:
        self._catalog = catalog
        self._state = state
        self._scanner = scanner
        self._records = [record for record in state.records.values() if not overview.is_one(record.route)]

    def _rows(self, name: names.Name, version: Version, commit: str) -> str | None:
        if (table := self._catalog.load(name)) is None:
            return None
        # The current snapshot has what others did to the table since, unless the loader is amid a commit.
        snapshot = table.snapshot if table.commit == commit else version.snapshot
        try:
            rows = Contents(table.storage, snapshot).scan(self._scanner, table.storage, version.fields)
        except (Diverged, FileNotFoundError) as error:
            raise CdcctlError(f"{quote(*name)} cannot be read: {error}.", "Run `cdcctl table resync` on it.") from error
        return f"SELECT * EXCLUDE ({FILE}, {POSITION}) FROM {rows}"

    def _relations(self, records: list[Record], *, histories: bool) -> Iterator[tuple[names.Name, str]]:
        for record in records:
            for name, version, commit in (
                (names.table_name(record.route), record.shown, record.commit),
                (names.history_name(record.route), record.history if histories else None, record.history_commit),
            ):
                if version and (rows := self._rows(name, version, commit)):
                    yield name, rows
        for own in overview.NAMES:
            yield ("_cdc", own), f"FROM {self._scanner.register(overview.rows(own, self._state))}"

    def _create(self, kind: str, name: names.Name, rows: str) -> None:
        self._scanner.connection.execute(
            f"CREATE SCHEMA IF NOT EXISTS {quote(name[0])}; CREATE {kind} {quote(*name)} AS {rows}"
        )

    def show(self, sql: str, prefix: str, *, as_of: bool) -> None:
        """Each table costs requests, so those that the query does not name are left out, if it names any."""
        named = [record for record in self._records if _may_read(sql, record)]
        is_overview = not named and "_cdc" in sql.lower()
        wanted = [] if is_overview else named or self._records
        for name, rows in self._relations(wanted, histories=as_of or not named or "_cdc_history" in sql.lower()):
            self._create("VIEW", name, rows)
        if as_of:
            self._create("VIEW", ("_cdc", "layouts"), f"SELECT layout::JSON AS layout FROM {self._layouts(named)}")
        if prefix:
            for own in overview.NAMES:
                self._create("VIEW", (f"{prefix}_cdc", own), f"FROM _cdc.{own}")
        set_search_path(self._scanner.connection, prefix)
        self._scanner.lock()

    def _layouts(self, records: list[Record]) -> str:
        layouts = ((record, self._state.layouts.get(record.route.topic)) for record in records)
        histories = (each.history.but(route=record.route) for record, each in layouts if each and each.history)
        texts = [json.dumps({"history": history.model_dump()}) for history in histories]
        return self._scanner.register(pa.table({"layout": pa.array(texts, pa.string())}))

    def export(self) -> int:
        """Into the scanner's database. Returns how many tables."""
        for name, rows in self._relations(self._records, histories=True):
            self._create("TABLE", name, rows)
        return sum(record.shown is not None for record in self._records)
