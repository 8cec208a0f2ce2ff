"""The keeper's record of where each topic lands in Snowflake, and of what the views show."""

from typing import Literal

from pydantic import BaseModel, model_validator

from cdcctl.folder.jobs import Output
from cdcctl.tables.schema import TableSchema
from cdcctl.tables.types import ColumnType
from cdcctl.topics.commits import CommitPosition
from cdcctl.topics.delivery import Delivery
from cdcctl.topics.traffic import Traffic
from cdcctl.value import Value
from cdcctl.warehouses.snowflake import format_1
from cdcctl.warehouses.snowflake.generations import Generation, TypedTable
from cdcctl.warehouses.snowflake.types import Digits


class ViewPair(BaseModel):
    """A view that people use and attach things to, and the inner one that it selects from, which is replaced freely."""

    inner: str = ""
    # A digest of the inner view's statement. While it is empty, neither view is known to be right.
    applied: str = ""
    # What was attached to columns that have left, by their names, for when they come back.
    detached: dict[str, str] = {}


class HistoryColumn(Value):
    # Its number in the logs, and that in the source, which is 0 once no raw row has it.
    slot: int
    number: int
    name: str
    # It holds every value that the column has had.
    type: ColumnType
    digits: Digits | None = None
    # What it holds in the logs that are older than it, and its type in the source when it was added.
    missing: str | None = None
    first_type: ColumnType
    # From which time on it is gone.
    dropped_at: int | None = None


class History(BaseModel):
    oid: int = 0
    columns: list[HistoryColumn] = []
    slots_used: int = 0
    # A new one is begun whenever the columns change, so that no old value is ever rewritten.
    logs: list[TypedTable] = []
    views: ViewPair = ViewPair()
    # Whether the logs have the merged changes, so that the raw rows continue them.
    following: bool = False
    # The time after which something was not observed, until that is mended. 0 is for all time so far.
    unobserved_after: int | None = 0
    gaps: list[tuple[int, int]] = []
    # The time of the last merge that added to it, and that before which ended versions were deleted.
    added_at: int = 0
    expired_before: int = 0

    @property
    def present(self) -> list[HistoryColumn]:
        return [column for column in self.columns if column.dropped_at is None]

    @property
    def fed(self) -> list[HistoryColumn]:
        """The columns that new entries have."""
        return [column for column in self.columns if column.number]

    def lose_track(self, after: int, *, following: bool) -> None:
        if self.following:
            self.following = following
            self.unobserved_after = after if self.unobserved_after is None else self.unobserved_after


class Landing(BaseModel):
    topic: str
    view: str
    raw: str
    # How far the raw table reaches. It starts with the offset at which the sink is to begin.
    delivery: Delivery
    traffic: Traffic = Traffic()
    # Until the sink's offsets are reset for this raw table, they may be those of an earlier one.
    attached: bool = False
    # What the topic's next records are read by: one of the two.
    table_schema: TableSchema | None = None
    output: Output | None = None
    shown: Generation | None = None
    copying: Generation | None = None
    views: ViewPair = ViewPair()
    history: History | None = None
    # The time of the last commit at which it was live.
    stood_at: int = 0
    # Offsets ahead that the sink sent to the dead-letter topic.
    set_aside: list[int] = []
    # Rejected rows that have stopped the table already.
    rejected: int = 0

    @property
    def lost(self) -> bool:
        """Whether it has no raw table. The topic lands anew once it is followed."""
        return not self.delivery.topic_id

    @property
    def written(self) -> Generation | None:
        """The generation that records are going into."""
        newest, delivery = self.copying or self.shown, self.delivery
        if newest is None or (newest.raw, newest.number) != (self.raw, delivery.generation):
            return None
        return None if self.output is None and (delivery.fault or delivery.halt) else newest

    @property
    def tables(self) -> set[str]:
        """In the raw schema, those that it needs."""
        typed = [*(self.shown.tables if self.shown else ()), *(self.history.logs if self.history else ())]
        raws = ["" if self.lost else self.raw, self.shown.raw if self.shown else ""]
        return {*raws, *(table.name for table in typed)} - {""}

    def halt(self, why: str) -> None:
        self.delivery = self.delivery.but(halt=why)
        if self.output is None:
            self.copying = None


class Standing(Value):
    """A row of `_cdc.tables`."""

    view: str
    state: str
    # For a table that is not live.
    micros: int | None = None


class Watermark(Value):
    """How far every view shows its raw rows. It is sent only when all those rows have landed."""

    # The time of the source's commit.
    micros: int = 0
    # By the id of each generation that is shown.
    serials: dict[str, int] = {}
    tables: dict[str, Standing] = {}
    # In its own topic. None until Kafka is known to have it.
    offset: int | None = None

    def is_live(self, topic: str) -> bool:
        return topic in self.tables and self.tables[topic].state == "live"

    def serial(self, generation: Generation) -> int:
        return max(generation.floor, self.serials.get(generation.id, 0))


class MergeRecord(Value):
    # Of the `snowflake compact` that asked for it.
    request: str = ""
    # By view: the raw rows that were deleted, or why none was.
    deleted: dict[str, int] = {}
    failures: dict[str, str] = {}


class Landings(BaseModel):
    format: Literal[2] = 2
    # The account, database and schema that the topics land in.
    destination: str = ""
    topics: dict[str, Landing] = {}
    # Each table in the raw schema is noted here before it is made, and dropped once nothing needs it.
    tables: list[str] = []
    tables_made: int = 0
    # An earlier release's, which are to be dropped.
    dynamic_tables: list[str] = []
    # By connector, and by view that is no table's: a digest of what was last applied.
    connectors: dict[str, str] = {}
    views: dict[str, str] = {}

    # The watermarks' own topic, and its earlier raw tables.
    watermarks: Landing | None = None
    former_watermarks: list[str] = []
    # The last watermark that has landed, those that are on their way, and the place of the newest in the commits.
    published: Watermark = Watermark()
    pending: list[Watermark] = []
    commits: CommitPosition = CommitPosition()

    dead_letters_read: int = 0
    audited_at: float = 0
    merged_at: float = 0
    last_merge: MergeRecord = MergeRecord()
    purged: list[str] = []

    _migrate = model_validator(mode="before")(format_1.migrated)

    @property
    def all_topics(self) -> dict[str, Landing]:
        return self.topics | ({self.watermarks.topic: self.watermarks} if self.watermarks else {})

    @property
    def needed_tables(self) -> set[str]:
        return {*self.former_watermarks, *(name for landing in self.all_topics.values() for name in landing.tables)}
