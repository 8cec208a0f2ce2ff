"""What Flink has counted of each job, through its REST API. Its own reporter would listen on every interface."""

import re
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from cdcctl.clients.flink import Flink, FlinkJob

_FETCH_SECONDS = 0.25
# A vertex counts only what crosses the network, so its sources and sinks are asked themselves.
_READ = re.compile(r"Source_.*\.numRecordsIn")
_WRITTEN = re.compile(r"(Sink_(?!_Committer).*|.*__Writer)\.numRecordsIn")
# What a Python job counts itself.
_OWN = re.compile(r".*\.cdcctl\.(\w+)")


@dataclass(frozen=True)
class JobCounts:
    checkpoints_completed: int
    checkpoints_failed: int
    checkpoint_seconds: float | None
    checkpoint_bytes: int | None
    restarts: int | None
    records_read: int | None
    records_written: int | None
    own: dict[str, int] = field(default_factory=dict)


class FlinkMetrics:
    def __init__(self, flink: Flink) -> None:
        self._flink = flink
        # By job, and then by the path of a vertex: the names of its counters.
        self._counters: dict[str, dict[str, list[str]]] = {}

    def read(self, ids: Mapping[str, bool]) -> dict[str, JobCounts]:
        """By name, those of the jobs that have not ended. `ids` says of each whether it gains counters as it runs."""
        jobs = [job for job in self._flink.active_jobs() if job.id in ids]
        self._counters = {job: counters for job, counters in self._counters.items() if not ids.get(job, True)}
        if jobs:
            # Flink answers with what it last fetched, and only a question makes it fetch again.
            self._restarts(jobs[0])
            time.sleep(_FETCH_SECONDS)
        return {job.name: self._counts(job) for job in jobs}

    def _restarts(self, job: FlinkJob) -> int | None:
        found = self._flink.get(f"/jobs/{job.id}/metrics", params={"get": "numRestarts"})
        return int(found[0]["value"]) if found else None

    def _counts(self, job: FlinkJob) -> JobCounts:
        checkpoints = self._flink.find(f"/jobs/{job.id}/checkpoints")
        last = checkpoints and checkpoints["latest"]["completed"]
        # Those of a job that is not running are its last values.
        records = self._records(job) if job.state == "RUNNING" else []
        read = [count for name, count in records if _READ.fullmatch(name)]
        written = [count for name, count in records if _WRITTEN.fullmatch(name)]
        own: Counter[str] = Counter()
        for found, count in ((_OWN.fullmatch(name), count) for name, count in records):
            own.update({found[1]: count} if found else {})
        return JobCounts(
            own=dict(own),
            checkpoints_completed=checkpoints["counts"]["completed"] if checkpoints else 0,
            checkpoints_failed=checkpoints["counts"]["failed"] if checkpoints else 0,
            checkpoint_seconds=last["end_to_end_duration"] / 1000 if last else None,
            checkpoint_bytes=last["state_size"] if last else None,
            restarts=self._restarts(job),
            records_read=sum(read) if read else None,
            records_written=sum(written) if written else None,
        )

    def _records(self, job: FlinkJob) -> list[tuple[str, int]]:
        if job.id not in self._counters:
            vertices = self._flink.get(f"/jobs/{job.id}")["vertices"]
            paths = [f"/jobs/{job.id}/vertices/{vertex['id']}/subtasks/metrics" for vertex in vertices]
            listed = {path: [metric["id"] for metric in self._flink.get(path)] for path in paths}
            # A vertex has no counters until it runs.
            if not all(listed.values()) or any(vertex["status"] not in ("RUNNING", "FINISHED") for vertex in vertices):
                return []
            self._counters[job.id] = {
                path: wanted
                for path, names in listed.items()
                if (wanted := [name for name in names if any(kind.fullmatch(name) for kind in (_READ, _WRITTEN, _OWN))])
            }
        return [
            (metric["id"], int(metric["sum"]))
            for path, names in self._counters[job.id].items()
            for metric in self._flink.get(path, params={"get": ",".join(names), "agg": "sum"})
        ]
