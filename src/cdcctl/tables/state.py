"""The keeper's record of what it has told the connector, and of the names that it has given out."""

from collections.abc import Collection
from typing import Literal

from pydantic import BaseModel

from cdcctl.tables import names
from cdcctl.tables.known_tables import KnownTable
from cdcctl.tables.purge import Purge
from cdcctl.tables.schema import ColumnNames, Place, Shape
from cdcctl.tables.source_table import SourceTable
from cdcctl.value import Value


class SourceState(Value):
    """What tells a source from another one, and from an earlier self."""

    system_id: str
    database_oid: int
    timeline: int
    started_at: str
    lsn: int
    slot_restart_lsn: int | None


def why_not_the_same(before: SourceState, now: SourceState) -> str | None:
    if (before.system_id, before.database_oid) != (now.system_id, now.database_oid):
        return "the source was replaced by another database"
    slot_went_back = now.slot_restart_lsn is not None and now.slot_restart_lsn < (before.slot_restart_lsn or 0)
    restarted = before.started_at != now.started_at
    if now.lsn < before.lsn or (restarted and slot_went_back):
        return "the source was restored to an earlier point"
    if before.timeline != now.timeline:
        return "the source was restored, or failed over"
    return None


def may_be_restored(before: SourceState, now: SourceState) -> bool:
    """Backups hold no slots, so a server that comes back without its slot may come from one."""
    return before.started_at != now.started_at and before.slot_restart_lsn is not None


class Told(Value):
    """An entry's record of what the connector has been told."""

    seen: SourceTable | None
    memberships: dict[int, str]
    shape: Shape | None
    due: str | None
    healing: bool
    attempts: int
    healed_at: float | None


class Repair(Value):
    table: int
    keys: list[list[str]]


class Entry(BaseModel):
    place: Place
    status: Literal["followed", "stopped", "dropped", "removed"] = "followed"
    reason: str | None = None
    # A stop that only `table resync` lifts.
    halt: str | None = None
    # Why a copy is due.
    due: str | None = "it is new"
    topic_id: str | None = None
    column_names: dict[str, ColumnNames] = {}
    seen: SourceTable | None = None
    memberships: dict[int, str] = {}
    shape: Shape | None = None
    copies: int = 0
    whole_generation: int = 0
    # Copies begun since the table was last whole and current.
    attempts: int = 0
    # Whether the copy that is due mends a fault, and so must keep within the budget.
    healing: bool = False
    healed_at: float | None = None
    # While a command may not have reached the source's log: what holds if it has not.
    before_command: Told | None = None
    # Of the table that last had this name.
    oid: int = 0
    # The last one, under way or done.
    purge: Purge | None = None

    @property
    def purging(self) -> bool:
        return self.purge is not None and self.purge.stage != "done"

    @property
    def awaits_copy_after_purge(self) -> bool:
        return self.purge is not None and self.whole_generation <= self.purge.generation

    def begin_purge(self, numbers: Collection[int] | None) -> None:
        """Of these columns, or of the whole table. It takes in a purge that is under way."""
        columns = self.shape.copied if self.shape else []
        gone = [column for column in columns if numbers is None or column.number in numbers]
        purge = self.purge if self.purge and self.purging else Purge()
        purge.whole, purge.kept = numbers is None, [column.target for column in columns if column not in gone]
        purge.columns += [column.name for column in gone]
        self.shape = self.shape and self.shape.without(gone)
        self.restart_purge(purge)
        if purge.whole:
            self.status, self.reason, self.halt = "removed", None, None

    def restart_purge(self, purge: Purge) -> None:
        generation = self.shape.generation if self.shape else 0
        self.purge = Purge(**purge.model_dump(exclude={"id", "stage", "generation"}), generation=generation)
        self.seen, self.due, self.healing, self.attempts = None, "its old values were purged", False, 0

    @property
    def whole(self) -> bool:
        return self.due is None and self.shape is not None and self.shape.generation == self.whole_generation

    def heal(self, why: str) -> None:
        if self.due is None:
            self.due, self.healing = why, self.whole

    def resync(self, why: str) -> None:
        """Only for what the user asks: it lifts a stop, which may guard the only copy of some rows."""
        self.due, self.halt, self.healing, self.attempts = why, None, False, 0

    def prepare_command(self) -> None:
        self.before_command = Told(**{name: getattr(self, name) for name in Told.model_fields})

    def withdraw_command(self) -> None:
        """Goes back to before it, so that the next look sends it again. A copy that is due since stays so."""
        told, self.before_command = self.before_command, None
        if told:
            self.seen, self.memberships, self.shape = told.seen, told.memberships, told.shape
            self.attempts, self.healed_at = told.attempts, told.healed_at
            if self.due is None:
                self.due, self.healing = told.due, told.healing


class Ledger(BaseModel):
    # Changes with the slot. The connector's state, and commands, count in their own epoch only.
    epoch: str | None = None
    publication_oid: int | None = None
    # Set while the source is not the one that was copied.
    estranged: str | None = None
    applied_connectors: dict[str, str] = {}
    entries: list[Entry] = []
    repairs: list[Repair] = []
    # The transaction that writes the entries' commands, once it has begun.
    command_xid: int | None = None
    # By table oid and column number: names under which a column was hidden, so that a rename cannot bare it.
    hidden_as: dict[str, list[tuple[str, str, str]]] = {}
    # By oid. None until the first look.
    known_tables: dict[int, KnownTable] | None = None

    def enter(self, schema_name: str, name: str, prefix: str, job_names: Collection[str]) -> Entry:
        places = [entry.place for entry in self.entries]
        schemas = {place.schema_name: place.target_schema for place in places}
        schema = schemas.get(schema_name) or names.warehouse_schema(schema_name, schemas.values())
        neighbours = [place.target_name for place in places if place.target_schema == schema]
        if schema.lower() == names.JOBS_SCHEMA:
            neighbours += job_names
        place = Place(
            id=len(places) + 1,
            schema_name=schema_name,
            name=name,
            topic=names.topic_name(prefix, schema_name, name, (place.topic for place in places)),
            target_schema=schema,
            target_name=names.warehouse_table(name, neighbours),
        )
        self.entries.append(Entry(place=place))
        return self.entries[-1]

    def to_purge_from_warehouse(self, done: Collection[str]) -> list[Entry]:
        return [e for e in self.entries if e.purge and e.purge.stage == "warehouse" and e.purge.id not in done]

    @property
    def followed(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.status == "followed"]
