"""Kafka Connect's REST API."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import httpx
from tenacity import retry, retry_if_exception, stop_after_delay, wait_fixed

from cdcctl.clients.http import HttpService, Refused, root_cause


@dataclass(frozen=True)
class ConnectorStatus:
    name: str
    state: str
    tasks: list[str]
    cause: str | None

    @property
    def failed(self) -> bool:
        return "FAILED" in (self.state, *self.tasks)

    @property
    def running(self) -> bool:
        return bool(self.tasks) and {self.state, *self.tasks} == {"RUNNING"}


def _is_rebalance(error: BaseException) -> bool:
    return isinstance(error, Refused) and (error.status == httpx.codes.CONFLICT or "rebalance" in error.detail)


class Connect(HttpService):
    """Connectors go by their names within the scope, and no other is seen."""

    def _path(self, name: str, rest: str = "") -> str:
        return f"/connectors/{quote(self.scope + name, safe='')}{rest}"

    @retry(retry=retry_if_exception(_is_rebalance), wait=wait_fixed(0.3), stop=stop_after_delay(20), reraise=True)
    def request(self, method: str, path: str, **options: Any) -> httpx.Response:
        return super().request(method, path, **options)

    def statuses(self) -> dict[str, ConnectorStatus]:
        found = {}
        for scoped, expanded in self.get("/connectors", params={"expand": "status"}).items():
            if not scoped.startswith(self.scope):
                continue
            name = scoped.removeprefix(self.scope)
            connector, tasks = expanded["status"]["connector"], expanded["status"]["tasks"]
            trace = next((part["trace"] for part in [connector, *tasks] if part.get("trace")), None)
            states = [task["state"] for task in tasks]
            found[name] = ConnectorStatus(name, connector["state"], states, trace and root_cause(trace))
        return found

    def config(self, name: str) -> dict[str, str] | None:
        config: dict[str, str] | None = self.find(self._path(name, "/config"))
        return config

    def apply(self, name: str, config: dict[str, str]) -> None:
        self.request("PUT", self._path(name, "/config"), json=config | {"name": self.scope + name}, timeout=90)

    def task_configs(self, name: str) -> list[dict[str, str]]:
        return [task["config"] for task in self.find(self._path(name, "/tasks")) or []]

    def offsets(self, name: str) -> list[tuple[dict[str, Any], dict[str, Any]]]:
        """A source connector's, each after its partition."""
        found = self.find(self._path(name, "/offsets")) or {}
        return [(each["partition"], each["offset"]) for each in found.get("offsets", ())]

    def plugins(self) -> list[tuple[str, str]]:
        """The class and version of each connector that the answering worker has."""
        return [(plugin["class"], plugin.get("version", "")) for plugin in self.get("/connector-plugins")]

    def faults(self, name: str, config: dict[str, str]) -> dict[str, str]:
        """By key, what the answering worker finds wrong with a config. Nothing is registered."""
        path = f"/connector-plugins/{config['connector.class']}/config/validate"
        answer = self.request("PUT", path, json=config | {"name": self.scope + name}, timeout=90).json()
        values = (item["value"] for item in answer["configs"] if item["value"])
        return {value["name"]: value["errors"][0] for value in values if value["errors"]}

    def restart(self, name: str) -> None:
        self.request("POST", self._path(name, "/restart"), params={"includeTasks": "true"})

    def stop(self, name: str) -> None:
        self.request("PUT", self._path(name, "/stop"))

    def resume(self, name: str) -> None:
        self.request("PUT", self._path(name, "/resume"))

    def delete(self, name: str) -> None:
        self.request("DELETE", self._path(name))
