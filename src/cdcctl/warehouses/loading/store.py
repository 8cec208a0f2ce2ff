"""What the loader asks of a warehouse. All but the routes is called from one thread."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from cdcctl.tables.schema import TableRoute
from cdcctl.topics.commits import CommitPosition
from cdcctl.topics.delivery import Delivery
from cdcctl.warehouses.loading.history import History
from cdcctl.warehouses.loading.layouts import HistoryLayout, Layout
from cdcctl.warehouses.loading.standings import Standing
from cdcctl.warehouses.loading.table import Table, Target

if TYPE_CHECKING:
    from starlette.routing import Route


@dataclass(frozen=True)
class Stored:
    """The loader's own state, by topic."""

    deliveries: Mapping[str, Delivery]
    layouts: Mapping[str, Layout]
    standings: Mapping[str, Standing]
    position: CommitPosition


@dataclass(frozen=True)
class Update:
    """What has changed of that. A topic that is new has both a delivery and a layout."""

    deliveries: Mapping[str, Delivery]
    layouts: Mapping[str, Layout]
    forgotten: Sequence[str]
    # None is for one that is gone.
    standings: Mapping[str, Standing | None]
    position: CommitPosition


class Store(ABC):
    @abstractmethod
    def load(self) -> Stored: ...

    @abstractmethod
    def explaining(self) -> AbstractContextManager[None]:
        """Surrounds all writing, and turns the warehouse's own errors into those of `faults`."""

    def name(self, route: TableRoute) -> tuple[str, str]:
        """The table's schema and name here."""
        return route.target_schema, route.target_name

    @abstractmethod
    def table(self, target: Target) -> Table: ...

    @abstractmethod
    def history(self, layout: HistoryLayout) -> History[Any]: ...

    def begin(self) -> None:
        """Nothing that is written from here on may be seen before `commit`."""

    def is_due(self, position: CommitPosition) -> bool:
        """Whether to commit, with the tables at this commit of the source. If not, it is asked again later."""
        return True

    def write_out(self, topic: str) -> None:
        """Comes before a commit, for what the store has put off, and what may fail for this table alone."""

    @abstractmethod
    def commit(self, update: Update) -> None:
        """Shows the rows, and stores the update with them."""

    @abstractmethod
    def roll_back(self) -> None:
        """It must not fail, even if nothing has begun."""

    @abstractmethod
    def purged(self) -> set[str]:
        """The ids that `erase` was last given."""

    @abstractmethod
    def erase(self, routes: Sequence[TableRoute], ids: Sequence[str]) -> None:
        """Removes the bytes of what has been dropped from these tables. The loader starts anew after it."""

    def maintain(self) -> None:
        """Is called between batches."""

    def routes(self) -> list["Route"]:
        """What the loader serves besides, for this warehouse's own client."""
        return []

    @abstractmethod
    def close(self) -> None: ...
