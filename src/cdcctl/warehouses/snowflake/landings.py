"""The keeper's record of where each topic lands in Snowflake, and of what its view must know."""

from pydantic import BaseModel

from cdcctl.folder.jobs import Output
from cdcctl.tables.schema import TableSchema
from cdcctl.topics.delivery import Delivery
from cdcctl.topics.markers import Marker
from cdcctl.topics.traffic import Traffic


class Generation(BaseModel):
    """One copy of a table and the changes since, in a raw table."""

    raw: str
    # The first marker, and each later one that changed the columns' fields.
    markers: list[Marker]
    # The offset before its first marker, and that of the last that was read. A view stands still at any later one.
    start: int
    last_marker: int
    # Where records went missing.
    broken_at: int | None = None
    # Ranges of offsets that hold repeated or unreadable records.
    ignored: list[tuple[int, int]] = []
    # By number: the columns that are text, since their type could not hold one of their values.
    widened: list[int] = []

    @property
    def table_schema(self) -> TableSchema:
        return self.markers[-1].table_schema


class Landing(BaseModel):
    topic: str
    view: str
    raw: str
    # It starts with the offset at which the sink is to begin.
    delivery: Delivery
    traffic: Traffic = Traffic()
    # Until the sink's offsets are reset for this raw table, they may be those of an earlier one.
    attached: bool = False
    shown: Generation | None = None
    copying: Generation | None = None
    # A job's result, in place of the generations, and the offsets that hold no row of it.
    output: Output | None = None
    ignored: list[tuple[int, int]] = []
    # By position: the result's columns that are text, since their type could not hold one of their values.
    widened: list[int] = []
    # Offsets ahead that the sink sent to the dead-letter topic.
    set_aside: list[int] = []
    # A digest of the view's statements, as last run.
    applied: str = ""
    # Earlier raw tables, which go once the view has left them.
    former_raws: list[str] = []
    # Rejected rows that have stopped the table already, and the position at the last look for more.
    rejected: int = 0
    audited: int = 0
    # After a purge, and until a new copy is whole, the view shows a table of these columns' last values.
    kept: list[str] | None = None

    @property
    def lost(self) -> bool:
        """Whether its raw table was found missing. The topic lands anew once it is followed."""
        return not self.delivery.topic_id

    @property
    def ready(self) -> bool:
        """Whether `delivery` tells the truth about its view."""
        return self.attached and (bool(self.applied) or not self.shows_raw)

    @property
    def shows_raw(self) -> bool:
        return not self.output.staged if self.output else self.shown is not None and self.shown.raw == self.raw


class Landings(BaseModel):
    # The account, database and schema that the topics land in.
    destination: str = ""
    topics: dict[str, Landing] = {}
    raws_made: int = 0
    # By connector: a digest of the config that was last applied.
    connectors: dict[str, str] = {}
    dead_letters_read: int = 0
    audited_at: float = 0
    purged: list[str] = []
