"""The one interface to a warehouse."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from cdcctl.errors import CdcctlError, UsageError
from cdcctl.folder.config import Secrets
from cdcctl.folder.home import Home
from cdcctl.folder.jobs import Output
from cdcctl.folder.report import Duty, Problem, TableReport, warehouse_subject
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

MISSING_TABLE_FIX = "`cdcctl table list` names the tables; one appears when its first copy is whole."
# What a login for the user's tools may do: read; also make things of its own; or anything.
Rights = Literal["reader", "builder", "admin"]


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


@dataclass(frozen=True)
class Address:
    """How the user's own tools reach the tables."""

    url: str
    properties: dict[str, str] | None = None
    # What had to be run there to allow that; or, in a dry run, would be.
    statements: Sequence[str] = ()


def no_reading_query() -> CdcctlError:
    return CdcctlError("A query must be one statement that only reads.", "Change the data in the source instead.")


class Incomparable(CdcctlError):
    """The warehouse knows that its table lacks rows."""


class Warehouse(ABC):
    """In the order of a pipeline's life: prepare, apply, position, check, query, digest, destroy."""

    # As `up --warehouse` takes it; what people call it; and what writes to it.
    kind: ClassVar[str]
    title: ClassVar[str]
    writer_title: ClassVar[str]
    # Of its sink connectors, with what people call each.
    sink_classes: ClassVar[Mapping[str, str]] = {}
    # Whether `digest` spells floats by their bits in hex, or else as postgres_cells does without that.
    spells_floats_in_hex: ClassVar[bool] = True

    def __init__(self, home: Home, runtime: Runtime) -> None:
        """It must be cheap, and need no settings of its own: each kind is built, to be left or purged."""
        self._home = home
        self._runtime = runtime

    @classmethod
    @abstractmethod
    def additions(cls, secrets: Secrets) -> Additions: ...

    @property
    def services(self) -> tuple[str, ...]:
        """Those that run for it alone."""
        return self.additions(self._home.secrets.read()).services

    @property
    def delay_seconds(self) -> float:
        """How much later than in DuckDB a change can usually be read."""
        return 0

    @property
    def file_writer(self) -> str | None:
        """The service that writes its files, if that is one of the pipeline's."""
        return None

    @property
    def place(self) -> str:
        """It changes when the settings point at other tables, which must be filled anew."""
        return self.kind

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

    def leave(self) -> None:
        """The pipeline writes to other warehouses from now on. What is here stays."""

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

    def check(self, deliveries: Mapping[str, Delivery]) -> list[Problem]:
        """What keeps records from arriving, beyond a service that is down and a table that is stopped."""
        subject, problems = warehouse_subject(self.kind), []
        for topic, delivery in deliveries.items():
            if delivery.error:
                message = f"{topic} cannot be read: {delivery.error}."
                problems.append(Problem(subject=subject, message=message, fix="See `cdcctl doctor`."))
            elif delivery.blocked and all(
                each.route.topic != topic for each in self._home.pipeline_state.read().tables
            ):
                cause, _, fix = delivery.blocked.partition(" Fix: ")
                problems.append(Problem(subject=subject, message=f"In {self.title}: {cause}", fix=fix))
        return problems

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

    def address(self, rights: Rights, *, dry_run: bool) -> Address:
        raise UsageError(
            f"{self.title} has no address that cdcctl hands out.",
            "Add a warehouse that has, as with `cdcctl up --warehouse duckdb --warehouse postgres`.",
        )

    @abstractmethod
    def export(self, path: Path) -> int:
        """Writes all tables, as of one moment, to a new DuckDB file. Returns how many."""

    @abstractmethod
    def digest(self, table: TableSchema | Output) -> Digest:
        """How to hash a table here, with the spellings of postgres_cells."""

    def destroy(self, *, dry_run: bool) -> list[str]:
        """Removes what it keeps outside the pipeline's folder, if that is cdcctl's to remove. Says what goes."""
        return []
