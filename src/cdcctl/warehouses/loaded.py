"""A warehouse that cdcctl's loader writes to, and what the loader asks of it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from cdcctl.clients.http import HttpService
from cdcctl.errors import CdcctlError, Unreachable
from cdcctl.folder.jobs import Output
from cdcctl.runtimes.services import Additions
from cdcctl.tables.state import TableState
from cdcctl.topics.delivery import Delivery
from cdcctl.topics.traffic import Traffic
from cdcctl.warehouses.base import Warehouse

if TYPE_CHECKING:
    import polars as pl
    from confluent_kafka import Message
    from starlette.routing import Route

SetAside = Callable[[Sequence[tuple["Message", str]]], None]
Observe = Callable[[str, "pl.DataFrame"], None]


class Writer(ABC):
    """All but `deliveries` and the routes is called from one thread."""

    @property
    @abstractmethod
    def deliveries(self) -> dict[str, Delivery]:
        """By topic, as of the last commit."""

    @abstractmethod
    def follow(self, tables: Mapping[str, str], outputs: Sequence[Output], jobs: Collection[str]) -> None:
        """`tables` gives each topic's id: one made anew is read from its start. Other jobs' results are dropped."""

    @abstractmethod
    def apply(self, messages: Sequence["Message"], ends: Mapping[str, int]) -> None:
        """Commits the rows with the positions. A table that fails gets a fault, and holds up no other."""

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
        """For the loader. `set_aside` must be called before the commit, and `observe` with what was committed."""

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
