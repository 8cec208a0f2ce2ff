"""A warehouse that cdcctl's loader writes to, and what the loader asks of it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from cdcctl.clients.http import HttpService
from cdcctl.errors import CdcctlError, Unreachable
from cdcctl.folder.home import Home
from cdcctl.folder.jobs import Output
from cdcctl.runtimes.services import Additions
from cdcctl.tables.schema import TableRoute
from cdcctl.tables.state import TableState
from cdcctl.tables.state_machine import TableStatus
from cdcctl.topics.commits import CommitPosition, Limit, State
from cdcctl.topics.delivery import Delivery
from cdcctl.topics.traffic import Traffic
from cdcctl.warehouses.base import Warehouse

if TYPE_CHECKING:
    import polars as pl
    from confluent_kafka import Message
    from starlette.routing import Route

SetAside = Callable[[Sequence[tuple["Message", str]]], None]
Observe = Callable[[str, "pl.DataFrame"], None]


@dataclass(frozen=True)
class TableSource:
    route: TableRoute
    # A topic that was made anew is read from its start.
    topic_id: str
    # The keeper's word on it.
    status: TableStatus = "followed"
    history: bool = False
    # Columns that it once had, and that a setting now hides, by their names in the warehouse.
    hidden: frozenset[str] = frozenset()


def table_sources(home: Home) -> dict[str, TableSource]:
    """By topic."""
    selection, sources = home.selection, {}
    for state in (state for state in home.pipeline_state.read().tables if state.topic_id):
        name = state.route.schema_name, state.route.name
        hidden = (
            known.target for column, known in state.column_names.items() if selection.treatment(*name, column) != "keep"
        )
        sources[state.route.topic] = TableSource(
            state.route, state.topic_id or "", state.status, selection.keeps_history(*name), frozenset(hidden)
        )
    return sources


@dataclass(frozen=True)
class Sources:
    """What the loader reads."""

    tables: Mapping[str, TableSource]
    outputs: Sequence[Output] = ()
    # The results of any other job are dropped.
    jobs: Collection[str] = ()
    commits_topic_id: str = ""


class RolledBack(Exception):
    """All since the last commit is undone, and must be read again."""


class Writer(ABC):
    """All but `deliveries` and the routes is called from one thread. Whatever writes may raise RolledBack."""

    @property
    @abstractmethod
    def deliveries(self) -> dict[str, Delivery]:
        """By topic, as of the last commit."""

    @property
    @abstractmethod
    def commit_position(self) -> CommitPosition: ...

    @property
    @abstractmethod
    def is_amid(self) -> bool:
        """Whether something is applied and not committed. Only `apply`, `commit` and `rewind` are called then."""

    @abstractmethod
    def follow(self, sources: Sources) -> None: ...

    @abstractmethod
    def apply(self, topic: str, messages: Sequence["Message"], limit: Limit, times: Mapping[int, int]) -> int:
        """Returns how many it took. A table that fails gets a fault, and holds up no other. `times` are by LSN."""

    @abstractmethod
    def reached(self, topic: str) -> Delivery:
        """With what is not committed yet."""

    @abstractmethod
    def commit(self, position: CommitPosition, states: Mapping[str, State]) -> None:
        """Shows the rows, and stores the positions with them. `states` are of the tables that may have moved."""

    @abstractmethod
    def passed(self, ends: Mapping[str, int]) -> None:
        """These topics have no record from the last one that was applied until these offsets."""

    @abstractmethod
    def restart_commits(self) -> None:
        """The topic of the commit records has lost the place to start from. It is read from its start."""

    @abstractmethod
    def rewind(self, topic: str, why: str) -> None:
        """The topic has lost its place. It is read from its start, and the table waits for its next copy."""

    @abstractmethod
    def purged(self) -> set[str]: ...

    @abstractmethod
    def purge(self, table_states: Sequence[TableState]) -> None:
        """The loader starts anew after it. It raises CdcctlError if nothing was replaced, and is then tried again."""

    @abstractmethod
    def migrate(self) -> None:
        """Brings what an earlier release stored to the present format. It is called once, after `follow`."""

    @abstractmethod
    def maintain(self) -> None:
        """Is called between batches."""

    @abstractmethod
    def routes(self) -> list["Route"]:
        """What the loader serves besides, for this warehouse's own client."""

    @abstractmethod
    def close(self) -> None: ...


class LoadedWarehouse(Warehouse):
    writer_title = "Loader"
    additions = Additions(services=("loader",))

    @abstractmethod
    def open_writer(self, set_aside: SetAside, observe: Observe) -> Writer:
        """For the loader. `set_aside` must be called before the commit, and `observe` with a tally of it."""

    @cached_property
    def _loader(self) -> HttpService:
        return self._runtime.client(HttpService, "loader")

    def leave(self) -> None:
        if self._home.runs("loader") and "loader" not in self._runtime.additions.services:
            self._runtime.stop(["loader"])

    def positions(self) -> dict[str, Delivery]:
        return {topic: Delivery(**fields) for topic, fields in self._loader.get("/deliveries", timeout=3).items()}

    def purged(self) -> set[str]:
        try:
            answer = self._loader.get("/purged", timeout=3)
        except Unreachable:
            return set()  # It starts again after each purge.
        if answer["failure"]:
            raise CdcctlError(
                f"The warehouse could not be purged: {answer['failure']}",
                "It is tried again. It needs as much free disk as the warehouse takes.",
            )
        return set(answer["ids"])

    def traffic(self) -> dict[str, Traffic]:
        return {topic: Traffic(**fields) for topic, fields in self._loader.get("/traffic", timeout=3).items()}
