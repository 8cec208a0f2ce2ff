import pytest

from cdcctl.cli.screens import sparklines
from cdcctl.monitoring.trends import Point, Sample, points, quantile
from cdcctl.topics.traffic import LATENCY_BOUNDS, Traffic


def sample(at, *latencies):
    """After changes that took these times."""
    counts = [*(sum(took <= bound for took in latencies) for bound in LATENCY_BOUNDS), len(latencies)]
    applied = Traffic(operations={"insert": len(latencies)}, latency_counts=counts, latency_seconds=sum(latencies))
    return Sample(at=at, applied=applied)


def test_rates_and_latency_are_of_the_last_seconds_only():
    *_, busy, quiet = points([sample(0, 9), sample(10, 9), sample(20, 9, 0.2, 0.4), sample(30, 9, 0.2, 0.4)])
    assert (busy.changes, busy.latency_mean) == (0.2, pytest.approx(0.3))
    assert 0.25 < busy.latency_p95 <= 0.5
    assert (quiet.changes, quiet.latency_mean) == (0, None)


def test_a_restart_an_unknown_and_a_gap_give_no_rate():
    samples = [sample(0, 1, 1), sample(10, 1), Sample(at=20), sample(30, 1), sample(300, 1, 1), sample(310, 1, 1, 1)]
    found = points(samples)
    assert [point.changes for point in found] == [None, None, None, None, None, None, 0.1]
    assert found[4] == Point(38)


def test_a_quantile_beyond_the_last_bound_is_that_bound():
    assert quantile(0.95, sample(0, 5000).applied.latency_counts) == LATENCY_BOUNDS[-1]


def test_a_sparkline_tells_zero_from_unknown():
    assert sparklines.line([0, None, 4, 7]) == "▁ ▅█"
    assert sparklines.line([0, 0]) == "▁▁"
