"""All that a live view shows: the dashboard's page, and `status --watch`."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

from cdcctl.clients.prometheus import Alert, Prometheus
from cdcctl.errors import CdcctlError
from cdcctl.lifecycle.pipeline import Pipeline
from cdcctl.monitoring import trends
from cdcctl.monitoring.readings import Measuring, Readings
from cdcctl.monitoring.status import Status, Watching


@dataclass(frozen=True)
class View:
    status: Status
    readings: Readings
    # Oldest first; the last is of `readings`.
    points: list[trends.Point]
    # None where Prometheus cannot be asked.
    alerts: list[Alert] | None
    warehouse: str


class Viewing:
    """It measures for itself, so that it still tells the truth when the keeper or Prometheus is what broke."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._trend = trends.Trend(pipeline.home)
        self._attach(pipeline)

    def _attach(self, pipeline: Pipeline) -> None:
        self._pipeline, self._config = pipeline, pipeline.config
        self._watching, self._measuring = Watching(pipeline), Measuring(pipeline)
        self._prometheus = Prometheus(pipeline.url("prometheus"))

    def view(self) -> View:
        # An `up` since may have chosen other ports, or another warehouse.
        if self._pipeline.config != self._config:
            self._attach(Pipeline.at(self._pipeline.home.path))
        self._trend.catch_up()
        with ThreadPoolExecutor(2) as pool:
            status, alerts = pool.submit(self._watching.status), pool.submit(self._alerts)
            readings = self._measuring.read()
        self._trend.add(readings)
        points = trends.points(self._trend.samples)
        return View(status.result(), readings, points, alerts.result(), self._pipeline.settings.warehouse)

    def _alerts(self) -> list[Alert] | None:
        if "prometheus" in self._pipeline.services and self._pipeline.is_running():
            with suppress(CdcctlError):
                return self._prometheus.firing()
        return None
