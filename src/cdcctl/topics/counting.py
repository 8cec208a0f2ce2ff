"""Counts the changes that have reached the warehouse, and how long each took to get there."""

import time
from collections import Counter

import polars as pl

from cdcctl.topics import envelope
from cdcctl.topics.traffic import LATENCY_BOUNDS, Traffic

_BOUNDS_MS = pl.Series([bound * 1000 for bound in LATENCY_BOUNDS])


def counted(so_far: Traffic, changes: pl.DataFrame) -> Traffic:
    """With these changes, which have just arrived."""
    codes, operations = changes["op"], Counter(so_far.operations)
    operations.update({envelope.OPERATIONS[code]: count for code, count in Counter(codes.to_list()).items()})
    # The source's clock may be a little ahead of this one.
    ages = (time.time() * 1000 - changes["ts_ms"].filter(codes != "r")).clip(0).sort()
    within = [*ages.search_sorted(_BOUNDS_MS, side="right").to_list(), len(ages)]
    return Traffic(
        operations=operations,
        latency_counts=[old + new for old, new in zip(so_far.latency_counts, within, strict=True)],
        latency_seconds=so_far.latency_seconds + float(ages.sum()) / 1000,
    )


class TrafficCounter:
    def __init__(self) -> None:
        # Replaced whole, so other threads may read it.
        self.by_topic: dict[str, Traffic] = {}

    def add(self, topic: str, changes: pl.DataFrame) -> None:
        self.by_topic = self.by_topic | {topic: counted(self.by_topic.get(topic, Traffic()), changes)}
