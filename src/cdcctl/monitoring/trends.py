"""The last quarter of an hour, for charts. The keeper notes it down, so that a chart is full when it opens."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from cdcctl.folder.files import Document
from cdcctl.folder.home import Home
from cdcctl.monitoring.readings import Readings, WarehouseReadings
from cdcctl.topics.traffic import LATENCY_STEP, Traffic
from cdcctl.value import Value

SPAN_SECONDS = 900
# A rate is over at least this long, where the samples reach so far back.
_WINDOW_SECONDS = 8
# Samples further apart have a time between them of which nothing is known.
_GAP_SECONDS = 45


class Sample(Value):
    """Counts are running totals."""

    at: float
    freshness: float | None = None
    lag: int | None = None
    topic_records: int | None = None
    flink_records: int | None = None
    applied: Traffic | None = None


class Samples(Value):
    # By kind of warehouse.
    by_warehouse: dict[str, list[Sample]] = {}


@dataclass(frozen=True)
class Point:
    at: float
    freshness: float | None = None
    lag: int | None = None
    # Each a second.
    topic_records: float | None = None
    flink_records: float | None = None
    changes: float | None = None
    copied: float | None = None
    # In seconds; None also where no change arrived.
    latency_mean: float | None = None
    latency_p95: float | None = None


def _sample(readings: Readings, warehouse: WarehouseReadings) -> Sample:
    ends = readings.ends
    read = [job.records_read for job in (readings.flink or {}).values()]
    return Sample(
        at=readings.at,
        freshness=warehouse.freshness,
        lag=warehouse.report.lag,
        topic_records=None if ends is None else sum(ends.get(table.topic, 0) for table in readings.report.tables),
        flink_records=sum(filter(None, read)) if read and None not in read else None,
        applied=warehouse.applied,
    )


def _rate(before: float | None, after: float | None, seconds: float) -> float | None:
    """A total that fell was reset by a restart."""
    return None if before is None or after is None or after < before else (after - before) / seconds


def quantile(share: float, powers: Counter[int]) -> float | None:
    """It is rounded down, so that it is never more than some change took."""
    rank = share * powers.total()
    for power, count in sorted(powers.items()):
        if (rank := rank - count) <= 0:
            return LATENCY_STEP**power / 1000
    return None


def _point(before: Sample, after: Sample) -> Point:
    seconds, changes, copied, mean, p95 = after.at - before.at, None, None, None, None
    if (old := before.applied) and (new := after.applied):
        changes, copied = _rate(old.changes, new.changes, seconds), _rate(old.copied, new.copied, seconds)
        counts = [now - then for then, now in zip(old.latency_counts, new.latency_counts, strict=True)]
        if counts[-1] > 0 and min(counts) >= 0 and new.latency_seconds >= old.latency_seconds:
            mean = (new.latency_seconds - old.latency_seconds) / counts[-1]
            p95 = quantile(0.95, Counter(new.latency_powers) - Counter(old.latency_powers))
    return Point(
        at=after.at,
        freshness=after.freshness,
        lag=after.lag,
        topic_records=_rate(before.topic_records, after.topic_records, seconds),
        flink_records=_rate(before.flink_records, after.flink_records, seconds),
        changes=changes,
        copied=copied,
        latency_mean=mean,
        latency_p95=p95,
    )


def points(samples: list[Sample]) -> list[Point]:
    found: list[Point] = []
    start = 0
    for place, sample in enumerate(samples):
        if place and sample.at - samples[place - 1].at > _GAP_SECONDS:
            found.append(Point(samples[place - 1].at + _WINDOW_SECONDS))
            start = place
        while start < place - 1 and sample.at - samples[start + 1].at >= _WINDOW_SECONDS:
            start += 1
        found.append(
            _point(samples[start], sample) if start < place else Point(sample.at, sample.freshness, sample.lag)
        )
    return found


class Trend:
    def __init__(self, home: Home) -> None:
        self._document = Document(home.run / "trend.json", Samples, durable=False)
        self._samples: dict[str, list[Sample]] = defaultdict(list)

    def catch_up(self) -> None:
        """Takes what the keeper has noted since the last sample here."""
        for kind, noted in self._document.read().by_warehouse.items():
            newest = max((sample.at for sample in self._samples[kind]), default=0)
            self._samples[kind] += [sample for sample in noted if sample.at > newest]

    def add(self, readings: Readings) -> None:
        for kind, warehouse in readings.warehouses.items():
            kept = [sample for sample in self._samples[kind] if 0 < readings.at - sample.at <= SPAN_SECONDS]
            self._samples[kind] = [*kept, _sample(readings, warehouse)]

    def points(self, kind: str) -> list[Point]:
        return points(self._samples[kind])

    def save(self) -> None:
        self._document.save(Samples(by_warehouse=self._samples))
