"""What the keeper tells the connector through the source's log, and what comes back."""

from enum import StrEnum
from typing import Literal

from pydantic import Field

from cdcctl.tables.bounds import Bounds
from cdcctl.tables.schema import TableSchema, keyed_hash
from cdcctl.value import Value

MESSAGE_PREFIX = "cdcctl"


class Command(Value):
    type: Literal["barrier", "copy", "resume", "alter", "repair", "mend", "stop"]
    epoch: str = ""
    # The transaction that it is written in. Written again in another, by anyone, it does not count.
    xid: int = 0
    table: int = 0
    table_schema: TableSchema | None = Field(None, alias="shape")
    # With an alter: the partitions to read; the columns that the stream may confuse with dropped ones, and those
    # whose streamed text may be outdated; and the transaction in which the stream must have shown a truncate.
    fill: list[int] = []
    ambiguous: list[int] = []
    reread: list[int] = []
    truncated_in: int | None = None
    # With an alter too: the partitions whose rows readers may now have wrong.
    damaged: list[Bounds] = []
    # With a resume, which goes on after a gap: the epoch in which the table was last written, if not this one.
    former_epoch: str | None = None
    # With a repair or a mend: the rows to send again. A mend has its damage's token, and the last ends that.
    keys: list[list[str]] = []
    last: bool = False
    # With a barrier: a snapshot from before the round's look, and the tables that the round has not described.
    token: str = ""
    snapshot: str = ""
    pending: list[int] = []

    def signed(self, epoch: str, xid: int, secret: str) -> str:
        # The stream has only the low 32 bits.
        body = self.but(epoch=epoch, xid=xid % 2**32).model_dump_json()
        return keyed_hash(secret, body) + body


class Phase(StrEnum):
    """Progress.java says what each means."""

    LIVE = "LIVE"
    COPYING = "COPYING"
    HELD = "HELD"
    BLOCKED = "BLOCKED"
    MENDING = "MENDING"
    OUTDATED = "OUTDATED"
    INTERRUPTED = "INTERRUPTED"
    LOST = "LOST"
    FAILED = "FAILED"

    @property
    def ended(self) -> bool:
        return self in (Phase.OUTDATED, Phase.INTERRUPTED, Phase.LOST, Phase.FAILED)


class Damage(Value):
    """Damage.java says what it means."""

    token: str
    bounds: list[Bounds] | None
    serial: int | None


class Progress(Value):
    """A table in the connector, at a barrier. Its topic then ends with this generation and serial."""

    version: int
    generation: int
    serial: int
    phase: Phase
    reason: str | None = None
    rows_copied: int = 0
    # At which it was last live; 0 if it cannot be mended from there.
    live_serial: int = 0
    damage: Damage | None = None


class Reply(Value):
    token: str
    tables: dict[int, Progress]
