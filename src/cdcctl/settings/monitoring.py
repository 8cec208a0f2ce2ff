"""The settings of metrics, alerts and dashboards."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field, HttpUrl, IPvAnyAddress, PlainSerializer, SecretStr, TypeAdapter

from cdcctl.settings.types import Folder, Image, Port


def _checked_url(url: SecretStr) -> SecretStr:
    TypeAdapter(HttpUrl).validate_python(url.get_secret_value())
    return url


# Such a URL often holds a token. It is spelt out as JSON only so that `up` can remember it.
SecretUrl = Annotated[
    SecretStr, AfterValidator(_checked_url), PlainSerializer(SecretStr.get_secret_value, when_used="json")
]
Address = Annotated[str, AfterValidator(lambda text: str(TypeAdapter(IPvAnyAddress).validate_python(text)))]


class MonitoringSettings(BaseModel, defer_build=True):
    prometheus: bool = Field(True, description="Run Prometheus, which keeps the metrics and raises the alerts.")
    prometheus_program: Folder | None = Field(None, description="Prometheus's program; unset, found or fetched.")
    prometheus_image: Image = Field("prom/prometheus:v3.5.0", description="Under Compose, Prometheus's image.")
    prometheus_port: Port | None = Field(None, description="Prometheus's port; unset, 9090 or a free one.")
    grafana: bool = Field(True, description="Run Grafana: under Compose, and locally where it is installed.")
    grafana_program: Folder | None = Field(None, description="The program `grafana`, 10 or newer; unset, looked for.")
    grafana_image: Image = Field("grafana/grafana:12.4.4", description="Under Compose, Grafana's image.")
    grafana_port: Port | None = Field(None, description="Grafana's port; unset, 3000 or a free one.")
    metrics_port: Port | None = Field(None, description="The port of the keeper's metrics; unset, 9406 or a free one.")
    metrics_address: Address = Field("127.0.0.1", description="An IP address on which the keeper's metrics listen too.")

    alert_stale_seconds: float = Field(60, ge=5, description="Data that is older than this raises an alert.")
    alert_wal_gb: float = Field(1, ge=0, description="More retained WAL than this, and growing, raises an alert.")
    alert_disk_gb: float = Field(2, ge=0, description="Less free disk than this raises an alert.")
    alert_webhook_url: SecretUrl | None = Field(None, description="An http(s) URL to which alerts are posted.")
    heartbeat_url: SecretUrl | None = Field(
        None, description="An http(s) URL that is fetched each minute while the keeper and its alerts work."
    )
    verify_hours: float = Field(0, ge=0, description="Hours between the keeper's runs of `verify`; 0 is never.")
