"""One table in a warehouse, as the loader changes it."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from cdcctl.tables.names import JOBS_SCHEMA
from cdcctl.tables.schema import Column, TableRoute, TableSchema

COPY_PREFIX = "_cdc_copy_"
# Polars takes longer to start than Python to go through these.
_FEW_ROWS = 200


def result_route(job: str, topic: str = "") -> TableRoute:
    return TableRoute(id=0, schema_name=JOBS_SCHEMA, name=job, topic=topic, target_schema=JOBS_SCHEMA, target_name=job)


@dataclass(frozen=True)
class Target:
    """A source table's copy or a job's result, or the next generation of either."""

    route: TableRoute
    columns: Sequence[Column] = ()
    # The columns' numbers.
    key: Sequence[int] = ()
    # Of the source's table. One that was made anew numbers its columns anew.
    oid: int = 0
    staged: bool = False
    widened: Collection[int] = ()
    scales: Mapping[int, int] = field(default_factory=dict)

    @property
    def is_result(self) -> bool:
        return self.route.id == 0

    @property
    def is_bag(self) -> bool:
        """Without a key, a table is a bag of rows; or else, as a job's total is, a single row."""
        return not self.key and not self.is_result

    @property
    def staged_name(self) -> str:
        return f"{COPY_PREFIX}{self.route.id or self.route.name}"

    @property
    def key_places(self) -> list[int]:
        numbers = [column.number for column in self.columns]
        return [numbers.index(number) for number in self.key]

    def latest(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The last of each key."""
        names = [f"c{place}" for place in self.key_places]
        if len(names) == 1 and (keys := rows[names[0]]).dtype.is_integer():
            if keys.n_unique() == len(rows):
                return rows  # As in a copy, and much quicker to find out.
            if len(rows) < _FEW_ROWS:
                return rows[sorted({key: place for place, key in enumerate(keys.to_list())}.values())]
        return rows.unique(names, keep="last", maintain_order=True) if names else rows[-1:]


class Table(ABC):
    """Rows come as a frame of the topic's values: c0, c1 and so on, and `gone` for one that is taken out."""

    def __init__(self, target: Target) -> None:
        self.target = target
        # The numbers of the columns that are text, for a value that their type could not hold.
        self.widened = set(target.widened)
        self.scales = dict(target.scales)

    @abstractmethod
    def create(self) -> None:
        """Makes the staged table, empty, in place of any earlier one."""

    @abstractmethod
    def show(self) -> None:
        """The staged table's rows and columns become those that readers see."""

    @abstractmethod
    def alter(self, table_schema: TableSchema) -> None:
        """Columns are matched by their numbers in the source, so a rename keeps its values."""

    @abstractmethod
    def widen_for(self, rows: pl.DataFrame) -> bool:
        """Gives each column a type that holds these rows' values too. Returns whether any changed."""

    @abstractmethod
    def apply(self, rows: pl.DataFrame) -> None: ...

    @abstractmethod
    def truncate(self) -> None: ...

    @abstractmethod
    def fetch(self, keys: pl.DataFrame, places: Sequence[int]) -> Mapping[int, Sequence[Any]]:
        """Some columns of the rows with these keys, as the topic would carry them, by each key's number."""

    @abstractmethod
    def keep_only(self, names: Mapping[str, str]) -> None:
        """For a purge: drops the staged table, and the shown one's other columns; with none left, that table too.

        `names` gives the source's name by each column's own. The target may have nothing but its route.
        """

    def drop(self) -> None:
        """For a job that is gone. Unlike a purge, it can wait for what depends on the table."""
        self.keep_only({})

    def migrate(self) -> None:
        """Brings a table that an earlier release made to the present format."""
