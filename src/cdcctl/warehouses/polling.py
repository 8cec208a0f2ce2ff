"""Asks a warehouse how far it is, without waiting for one that is slow or frozen."""

import time
from concurrent.futures import Future, ThreadPoolExecutor, wait

from cdcctl.topics.delivery import Delivery
from cdcctl.warehouses.base import Warehouse

_PATIENCE_SECONDS = 0.05
_RETRY_SECONDS = 0.5


class PositionPoll:
    def __init__(self, warehouse: Warehouse) -> None:
        self._warehouse = warehouse
        self._pool = ThreadPoolExecutor(1)
        self._asked: Future[dict[str, Delivery]] | None = None
        self._not_before = 0.0

    def answer(self) -> dict[str, Delivery] | None:
        """None while there is no new one. It raises what the warehouse did."""
        if self._asked is None and time.monotonic() > self._not_before:
            self._asked = self._pool.submit(self._warehouse.positions)
            wait([self._asked], _PATIENCE_SECONDS)
        if self._asked is None or not self._asked.done():
            return None
        answered, self._asked = self._asked, None
        if answered.exception():
            self._not_before = time.monotonic() + _RETRY_SECONDS
        return answered.result()
