"""What the keeper knows, as commands read it."""

from typing import Literal

from cdcctl.domain.jobs import JobSlot
from cdcctl.domain.model import Value

# The subject of a problem that the application feels.
FAILING_WRITES = "writes"


class Problem(Value):
    subject: str
    message: str
    fix: str = ""


class TableReport(Value):
    schema_name: str
    name: str
    label: str
    state: Literal["copying", "live", "stopped", "dropped"]
    reason: str | None
    copies: int
    topic: str
    target_schema: str
    target_name: str
    columns: dict[str, str]
    widened: list[str] = []
    rows_copied: int | None = None
    rows_estimated: int | None = None
    # Changes that are in the topic, and not yet in the warehouse.
    lag: int | None = None
    # All that was committed before this round began, at this time, is in the warehouse.
    settled_round: int = 0
    settled_at: float | None = None


class JobReport(Value):
    name: str
    state: str
    reason: str | None
    slots: list[JobSlot] = []
    settled_round: int = 0
    settled_at: float | None = None


class Report(Value):
    keeper_pid: int = 0
    # For each waiting command: the first round that began after it did.
    waiters: dict[str, int] = {}
    # The newest round after which `tables` named every wanted table.
    described_round: int = 0
    # The newest round in which the connector was found reading the slot.
    streaming_round: int = 0
    # The newest round whose barrier has gone the whole way, and when that began.
    heartbeat_round: int = 0
    heartbeat_at: float | None = None
    retained_wal_bytes: int | None = None
    tables: list[TableReport] = []
    jobs: list[JobReport] = []
    problems: list[Problem] = []
