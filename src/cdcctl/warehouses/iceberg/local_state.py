"""The loader's state in SQLite. It commits after the catalog, and all of it can be had again from the tables."""

import sqlite3
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from cdcctl.errors import CdcctlError, Unreachable
from cdcctl.topics.commits import CommitPosition
from cdcctl.topics.delivery import Delivery
from cdcctl.value import Value
from cdcctl.warehouses.iceberg.records import Record
from cdcctl.warehouses.loading.layouts import FORMAT, Layout
from cdcctl.warehouses.loading.standings import Standing

_SETUP = f"""
    PRAGMA page_size = 1024;  -- In a large table, each changed row costs a page of the index.
    PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA temp_store = MEMORY; PRAGMA cache_size = -131072;
    PRAGMA journal_size_limit = {64 << 20}; PRAGMA user_version = {FORMAT};
    CREATE TABLE IF NOT EXISTS state (kind TEXT, name TEXT, value TEXT, PRIMARY KEY (kind, name));
    CREATE TABLE IF NOT EXISTS purges (id TEXT)"""
_KINDS: dict[str, type[Value]] = {
    "deliveries": Delivery,
    "layouts": Layout,
    "standings": Standing,
    "records": Record,
    "positions": CommitPosition,
}


@dataclass
class State:
    # The first three are by topic, and the records by their tables' quoted names.
    deliveries: dict[str, Delivery] = field(default_factory=dict)
    layouts: dict[str, Layout] = field(default_factory=dict)
    standings: dict[str, Standing] = field(default_factory=dict)
    records: dict[str, Record] = field(default_factory=dict)
    positions: dict[str, CommitPosition] = field(default_factory=dict)

    @property
    def position(self) -> CommitPosition:
        return self.positions.get("commits", CommitPosition())

    @position.setter
    def position(self, position: CommitPosition) -> None:
        self.positions["commits"] = position

    def copy(self) -> "State":
        return State(**{kind: dict(getattr(self, kind)) for kind in _KINDS})

    def forget(self, topic: str) -> None:
        self.deliveries.pop(topic, None)
        self.layouts.pop(topic, None)

    def stands_at(self, standing: Standing) -> int | None:
        return (self.position.micros if standing.state == "live" else standing.micros) or None


def _connect(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(path, timeout=30)
    ((found,),) = connection.execute("PRAGMA user_version")
    if found > FORMAT:
        raise CdcctlError(f"The warehouse is of format {found}, newer than this cdcctl reads.", "Upgrade cdcctl.")
    return connection


def open_file(path: Path) -> sqlite3.Connection:
    path.parent.mkdir(parents=True, exist_ok=True)
    for leftover in () if path.exists() else path.parent.glob(f"{path.name}-*"):
        leftover.unlink()
    connection = _connect(path)
    connection.executescript(_SETUP)
    return connection


def read(connection: sqlite3.Connection) -> State:
    state = State()
    for kind, name, value in connection.execute("SELECT * FROM state").fetchall():
        getattr(state, kind)[name] = _KINDS[kind].model_validate_json(value)
    return state


def read_file(path: Path) -> State:
    if not path.exists():
        raise Unreachable("There is no warehouse yet.", "Run `cdcctl up`.")
    with closing(_connect(path)) as connection:
        return read(connection)


def write(connection: sqlite3.Connection, old: State, new: State) -> None:
    for kind in _KINDS:
        before: Mapping[str, Value] = getattr(old, kind)
        after: Mapping[str, Value] = getattr(new, kind)
        changed = ((name, value) for name, value in after.items() if value is not before.get(name))
        connection.executemany(
            "REPLACE INTO state VALUES (?, ?, ?)", ((kind, n, v.model_dump_json()) for n, v in changed)
        )
        connection.executemany(
            "DELETE FROM state WHERE kind = ? AND name = ?", ((kind, name) for name in before.keys() - after.keys())
        )
    connection.commit()
