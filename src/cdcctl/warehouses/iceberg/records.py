"""What the loader knows of each table. It is kept in SQLite, and with each of the table's commits in the catalog."""

import secrets
from typing import Literal

import pydantic
from pyiceberg.table.snapshots import Snapshot

from cdcctl.tables.schema import TableRoute
from cdcctl.tables.types import ColumnType
from cdcctl.topics.commits import CommitPosition
from cdcctl.topics.delivery import Delivery
from cdcctl.value import Value
from cdcctl.warehouses.loading.layouts import Layout
from cdcctl.warehouses.loading.standings import Standing

# The rows that readers see; a new copy, until it is whole; and the history, which is a table of its own.
Part = Literal["shown", "staged", "history"]


def new_id() -> str:
    return secrets.token_hex(8)


class Field(Value):
    # The source's number for the column, or a history's slot.
    number: int
    name: str
    type: ColumnType
    id: int = 0
    element_id: int = 0


class Version(Value):
    """One part's columns and rows."""

    # Its index goes by this.
    id: str = pydantic.Field(default_factory=new_id)
    fields: list[Field]
    # The numbers of the fields that rows are found by. With none it is a single row; with None it has no index.
    key: list[int] | None
    is_bag: bool = False
    # A staged one is not in the table's metadata.
    snapshot: Snapshot | None = None


class Record(Value):
    # With the names that it has here.
    route: TableRoute
    shown: Version | None = None
    staged: Version | None = None
    history: Version | None = None
    # The ids of cdcctl's last commits to the two tables. A table that has another is ahead, or was put back.
    commit: str = ""
    history_commit: str = ""
    # The spans that the history lacks, in microseconds.
    gaps: list[tuple[int | None, int]] = []

    def version(self, part: Part) -> Version | None:
        found: Version | None = getattr(self, part)
        return found


class Checkpoint(Value):
    """All that the loader needs to go on with a table from one of its commits. The table's properties hold it."""

    record: Record
    position: CommitPosition
    delivery: Delivery | None = None
    layout: Layout | None = None
    standing: Standing | None = None
