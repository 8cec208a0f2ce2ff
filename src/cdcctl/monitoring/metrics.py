"""Readings as Prometheus's metrics. What is unknown has no series."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from cdcctl.folder.jobs import JobState
from cdcctl.folder.report import FAILING_WRITES, TableReport
from cdcctl.monitoring.readings import Readings
from cdcctl.runtimes.health import ServiceStatus
from cdcctl.settings import Settings
from cdcctl.topics import envelope
from cdcctl.topics.traffic import LATENCY_BOUNDS
from cdcctl.verify import verify_record

# The labels' values, and then the series's own.
Row = tuple[Sequence[str], float | None]
_CONNECT_STATES = ("running", "paused", "stopped", "restarting", "unassigned", "failed")
_TABLE_STATES = get_args(TableReport.model_fields["state"].annotation)
_JOB_STATES = get_args(JobState.model_fields["status"].annotation)


@dataclass(frozen=True)
class Family:
    name: str
    meaning: str
    labels: Sequence[str]
    rows: Sequence[Row]

    def metric(self) -> Metric:
        kind = CounterMetricFamily if self.name.endswith("_total") else GaugeMetricFamily
        metric = kind(self.name, self.meaning, labels=self.labels)
        for values, value in self.rows:
            if value is not None:
                metric.add_metric(values, value)
        return metric


@dataclass(frozen=True)
class _Latencies(Family):
    """Its rows are the sums."""

    counts: Sequence[Sequence[int]]

    def metric(self) -> Metric:
        metric = HistogramMetricFamily(self.name, self.meaning, labels=self.labels)
        for (values, seconds), counts in zip(self.rows, self.counts, strict=True):
            metric.add_metric(values, list(zip([*map(str, LATENCY_BOUNDS), "+Inf"], counts, strict=True)), seconds)
        return metric


def _family(name: str, meaning: str, labels: Sequence[str], rows: Iterable[Row]) -> Family:
    return Family(f"cdcctl_{name}", meaning, labels, list(rows))


def _single(name: str, meaning: str, value: float | None) -> Family:
    return _family(name, meaning, [], [([], value)])


def _states(
    what: str, labels: Sequence[str], states: Sequence[str], items: Iterable[tuple[Sequence[str], str]]
) -> Family:
    """Every state has a series, so that a count of faults is 0 and not empty."""
    rows = (([*values, state], state == now.lower()) for values, now in items for state in states)
    return _family(f"{what}_state", f"1 for the state that the {what} is in.", [*labels, "state"], rows)


def families(readings: Readings, services: list[ServiceStatus], settings: Settings) -> Iterator[Family]:
    yield from _warehouses(readings)
    yield from _tables(readings)
    yield from _connectors(readings)
    yield from _jobs(readings)
    yield from _checks(readings)
    up = (([service.name], service.state == "running") for service in services)
    yield _family("service_up", "1 if the service answers.", ["service"], up)
    retained = (([slot], size) for slot, size in readings.retained_wal_bytes.items())
    yield _family("retained_wal_bytes", "WAL that the source keeps for the slot.", ["slot"], retained)
    yield _single("disk_free_bytes", "Room on the disk of the pipeline's folder.", readings.free_bytes)
    stale_after = readings.report.stale_after(settings.alert_stale_seconds)
    yield _single("freshness_limit_seconds", "The setting for the alert on stale data.", stale_after)
    yield _single("retained_wal_limit_bytes", "The setting for the alert on WAL.", settings.alert_wal_gb * 1e9)
    yield _single("disk_free_limit_bytes", "The setting for the alert on disk.", settings.alert_disk_gb * 1e9)


def _warehouses(readings: Readings) -> Iterator[Family]:
    label, each = "warehouse", readings.warehouses.items()
    applied = {kind: own.applied for kind, own in each if own.applied is not None}
    yield _Latencies(
        "cdcctl_latency_seconds",
        "From a change's commit to its commit in the warehouse.",
        [label],
        [([kind], traffic.latency_seconds) for kind, traffic in applied.items()],
        [traffic.latency_counts for traffic in applied.values()],
    )
    ages = (([kind], own.freshness) for kind, own in each)
    yield _family("freshness_seconds", "All that was committed before is in the live tables.", [label], ages)
    lags = (([topic, kind], lag) for kind, own in each for topic, lag in (own.lags or {}).items())
    yield _family(
        "consumer_lag_records", "Offsets of the topic that the warehouse has yet to read.", ["topic", label], lags
    )
    behind = (([table.label, kind], table.lag) for kind, own in each for table in own.report.tables)
    yield _family("table_lag", "Changes that are in the topic, and not yet in the warehouse.", ["table", label], behind)
    changes = (
        ([table.label, operation, kind], counts.get(operation, 0))
        for kind, own in each
        if own.traffic is not None
        for table in own.report.tables
        for counts in [own.traffic[table.topic].operations if table.topic in own.traffic else {}]
        for operation in envelope.OPERATIONS.values()
    )
    yield _family("changes_total", "Changes applied to the warehouse.", ["table", "operation", label], changes)
    of_tables = (([t.label, kind], readings.age(t.settled_at)) for kind, own in each for t in own.report.tables)
    yield _family("table_freshness_seconds", "The freshness of one live table.", ["table", label], of_tables)
    up = (([kind], own.traffic is not None) for kind, own in each)
    yield _family("warehouse_up", "1 if the warehouse can be written.", [label], up)


def _tables(readings: Readings) -> Iterator[Family]:
    tables = readings.report.tables
    yield _states("table", ["table"], _TABLE_STATES, (([table.label], table.state) for table in tables))
    failing = sum(problem.subject == FAILING_WRITES for problem in readings.report.problems)
    yield _single("unwritable_tables", "Tables that the application cannot update while they are published.", failing)
    for name, meaning, values in (
        ("copies_total", "Times that the table was read in full.", [t.copies for t in tables]),
        ("copied_rows", "Rows read so far by the copy under way.", [t.rows_copied for t in tables]),
        ("estimated_rows", "Rows that the copy under way is expected to read.", [t.rows_estimated for t in tables]),
    ):
        yield _family(f"table_{name}", meaning, ["table"], zip(([t.label] for t in tables), values, strict=True))


def _connectors(readings: Readings) -> Iterator[Family]:
    connectors = readings.connectors or []
    yield _states("connector", ["connector"], _CONNECT_STATES, (([each.name], each.state) for each in connectors))
    tasks = (([each.name, str(task)], state) for each in connectors for task, state in enumerate(each.tasks))
    yield _states("task", ["connector", "task"], _CONNECT_STATES, tasks)


def _jobs(readings: Readings) -> Iterator[Family]:
    # Prometheus keeps the label `job` for itself.
    labels, jobs = ["flink_job"], readings.report.jobs
    yield _states("job", labels, _JOB_STATES, (([job.name], job.state) for job in jobs))
    ages = (([job.name], readings.age(job.settled_at)) for job in jobs)
    yield _family("job_freshness_seconds", "The freshness of the job's result.", labels, ages)
    for name, meaning, field in (
        ("read_records_total", "Records that the job's sources have read.", "records_read"),
        ("written_records_total", "Records that the job's sinks were given.", "records_written"),
        ("completed_checkpoints_total", "Checkpoints that the job has completed.", "checkpoints_completed"),
        ("failed_checkpoints_total", "Checkpoints of the job that have failed.", "checkpoints_failed"),
        ("checkpoint_duration_seconds", "How long the job's last checkpoint took.", "checkpoint_seconds"),
        ("checkpoint_size_bytes", "The size of the job's last checkpoint.", "checkpoint_bytes"),
        ("restarts_total", "Times that Flink has restarted the job.", "restarts"),
    ):
        rows = (([job], getattr(counts, field)) for job, counts in (readings.flink or {}).items())
        yield _family(f"job_{name}", meaning, labels, rows)
    own = (([job, name], count) for job, counts in (readings.flink or {}).items() for name, count in counts.own.items())
    yield _family("job_counter_total", "What a Python job has counted itself.", [*labels, "counter"], own)
    reports = readings.services.items()
    counted = (([service, name], count) for service, report in reports for name, count in report.counts.items())
    yield _family("service_counter_total", "What a job's service has counted.", ["service", "counter"], counted)
    behind = (([service], report.behind) for service, report in reports)
    yield _family("service_behind_seconds", "How far a job's service is behind its input.", ["service"], behind)


def _checks(readings: Readings) -> Iterator[Family]:
    letters, verified = readings.dead_letters, readings.verified
    yield _single("dead_letters", "Records that were set aside as unreadable.", letters.count if letters else None)
    results = Counter(verified.of_listed(readings.report).values())
    counts = (([result], results[result]) for result in verify_record.RESULTS)
    yield _family("verify_tables", "Tables and job results, by what verify last found.", ["result"], counts)
    yield _single("verify_timestamp_seconds", "When a verify of all tables last ended.", verified.finished_at)
    yield _single("verify_aborted", "1 if the keeper's last verify could not finish.", verified.failure is not None)
    probes = {
        "source": readings.retained_wal_bytes or None,
        "heartbeat": readings.report.heartbeat_at,
        "kafka": readings.ends,
        "connect": readings.connectors,
        "flink": readings.flink,
        "warehouse": next((own.traffic for own in readings.warehouses.values() if own.traffic is not None), None),
        "dead-letters": letters,
    }
    read = (([probe], value is not None) for probe, value in probes.items())
    yield _family("probe_success", "0 while the figures that come from there are unknown.", ["probe"], read)
