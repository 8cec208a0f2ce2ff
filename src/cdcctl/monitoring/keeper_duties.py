"""The keeper's duties of measuring and alerting. Their names are among `monitors.SUBJECTS`."""

import ipaddress
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from cdcctl.clients.prometheus import Prometheus
from cdcctl.errors import CdcctlError
from cdcctl.folder.home import Home
from cdcctl.folder.report import Duty, Problem
from cdcctl.monitoring import alert_sender, exposition, metrics
from cdcctl.monitoring.readings import MetricsReader, Readings
from cdcctl.monitoring.status import StatusReader
from cdcctl.monitoring.trends import Trend
from cdcctl.runtimes.base import Runtime
from cdcctl.runtimes.health import ServiceStatus
from cdcctl.runtimes.monitors import SCRAPE_SECONDS
from cdcctl.verify.schedule import VerifySchedule
from cdcctl.warehouses.base import Warehouse

_ALERT_SECONDS = 5
_HEARTBEAT_SECONDS = 60


class _Exporter:
    """Measures when it is scraped, so that no figure is older than its scrape."""

    def __init__(
        self, home: Home, runtime: Runtime, warehouses: Sequence[Warehouse], services: Callable[[], list[ServiceStatus]]
    ) -> None:
        self._home = home
        self._runtime = runtime
        self._services = services
        self._metrics_reader = MetricsReader(home, runtime, warehouses)
        self._trend = Trend(home)
        self._trend.catch_up()
        self._lock = threading.Lock()
        self._measured_at = time.monotonic()
        self._exposition = exposition.Exposition()
        address = home.settings.metrics_address
        everywhere = ipaddress.ip_address(address).is_unspecified
        self._unbound = [address] if everywhere else list(dict.fromkeys(["127.0.0.1", address]))

    def _scrape(self) -> bytes:
        return self._exposition.text(metrics.families(self._measure(), self._services(), self._home.settings))

    def _measure(self) -> Readings:
        with self._lock:
            self._measured_at = time.monotonic()
            readings = self._metrics_reader.read()
            self._trend.add(readings)
            with suppress(OSError):  # The metrics tell of a full disk.
                self._trend.save()
            return readings

    def run(self) -> None:
        # Charts have a past even if nothing scrapes.
        if time.monotonic() - self._measured_at > 1.5 * SCRAPE_SECONDS:
            self._measure()
        while self._unbound:
            address, port = self._unbound[0], self._home.config.read().ports["metrics"]
            try:
                exposition.serve(address, port, self._scrape)
            except OSError as error:
                raise CdcctlError(
                    f"The metrics cannot be served on port {port} of {address}: {error.strerror}.",
                    "Check CDCCTL_METRICS_ADDRESS and CDCCTL_METRICS_PORT, then run `cdcctl down` and `cdcctl up`.",
                ) from error
            self._unbound.pop(0)


def duties(
    home: Home, runtime: Runtime, warehouses: Sequence[Warehouse], services: Callable[[], list[ServiceStatus]]
) -> dict[str, Duty]:
    settings, alerts = home.settings, None
    found: dict[str, Duty] = {"metrics": (_Exporter(home, runtime, warehouses, services).run, lambda: SCRAPE_SECONDS)}
    if settings.verify_hours:
        found["verify"] = VerifySchedule(home, warehouses).run, lambda: SCRAPE_SECONDS
    if settings.alert_webhook_url:
        status_reader = StatusReader(home, runtime)

        def problems() -> list[Problem]:
            status = status_reader.status(services())
            # Not those of delivery itself, which would call for a delivery each.
            warnings = [warning for warning in status.warnings if warning.subject in ("prometheus", "verify")]
            return [*status.problems, *warnings]

        rules = Prometheus(runtime.url("prometheus") or "").firing if "prometheus" in runtime.services else None
        alerts = alert_sender.AlertSender(home, settings.alert_webhook_url, rules, problems)
        found["alerts"] = alerts.run, lambda: _ALERT_SECONDS
    if heartbeat := settings.heartbeat_url:

        def beat() -> None:
            # Its silence is the one way left to tell that alerts do not get through.
            if alerts is None or alerts.delivering:
                alert_sender.call("CDCCTL_HEARTBEAT_URL", heartbeat)

        found["heartbeat-url"] = beat, lambda: _HEARTBEAT_SECONDS
    return found
