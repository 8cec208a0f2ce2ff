"""A warehouse that a loader of cdcctl's writes to."""

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from pydantic import RootModel

from cdcctl.clients.http import HttpService
from cdcctl.errors import CdcctlError, Unreachable
from cdcctl.folder.config import Secrets
from cdcctl.kinds import LOADERS
from cdcctl.runtimes.services import Additions
from cdcctl.tables.state import TableState
from cdcctl.topics.delivery import Delivery
from cdcctl.topics.traffic import Traffic
from cdcctl.value import Value
from cdcctl.warehouses.base import Warehouse

if TYPE_CHECKING:
    from cdcctl.warehouses.loading.store import Store


class _Deliveries(Value):
    # A message, and its fix.
    outage: tuple[str, str] | None
    topics: dict[str, Delivery] = {}


class _TrafficByTopic(RootModel[dict[str, Traffic]], defer_build=True):
    pass


class LoadedWarehouse(Warehouse):
    writer_title = "Loader"

    @classmethod
    def additions(cls, secrets: Secrets) -> Additions:
        return Additions(services=(LOADERS[cls.kind],))

    @property
    def loader_service(self) -> str:
        return LOADERS[self.kind]

    @abstractmethod
    def open_store(self) -> "Store":
        """It raises Outage if it cannot now, and must keep a second writer out."""

    @cached_property
    def _loader(self) -> HttpService:
        return self._runtime.client(HttpService, self.loader_service)

    def _purge_without_loader(self, table_states: Sequence[TableState]) -> None:
        from cdcctl.warehouses.loading import purging
        from cdcctl.warehouses.loading.batch_writer import BatchWriter

        store = self.open_store()
        try:
            purging.purge(BatchWriter(store), table_states)
        finally:
            store.close()

    def is_applying(self) -> bool:
        with suppress(Unreachable):
            return bool(self.positions())
        return False

    def positions(self) -> dict[str, Delivery]:
        answer = _Deliveries.model_validate_json(self._loader.request("GET", "/deliveries", timeout=3).content)
        if answer.outage:
            raise Unreachable(*answer.outage)
        return answer.topics

    def purged(self) -> set[str]:
        try:
            answer = self._loader.get("/purged", timeout=3)
        except Unreachable:
            return set()  # It starts again after each purge.
        if answer["failure"]:
            raise CdcctlError(
                f"{self.title} could not be purged: {answer['failure']}",
                "It is tried again. It needs room for a second copy of what it writes anew.",
            )
        return set(answer["ids"])

    def traffic(self) -> dict[str, Traffic]:
        return _TrafficByTopic.model_validate_json(self._loader.request("GET", "/traffic", timeout=3).content).root
