import time

import polars as pl
import pytest

from cdcctl.topics.counting import counted, tally
from cdcctl.topics.traffic import LATENCY_BOUNDS, Traffic


def test_a_tally_has_a_row_for_each_time_and_counts_every_change():
    now, ages = int(time.time() * 1000), [40] * 1000 + [-3600] * 2 + [0]
    changes = pl.DataFrame({"op": ["c"] * 1000 + ["d"] * 2 + ["r"], "ts_ms": [now - age * 1000 for age in ages]})
    assert len(tally(changes)) == 3
    traffic = counted(Traffic(), tally(changes))
    assert traffic.operations == {"insert": 1000, "delete": 2, "copy": 1}
    assert traffic.latency_counts == [*(2 + 1000 * (bound > 40) for bound in LATENCY_BOUNDS), 1002]
    assert traffic.latency_seconds == pytest.approx(40_000, rel=0.2)
