"""The Iceberg tables, while the loader writes them."""

import logging
import shutil
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import duckdb

from cdcctl.settings import Settings
from cdcctl.tables.patterns import quote
from cdcctl.tables.schema import TableRoute
from cdcctl.topics.commits import CommitPosition
from cdcctl.warehouses.iceberg import key_index, local_state, names, overview, scanner, upkeep
from cdcctl.warehouses.iceberg.catalog_table import CatalogTable, Change
from cdcctl.warehouses.iceberg.catalogs import Catalog, reaching
from cdcctl.warehouses.iceberg.history import IcebergHistory
from cdcctl.warehouses.iceberg.local_state import State
from cdcctl.warehouses.iceberg.records import Checkpoint, Record
from cdcctl.warehouses.iceberg.recovery import Recovery
from cdcctl.warehouses.iceberg.replica import PARTS, Replica, Workspace
from cdcctl.warehouses.iceberg.schedule import Schedule
from cdcctl.warehouses.iceberg.table import IcebergTable
from cdcctl.warehouses.loading.faults import Diverged, Outage, RolledBack
from cdcctl.warehouses.loading.layouts import HistoryLayout
from cdcctl.warehouses.loading.store import Store, Stored, Update
from cdcctl.warehouses.loading.table import Target

log = logging.getLogger(__name__)
_EPOCH = datetime.fromtimestamp(0, UTC)
_COMMITS_PER_CLEANING = 20


def _summary(state: State, topic: str) -> dict[str, str]:
    """Says where in its topic, and at which commit of the source, a snapshot stands."""
    summary, position = dict[str, str](), state.position
    if delivery := state.deliveries.get(topic):
        summary |= {"cdcctl.topic": topic, "cdcctl.next-offset": str(delivery.position)}
    if (standing := state.standings.get(topic)) and (micros := state.stands_at(standing)):
        summary["cdcctl.source-committed-at"] = (_EPOCH + timedelta(microseconds=micros)).isoformat()
        if standing.state == "live":
            summary["cdcctl.source-lsn"] = f"{position.lsn >> 32:X}/{position.lsn & 0xFFFFFFFF:X}"
    return summary


def _checkpoint(state: State, record: Record) -> Checkpoint:
    topic = record.route.topic
    return Checkpoint(
        record=record,
        position=state.position,
        delivery=state.deliveries.get(topic),
        layout=state.layouts.get(topic),
        standing=state.standings.get(topic),
    )


class IcebergStore(Store):
    def __init__(
        self,
        catalog: Catalog,
        file: Path,
        settings: Settings,
        routes: Sequence[TableRoute],
        is_awaited: Callable[[], bool],
    ) -> None:
        """`file` is for the local state. `routes` are of all that the pipeline may have put in the catalog."""
        self._catalog = catalog
        self._settings = settings
        self._routes = routes
        self._schedule = Schedule(settings.iceberg_commit_seconds, is_awaited)
        self._file, self._local = file, local_state.open_file(file)
        self._inode = file.stat().st_ino
        shutil.rmtree(spill := file.with_suffix(".tmp"), ignore_errors=True)
        self._scanner = scanner.Scanner(scanner.connect(settings.loader_memory_mb, spill))
        self._workspace = Workspace(catalog, self._scanner, self._local, settings.iceberg_partitions)
        self._state = local_state.read(self._local)
        # By their quoted names: all that were used, and those used since the last commit.
        self._replicas: dict[str, Replica] = {}
        self._touched: dict[str, Replica] = {}
        self._newest_micros = 0
        self._commits: Counter[names.Name] = Counter()
        self._to_clean: dict[names.Name, Replica] = {}

    def _here(self, route: TableRoute) -> TableRoute:
        plain = TableRoute(**{name: getattr(route, name) for name in TableRoute.model_fields})
        return names.here(plain, self._settings.schema_prefix)

    def name(self, route: TableRoute) -> tuple[str, str]:
        return names.table_name(self._here(route))

    def _replica(self, route: TableRoute) -> Replica:
        """`route` has the names that it has here."""
        if (key := quote(*names.table_name(route))) not in self._replicas:
            self._replicas[key] = Replica(self._workspace, self._state.records.get(key) or Record(route=route))
        replica = self._touched[key] = self._replicas[key]
        if route.topic and route != replica.record.route:
            replica.record = replica.record.but(route=route)
        return replica

    def load(self) -> Stored:
        own = [self._here(overview.route(name)) for name in overview.NAMES]
        recovery = Recovery(self._catalog, self._state.copy())
        recovery.run([*map(self._here, self._routes), *own], own[-1])
        self._newest_micros = recovery.newest_micros
        self._save(recovery.state)
        self._move([record.route for record in recovery.moved])
        state = self._state.copy()
        return Stored(state.deliveries, state.layouts, state.standings, state.position)

    def _move(self, routes: Sequence[TableRoute]) -> None:
        for replica in map(self._replica, routes):
            for dataset in (replica.dataset(part) for part in PARTS if replica.has(part)):
                dataset.reshape(dataset.version.fields, {}, rewrite=True)
        if routes:
            self._commit(self._state.copy())
            self._keep_only_current(routes)

    @contextmanager
    def explaining(self) -> Iterator[None]:
        with reaching():
            try:
                yield
            except (duckdb.Error, OSError) as error:
                if isinstance(error, FileNotFoundError) or self._scanner.missing:
                    raise Diverged("one of its files is missing") from error
                if isinstance(error, OSError):
                    raise
                said = str(error).splitlines()[0]
                if isinstance(error, duckdb.IOException | duckdb.OutOfMemoryException) or "OSError" in said:
                    raise OSError(said) from error
                raise Diverged(said) from error

    def table(self, target: Target) -> IcebergTable:
        return IcebergTable(self._scanner.connection, self._replica(self._here(target.route)), target)

    def history(self, layout: HistoryLayout) -> IcebergHistory:
        return IcebergHistory(self._scanner.connection, self._replica(self._here(layout.route)), layout)

    def is_due(self, position: CommitPosition) -> bool:
        # A table that was committed just before a crash is ahead, until the others have caught up.
        if position.micros < self._newest_micros:
            return False
        replicas = self._touched.values()
        changed = {part for replica in replicas for part in PARTS if replica.has_changes(part)}
        if not changed or any(replica.is_newly_shown for replica in replicas):
            return True
        return self._schedule.is_due(None if changed == {"staged"} else position.micros)

    def write_out(self, topic: str) -> None:
        with self._schedule.working():
            for replica in self._touched.values():
                if replica.record.route.topic == topic:
                    replica.write_out()

    def commit(self, update: Update) -> None:
        state = self._state.copy()
        state.deliveries |= update.deliveries
        state.layouts |= update.layouts
        state.position = update.position
        for topic in update.forgotten:
            state.forget(topic)
        for topic, standing in update.standings.items():
            state.standings.update({topic: standing}) if standing else state.standings.pop(topic, None)
        is_work = any(replica.is_open for replica in self._touched.values())
        with self._schedule.working():
            self._commit(state)
        if is_work:
            self._schedule.committed()

    def _changes(self, replica: Replica, state: State) -> list[Change]:
        changes = replica.changes(partial(_checkpoint, state), _summary(state, replica.record.route.topic))
        state.records[quote(*replica.name)] = replica.record
        return changes

    def _overview_changes(self, state: State, *, has_commits: bool) -> Iterator[Change]:
        for name in overview.NAMES:
            route, rows = self._here(overview.route(name)), overview.rows(name, state)
            is_outdated = rows != overview.rows(name, self._state) or (has_commits and name == overview.NAMES[-1])
            if is_outdated or quote(*names.table_name(route)) in self._touched:
                replica = self._replica(route)
                replica.create("shown", overview.fields(name), None)
                replica.dataset("shown").insert(f"FROM {self._scanner.register(rows)}")
                yield from self._changes(replica, state)

    def _commit(self, state: State) -> None:
        """While no table changes, only the local state does."""
        replicas = [replica for replica in self._touched.values() if not overview.is_one(replica.record.route)]
        changes = [change for replica in replicas for change in self._changes(replica, state)]
        if any(replica.is_open for replica in self._touched.values()) or state.standings != self._state.standings:
            changes += self._overview_changes(state, has_commits=bool(changes))
        if changes:
            self._catalog.commit(changes)
        try:
            for replica in self._touched.values():
                for table in replica.dropped:
                    upkeep.drop(self._catalog, table)
            self._save(state)
        except (RolledBack, Diverged, FileNotFoundError) as error:
            raise Outage(f"A commit to Iceberg was left half done: {error}.") from error
        for change in changes:
            self._count(change.table)
        for replica in self._touched.values():
            replica.committed()
        self._touched = {}

    def _save(self, state: State) -> None:
        state.records = {key: each for key, each in state.records.items() if any(map(each.version, PARTS))}
        if self._touched:
            key_index.drop_all_but(self._local, (v for r in state.records.values() for v in map(r.version, PARTS) if v))
        local_state.write(self._local, self._state, state)
        self._state = state

    def _count(self, table: CatalogTable) -> None:
        """A table is cleaned after its first commit, for what a crash left, and then after every few."""
        every = min(_COMMITS_PER_CLEANING, self._settings.iceberg_snapshots)
        if self._commits[table.name] % every == 0:
            self._to_clean[table.name] = next(r for r in self._touched.values() if table.name in r.table_names)
        self._commits[table.name] += 1

    def roll_back(self) -> None:
        with suppress(Outage), reaching():
            self._local.rollback()
        for key in self._touched:
            del self._replicas[key]
        self._touched, self._to_clean = {}, {} if self._touched else self._to_clean
        self._workspace.waiting.clear()
        self._scanner.release()

    def maintain(self) -> None:
        if not self._file.exists() or self._file.stat().st_ino != self._inode:
            raise SystemExit("The warehouse's state was removed or replaced. Starting again, from what is there.")
        if name := next((name for name, replica in self._to_clean.items() if not replica.is_open), None):
            record = self._to_clean.pop(name).record
            if table := self._catalog.load_own(name):
                try:
                    staged = record.staged.snapshot if record.staged else None
                    upkeep.clean(self._catalog, table, self._settings.iceberg_snapshots, staged)
                except (RolledBack, FileNotFoundError) as error:
                    log.warning("%s was not cleaned this time: %s", quote(*name), error)

    def purged(self) -> set[str]:
        return {purge for (purge,) in self._local.execute("SELECT id FROM purges")}

    def _keep_only_current(self, routes: Sequence[TableRoute]) -> None:
        for route in routes:
            record = self._state.records.get(quote(*names.table_name(route)))
            for table in map(self._catalog.load_own, (names.table_name(route), names.history_name(route))):
                if table:
                    upkeep.keep_only_current(
                        self._catalog, table, record.staged.snapshot if record and record.staged else None
                    )

    def erase(self, routes: Sequence[TableRoute], ids: Sequence[str]) -> None:
        """The rows were written anew as their columns were dropped."""
        self._keep_only_current(list(map(self._here, routes)))
        self._local.execute("VACUUM")
        self._local.execute("DELETE FROM purges")
        self._local.executemany("INSERT INTO purges VALUES (?)", ([purge] for purge in ids))
        self._local.commit()
        self._local.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        self._local.close()
        self._scanner.connection.close()
        self._catalog.close()
