"""Counts the changes that have reached the warehouse, and how long each took to get there."""

import math
import time
from collections import Counter

import polars as pl

from cdcctl.topics import envelope
from cdcctl.topics.traffic import LATENCY_BOUNDS, LATENCY_STEP, Traffic

_BOUNDS_MS = pl.Series([bound * 1000 for bound in LATENCY_BOUNDS])


def tally(changes: pl.DataFrame) -> pl.DataFrame:
    """How many have each operation and time. Unlike a column of the changes, it keeps none of their memory."""
    return changes.group_by("op", "ts_ms").len()


def counted(so_far: Traffic, tallied: pl.DataFrame) -> Traffic:
    """With these changes, which have just arrived."""
    operations = Counter(so_far.operations)
    for code, count in tallied.select("op", "len").iter_rows():
        operations[envelope.OPERATIONS[code]] += count
    streamed = tallied.filter(tallied["op"] != "r").sort("ts_ms", descending=True)
    # The source's clock may be a little ahead of this one.
    ages, totals = (time.time() * 1000 - streamed["ts_ms"]).clip(0), [0, *streamed["len"].cum_sum()]
    within = [totals[at] for at in (*ages.search_sorted(_BOUNDS_MS, side="right"), len(ages))]
    powers = Counter(so_far.latency_powers)
    for age, count in zip(ages, streamed["len"], strict=True):
        powers[int(math.log(max(age, 1), LATENCY_STEP))] += count
    return Traffic(
        latency_powers=powers,
        operations=operations,
        latency_counts=[old + new for old, new in zip(so_far.latency_counts, within, strict=True)],
        latency_seconds=so_far.latency_seconds + float((ages * streamed["len"]).sum()) / 1000,
    )


class TrafficCounter:
    def __init__(self) -> None:
        # Replaced whole, so other threads may read it.
        self.by_topic: dict[str, Traffic] = {}

    def add(self, topic: str, tallied: pl.DataFrame) -> None:
        self.by_topic = self.by_topic | {topic: counted(self.by_topic.get(topic, Traffic()), tallied)}
