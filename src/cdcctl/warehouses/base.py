"""The one interface to a warehouse."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from cdcctl.errors import CdcctlError
from cdcctl.folder.config import Secrets
from cdcctl.folder.home import Home
from cdcctl.folder.jobs import Output
from cdcctl.folder.report import Duty, Problem, TableReport
from cdcctl.progress import Progress
from cdcctl.runtimes.base import Runtime
from cdcctl.runtimes.services import Additions
from cdcctl.settings import Settings
from cdcctl.tables.schema import TableSchema
from cdcctl.tables.state import TableState
from cdcctl.topics.delivery import Delivery
from cdcctl.topics.traffic import Traffic
from cdcctl.warehouses.digests import Digest

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class Result:
    """Rows hold JSON's types. What those cannot hold exactly, decimals included, is text."""

    columns: list[str]
    numeric: list[bool]
    rows: Iterator[list[Any]]


@dataclass(frozen=True)
class Estimate:
    """What keeping the copy will cost each month."""

    least_credits: float
    most_credits: float
    description: str


class Incomparable(CdcctlError):
    """The warehouse knows that its table lacks rows."""


class Warehouse(ABC):
    """In the order of a pipeline's life: prepare, apply, position, check, query, digest, destroy."""

    # What people call it, and what writes to it.
    title: ClassVar[str]
    writer_title: ClassVar[str]
    additions: ClassVar[Additions]
    # Of its sink connectors, with what people call each.
    sink_classes: ClassVar[Mapping[str, str]] = {}
    # Whether `digest` spells floats by their bits in hex, or else as source_digest does without that.
    spells_floats_in_hex: ClassVar[bool] = True
    # How much later than in the loader's warehouses a change can usually be read.
    delay_seconds: ClassVar[float] = 0

    def __init__(self, home: Home, runtime: Runtime) -> None:
        """It must be cheap, and need no settings of its own: each kind is built, to be left or purged."""
        self._home = home
        self._runtime = runtime

    @classmethod
    def keep_secrets(cls, secrets: Secrets, given: Settings) -> None:
        """For a plan: puts into `secrets` the given settings that daemons need, and that are not remembered."""

    @classmethod
    def estimate(cls, settings: Settings) -> Estimate | None:
        """For a plan. None if it sends no bill."""
        return None

    def prepare(self, progress: Progress) -> None:
        """Raises unless it can be written to. It comes before `up` changes anything, so a failure changes nothing."""

    def sinks(self) -> dict[str, str]:
        """The names of its connectors in Connect, by the names that users give them."""
        return {}

    def sink_configs(self) -> dict[str, dict[str, str]]:
        """Of those that should be registered now."""
        return {}

    def secret_files(self) -> dict[str, bytes]:
        """That its connectors read."""
        return {}

    def apply(self, is_awaited: Callable[[], bool]) -> dict[str, Duty]:
        """The keeper's share in bringing the topics here. Each record must count once, whatever is killed when."""
        return {}

    def is_applying(self) -> bool:
        """Whether what writes to it has got past its own checks."""
        return True

    @abstractmethod
    def leave(self) -> None:
        """The pipeline writes to another warehouse from now on. What is here stays."""

    def purge_at_rest(self, table_states: Sequence[TableState]) -> None:
        """Carries out their purges in what the pipeline left here, as far as that needs no login."""

    @abstractmethod
    def positions(self) -> dict[str, Delivery]:
        """By topic. It is asked many times a second, and must cost the user nothing."""

    @abstractmethod
    def purged(self) -> set[str]:
        """The ids of purges that it has carried out, among them each that the pipeline's state still asks of it."""

    @abstractmethod
    def traffic(self) -> dict[str, Traffic]:
        """By topic."""

    def check(self) -> list[Problem]:
        """What keeps records from arriving, beyond a service that is down. It must cost the user nothing."""
        return [
            Problem(subject=topic, message=f"{topic} cannot be read: {delivery.error}.", fix="See `cdcctl doctor`.")
            for topic, delivery in self.positions().items()
            if delivery.error
        ]

    def with_own_names(self, tables: list[TableReport]) -> list[TableReport]:
        """The tables, with the names that they and their columns have here."""
        return tables

    @abstractmethod
    def query(self, sql: str, moment: str | None = None) -> Result:
        """Runs one statement, which must only read. With a moment, the tables are as their history has them then."""

    @abstractmethod
    def query_arrow(self, sql: str, moment: str | None) -> Iterator["pa.Table"]:
        """The same, in one or more parts of one schema. What Parquet cannot hold exactly is text."""

    def query_digest(self, sql: str) -> Result:
        """Like `query`, for a statement on what `digest` names."""
        return self.query(sql)

    @property
    def tables_relation(self) -> str:
        """SQL for the table that gives each table's state."""
        return "_cdc.tables"

    @abstractmethod
    def export(self, path: Path) -> int:
        """Writes all tables, as of one moment, to a new DuckDB file. Returns how many."""

    @abstractmethod
    def digest(self, table: TableSchema | Output) -> Digest:
        """How to hash a table here, with the spellings of cdcctl.verify.source_digest."""

    def destroy(self, *, dry_run: bool) -> list[str]:
        """Removes what it keeps outside the pipeline's folder, if that is cdcctl's to remove. Says what goes."""
        return []
