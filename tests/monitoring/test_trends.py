import time

import polars as pl
import pytest

from cdcctl.cli.screens import sparklines
from cdcctl.monitoring.trends import Point, Sample, points
from cdcctl.topics.counting import counted, tally
from cdcctl.topics.traffic import Traffic


@pytest.fixture(autouse=True)
def still_clock(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1e6)


def sample(at, *latencies, copied=0):
    """After changes that took these times."""
    ages = [time.time() * 1000 - took * 1000 for took in latencies]
    changes = pl.DataFrame({"op": ["c"] * len(ages) + ["r"] * copied, "ts_ms": ages + [0.0] * copied})
    return Sample(at=at, applied=counted(Traffic(), tally(changes)))


def test_rates_and_latency_are_of_the_last_seconds_only():
    *_, busy, quiet = points([sample(0, 9), sample(10, 9), sample(20, 9, 0.2, 0.4), sample(30, 9, 0.2, 0.4)])
    assert (busy.changes, busy.latency_mean) == (0.2, pytest.approx(0.3))
    assert 0.38 < busy.latency_p95 <= 0.4
    assert (quiet.changes, quiet.latency_mean) == (0, None)


def test_a_restart_an_unknown_and_a_gap_give_no_rate():
    samples = [sample(0, 1, 1), sample(10, 1), Sample(at=20), sample(30, 1), sample(300, 1, 1), sample(310, 1, 1, 1)]
    found = points(samples)
    assert [point.changes for point in found] == [None, None, None, None, None, None, 0.1]
    assert found[4] == Point(38)


@pytest.mark.parametrize("slowest", [0.03, 83, 5000])
def test_the_95th_percentile_is_close_and_never_more_than_the_slowest_change_took(slowest):
    _, point = points([sample(0, 9000), sample(10, 9000, *[slowest] * 9, 0.001)])
    assert 0.95 * slowest < point.latency_p95 <= slowest


def test_copied_rows_are_no_changes():
    _, point = points([sample(0, 1), sample(10, 1, 1, copied=500)])
    assert (point.changes, point.copied) == (0.1, 50)


def test_a_sparkline_tells_zero_from_unknown():
    assert sparklines.line([0, None, 4, 7]) == "▁ ▅█"
    assert sparklines.line([0, 0]) == "▁▁"
