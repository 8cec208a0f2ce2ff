"""Counts the changes that have reached the warehouse, and how long each took to get there."""

import math
import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping
from itertools import accumulate

import polars as pl

from cdcctl.topics import envelope
from cdcctl.topics.traffic import LATENCY_BOUNDS, LATENCY_STEP, Traffic

# How many changes have each operation and time.
Tally = Mapping[tuple[str, int], int]
_FEW_ROWS = 1000


def tally(changes: pl.DataFrame) -> Tally:
    """Unlike a column of the changes, it keeps none of their memory."""
    if len(changes) < _FEW_ROWS:  # Polars takes longer to start than Python to count these.
        return Counter(zip(changes["op"].to_list(), changes["ts_ms"].to_list(), strict=True))
    return {(op, millis): count for op, millis, count in changes.group_by("op", "ts_ms").len().iter_rows()}


def counted(so_far: Traffic, tallied: Tally) -> Traffic:
    """With these changes, which have just arrived."""
    operations, powers = Counter(so_far.operations), Counter(so_far.latency_powers)
    now, seconds, buckets = time.time() * 1000, so_far.latency_seconds, [0] * len(so_far.latency_counts)
    for (code, millis), count in tallied.items():
        operations[envelope.OPERATIONS[code]] += count
        if code != "r":
            age = max(0, now - millis)  # The source's clock may be a little ahead of this one.
            powers[int(math.log(max(age, 1), LATENCY_STEP))] += count
            buckets[bisect_left(LATENCY_BOUNDS, age / 1000)] += count
            seconds += age * count / 1000
    counts = [old + new for old, new in zip(so_far.latency_counts, accumulate(buckets), strict=True)]
    return so_far.but(
        latency_powers=dict(powers), operations=dict(operations), latency_counts=counts, latency_seconds=seconds
    )


class TrafficCounter:
    def __init__(self) -> None:
        # Replaced whole, so other threads may read it.
        self.by_topic: dict[str, Traffic] = {}

    def add(self, topic: str, tallied: Tally) -> None:
        self.by_topic = self.by_topic | {topic: counted(self.by_topic.get(topic, Traffic()), tallied)}
