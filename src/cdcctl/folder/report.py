"""What the keeper knows, as commands read it."""

import shlex
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from cdcctl.folder.jobs import Dialect, JobSlot
from cdcctl.tables.patterns import exactly
from cdcctl.value import Value

# The subject of a problem that the application feels.
FAILING_WRITES = "writes"


class Problem(Value):
    subject: str
    message: str
    fix: str = ""


def warehouse_subject(kind: str) -> str:
    """Of a problem that only this warehouse has."""
    return f"warehouse {kind}"


def allowing_command(table_label: str, column: str) -> str:
    return f"cdcctl table allow {shlex.quote(f'{table_label}.{exactly(column)}')}"


class PurgeReport(Value):
    columns: list[str]
    # None while it is under way.
    finished_at: float | None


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
    # Its history table's schema and name.
    history: tuple[str, str] | None = None
    # By column, why it is left out until the user allows it.
    held_back: dict[str, str] = {}
    purge: PurgeReport | None = None
    rows_copied: int | None = None
    rows_estimated: int | None = None
    # Changes that are in the topic, and not yet in the warehouse.
    lag: int | None = None
    # All that was committed before this round began, at this time, is in the warehouse.
    settled_round: int = 0
    settled_at: float | None = None

    @property
    def urgency(self) -> tuple[int, bool, int]:
        """To sort by, so that those which need a look are in a short list."""
        return ("stopped", "copying", "live", "dropped").index(self.state), not self.widened, -(self.lag or 0)

    @property
    def held_back_warnings(self) -> list[Problem]:
        return [
            Problem(
                subject=self.label,
                message=f"{self.label}.{exactly(column)} is held back, since {why}.",
                fix=f"If it holds nothing secret, run `{allowing_command(self.label, column)}`.",
            )
            for column, why in self.held_back.items()
        ]


class JobReport(Value):
    name: str
    state: str
    reason: str | None
    dialect: Dialect | None = None
    slots: list[JobSlot] = []
    settled_round: int = 0
    settled_at: float | None = None


class WarehouseReport(Value):
    """The fields of the same names in Report, for one warehouse. Where it is the only one, the lists are left out."""

    title: str
    # How much later than in the fastest kind a change can usually be read.
    delay_seconds: float = 0
    heartbeat_round: int = 0
    heartbeat_at: float | None = None
    tables: list[TableReport] | None = None
    jobs: list[JobReport] | None = None


class Report(Value):
    """Heartbeats, tables and jobs are as they stand in the warehouse that is furthest behind."""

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
    # The tables, listed or not, whose old values are being purged: the parts of each one's name.
    purging: list[tuple[str, str]] = []
    jobs: list[JobReport] = []
    problems: list[Problem] = []
    # By kind.
    warehouses: dict[str, WarehouseReport] = {}

    @property
    def lag(self) -> int | None:
        lags = [table.lag for table in self.tables if table.lag is not None]
        return sum(lags) if lags else None

    def freshness(self, at: float) -> float | None:
        """All that was committed longer ago than this is in the live tables. Heartbeats keep it true in a lull."""
        settled = [table.settled_at for table in self.tables if table.settled_at]
        return max(0, at - min([self.heartbeat_at, *settled])) if self.heartbeat_at else None

    def stale_after(self, setting: float) -> float:
        """A warehouse that commits seldom by design is not stale for that."""
        return max([setting, *(2 * own.delay_seconds for own in self.warehouses.values())])

    def of(self, kind: str) -> "Report":
        """As if the pipeline had only this warehouse."""
        if (own := self.warehouses.get(kind)) is None:
            return self
        others = {warehouse_subject(other) for other in self.warehouses if other != kind}
        return self.but(
            heartbeat_round=own.heartbeat_round,
            heartbeat_at=own.heartbeat_at,
            tables=self.tables if own.tables is None else own.tables,
            jobs=self.jobs if own.jobs is None else own.jobs,
            problems=[problem for problem in self.problems if problem.subject not in others],
            warehouses={kind: own},
        )


@dataclass(frozen=True)
class Moment:
    """A round of the keeper, and when it began."""

    round: int = 0
    at: float | None = None


@dataclass(frozen=True)
class Settled:
    moment: Moment = field(default_factory=Moment)
    # All of it lies before this offset in the table's topic.
    offset: int = 0


# Something that the keeper does again and again, and how many seconds it rests in between.
Duty = tuple[Callable[[], list[Problem] | None], Callable[[], float]]
