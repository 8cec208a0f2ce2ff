"""The one interface to a warehouse."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cdcctl.errors import CdcctlError
from cdcctl.folder.jobs import Output
from cdcctl.folder.report import TableReport
from cdcctl.tables.schema import Shape
from cdcctl.value import Value
from cdcctl.warehouses.digests import Digest


class Delivery(Value):
    """How much of one topic is in the warehouse."""

    topic_id: str = ""
    # The next offset to read, and the one after the last record that was read.
    position: int = 0
    past_last_record: int = 0
    generation: int = 0
    serial: int = 0
    # Why this generation cannot be completed.
    fault: str | None = None
    # Why the table must stop, since a new copy would fare no better.
    halt: str | None = None
    # Columns that were turned into text for a value that their type could not hold.
    widened: list[str] = []


LATENCY_BOUNDS = (0.025, 0.05, 0.1, 0.15, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, 1800.0)


class Traffic(Value):
    """What has been applied from one topic since its reader started."""

    # By insert, update, delete, truncate and copy.
    operations: dict[str, int] = {}
    # From a change's commit in the source to its commit here: how many took at most each of LATENCY_BOUNDS,
    # then how many there were in all. Copied rows have no latency.
    latency_counts: list[int] = [0] * (len(LATENCY_BOUNDS) + 1)
    latency_seconds: float = 0


@dataclass(frozen=True)
class Result:
    """Rows hold JSON's types. What those cannot hold exactly, decimals included, is text."""

    columns: list[str]
    numeric: list[bool]
    rows: Iterator[list[Any]]


class Incomparable(CdcctlError):
    """The warehouse knows that its table lacks rows."""


class Warehouse(ABC):
    # Whether `digest` spells floats by their bits in hex, or else as source_digest does without that.
    spells_floats_in_hex = True

    def with_own_names(self, tables: list[TableReport]) -> list[TableReport]:
        """The tables, with the names that they and their columns have here."""
        return tables

    @abstractmethod
    def deliveries(self) -> dict[str, Delivery]:
        """By topic. It is asked many times a second, and must cost the user nothing."""

    @abstractmethod
    def purged(self) -> set[str]:
        """The ids of purges that it has carried out, among them each that the ledger still asks of it."""

    @abstractmethod
    def traffic(self) -> dict[str, Traffic]:
        """By topic."""

    @abstractmethod
    def query(self, sql: str) -> Result:
        """Runs one statement, which must only read."""

    @abstractmethod
    def export(self, path: Path) -> int:
        """Writes all tables, as of one moment, to a new DuckDB file. Returns how many."""

    @abstractmethod
    def digest(self, table: Shape | Output) -> Digest:
        """How to hash a table here, with the spellings of cdcctl.clients.source_digest."""
