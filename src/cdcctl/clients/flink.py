"""Flink's REST API, and its SQL gateway."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from cdcctl.clients.http import HttpService, Refused, root_cause
from cdcctl.errors import CdcctlError, Unhealthy

_ENDED = {"FINISHED", "CANCELED", "FAILED", "SUSPENDED"}
_PATIENCE = 120


@dataclass(frozen=True)
class FlinkJob:
    id: str
    name: str
    state: str
    seconds: float

    @property
    def ended(self) -> bool:
        return self.state in _ENDED


@dataclass(frozen=True)
class Failure:
    at: float
    trace: str
    cause: str


class StatementFailed(CdcctlError):
    def __init__(self, trace: str) -> None:
        self.trace = trace
        super().__init__(root_cause(trace))


def _polls(what: str) -> Iterator[None]:
    deadline = time.monotonic() + _PATIENCE
    while time.monotonic() < deadline:
        yield
        time.sleep(0.05)
    raise Unhealthy(f"Flink did not {what} within {_PATIENCE} s.", "See `cdcctl logs flink-jobmanager`.")


class Flink(HttpService):
    def task_managers(self) -> list[dict[str, Any]]:
        return list(self.get("/taskmanagers", timeout=5)["taskmanagers"])

    def jobs(self) -> list[FlinkJob]:
        """Those within the scope, by their names in it."""
        return [
            FlinkJob(job["jid"], job["name"].removeprefix(self.scope), job["state"], job["duration"] / 1000)
            for job in self.get("/jobs/overview")["jobs"]
            if job["name"].startswith(self.scope)
        ]

    def active_jobs(self) -> list[FlinkJob]:
        return [job for job in self.jobs() if not job.ended]

    def state(self, job: str) -> str | None:
        """None for a job that this JobManager does not know. Its own status page answers that with a 500."""
        return next((known.state for known in self.jobs() if known.id == job), None)

    def last_checkpoint(self, job: str, kind: str = "completed") -> dict[str, Any] | None:
        found = self.find(f"/jobs/{job}/checkpoints")
        return found["latest"][kind] if found else None

    def ask_for_checkpoint(self, job: str) -> str:
        return str(self.request("POST", f"/jobs/{job}/checkpoints", json={}).json()["request-id"])

    def is_checkpointing(self, job: str, request: str) -> bool:
        found = self.find(f"/jobs/{job}/checkpoints/{request}")
        return bool(found and found["status"]["id"] == "IN_PROGRESS")

    def failures(self, job: str) -> list[Failure]:
        """Newest first."""
        entries = self.get(f"/jobs/{job}/exceptions")["exceptionHistory"]["entries"]
        return [
            Failure(entry["timestamp"] / 1000, entry["stacktrace"], root_cause(entry["stacktrace"]))
            for entry in entries
        ]

    def cancel(self, job: str) -> None:
        with suppress(Refused):  # It has ended already.
            self.request("PATCH", f"/jobs/{job}", params={"mode": "cancel"})
        for _ in _polls("cancel a job"):
            if self.state(job) in (None, *_ENDED):
                return

    def stop_with_savepoint(self, job: str, folder: str) -> str:
        options = {"targetDirectory": folder, "drain": False, "formatType": "NATIVE"}
        trigger = self.request("POST", f"/jobs/{job}/stop", json=options).json()["request-id"]
        for _ in _polls("take a savepoint"):
            answer = self.get(f"/jobs/{job}/savepoints/{trigger}")
            if answer["status"]["id"] == "COMPLETED":
                break
        if "failure-cause" in answer["operation"]:
            raise StatementFailed(answer["operation"]["failure-cause"]["stack-trace"])
        return str(answer["operation"]["location"])


class Session:
    def __init__(self, gateway: HttpService, handle: str) -> None:
        self._gateway = gateway
        self._path = f"/v3/sessions/{handle}"

    def run(self, statement: str) -> list[list[Any]]:
        """The rows of a statement that ends by itself: DDL, EXPLAIN, a batch query, or submitting an INSERT."""
        rows: list[list[Any]] = []
        try:
            started = self._gateway.request("POST", f"{self._path}/statements", json={"statement": statement})
            page = f"{self._path}/operations/{started.json()['operationHandle']}/result/0"
            for _ in _polls("finish a statement"):
                answer = self._gateway.get(page)
                if answer["resultType"] != "NOT_READY":
                    rows += [row["fields"] for row in answer["results"]["data"]]
                    if not (answer.get("isQueryResult") and (page := answer.get("nextResultUri"))):
                        break
        except Refused as error:
            raise StatementFailed(error.detail) from error
        return rows


class Gateway(HttpService):
    @contextmanager
    def session(self, properties: Mapping[str, str]) -> Iterator[Session]:
        handle = self.request("POST", "/v3/sessions", json={"properties": properties}).json()["sessionHandle"]
        try:
            yield Session(self, handle)
        finally:
            with suppress(CdcctlError):
                self.request("DELETE", f"/v3/sessions/{handle}")
