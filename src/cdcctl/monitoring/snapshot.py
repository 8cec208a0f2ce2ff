"""All that a live view shows: the dashboard's page, and `status --watch`."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

from cdcctl.clients.prometheus import Alert, Prometheus
from cdcctl.errors import CdcctlError
from cdcctl.monitoring.readings import MetricsReader, Readings
from cdcctl.monitoring.status import Status, StatusReader
from cdcctl.monitoring.trends import Point, Trend
from cdcctl.runtimes.base import Runtime
from cdcctl.warehouses.base import Warehouse


@dataclass(frozen=True)
class Snapshot:
    status: Status
    readings: Readings
    # By kind of warehouse, oldest first; the last is of `readings`.
    trends: dict[str, list[Point]]
    # None where Prometheus cannot be asked.
    alerts: list[Alert] | None
    warehouses: list[Warehouse]


class SnapshotReader:
    """It measures for itself, so that it still tells the truth when the keeper or Prometheus is what broke."""

    def __init__(self, build: Callable[[], tuple[Runtime, list[Warehouse]]]) -> None:
        """`build` gives the pipeline's parts, as its folder now describes them."""
        self._build = build
        self._attach()
        self._trend = Trend(self._home)

    def _attach(self) -> None:
        self._runtime, self._warehouses = runtime, warehouses = self._build()
        self._home, self._config = runtime.home, runtime.home.config.read()
        self._status_reader, self._metrics_reader = (
            StatusReader(runtime.home, runtime),
            MetricsReader(runtime.home, runtime, warehouses),
        )
        self._prometheus = Prometheus(runtime.url("prometheus") or "")

    def snapshot(self) -> Snapshot:
        # An `up` since may have chosen other ports, or another warehouse.
        if self._home.config.read() != self._config:
            self._attach()
        self._trend.catch_up()
        with ThreadPoolExecutor(2) as pool:
            probed, alerts = pool.submit(self._status_reader.probe), pool.submit(self._alerts)
            readings = self._metrics_reader.read()
        self._trend.add(readings)
        trends = {kind: self._trend.points(kind) for kind in readings.warehouses}
        status = self._status_reader.of(probed.result(), readings.report, readings.at)
        return Snapshot(status, readings, trends, alerts.result(), self._warehouses)

    def _alerts(self) -> list[Alert] | None:
        if "prometheus" in self._runtime.services and self._home.is_running():
            with suppress(CdcctlError):
                return self._prometheus.firing()
        return None
