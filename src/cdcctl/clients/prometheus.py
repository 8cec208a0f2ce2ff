"""Prometheus's HTTP API."""

from cdcctl.clients.http import HttpService
from cdcctl.value import Value


class Alert(Value):
    labels: dict[str, str]
    annotations: dict[str, str]
    # In RFC 3339.
    since: str

    @property
    def key(self) -> tuple[tuple[str, str], ...]:
        return tuple(sorted(self.labels.items()))


class Prometheus(HttpService):
    def __init__(self, url: str) -> None:
        super().__init__("prometheus", url, timeout=3)

    def firing(self) -> list[Alert]:
        return [
            Alert(labels=alert["labels"], annotations=alert["annotations"], since=alert["activeAt"])
            for alert in self.get("/api/v1/alerts")["data"]["alerts"]
            if alert["state"] == "firing"
        ]
