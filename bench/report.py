"""The benchmark's table and chart."""

import statistics
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from bench.dlt_copy import BACK_ENDS


class Figures:
    def __init__(self, by_contestant: dict[str, dict[str, list[float]]]) -> None:
        pooled = defaultdict(list)
        for samples in by_contestant.values():
            for name, values in samples.items():
                pooled[name] += values
        self.samples = dict(pooled)
        if tried := [name for back_end in BACK_ENDS if (name := f"copy dlt {back_end}") in self.samples]:
            self.samples["copy dlt"] = self.samples[max(tried, key=self.median)]

    def median(self, name: str) -> float:
        return statistics.median(self.samples[name])

    def spread(self, name: str, per: float = 1) -> str:
        """The median, then the least and the most."""
        low, middle, high = (pick(self.samples[name]) / per for pick in (min, statistics.median, max))
        return _number(middle) + (f" ({_number(low)} to {_number(high)})" if low < high else "")


def _number(value: float) -> str:
    return f"{float(f'{value:.3g}'):,g}" if value < 1e6 else f"{float(f'{value:.3g}'):,.0f}"


# A label, a sample, the sample that it is divided by, and the target as a test and in words.
_TARGETS: list[tuple[str, str, str | None, Callable[[float], bool] | None, str]] = [
    ("Drain, to the limit", "drain cdcctl", "drain limit", lambda x: x >= 0.7, "0.7 or more"),
    ("Drain with history, to without", "history cdcctl", "drain cdcctl", None, ""),
    ("Drain, to stock", "drain cdcctl", "drain stock", lambda x: x >= 2, "2 or more"),
    ("Drain into Postgres, to stock", "drain cdcctl into postgres", "drain stock", lambda x: x >= 5, "5 or more"),
    ("Drain into Postgres, to logical replication", "drain cdcctl into postgres", "drain logical", None, ""),
    (
        "Drain into Iceberg, to the limit",
        "drain cdcctl into iceberg",
        "drain limit",
        lambda x: x >= 0.25,
        "0.25 or more",
    ),
    ("Drain into Iceberg, to PyIceberg", "drain cdcctl into iceberg", "drain PyIceberg's upsert", None, ""),
    ("Iceberg's updates, at 10x the rows", "10x iceberg updates s", "iceberg updates s", lambda x: x <= 2, "2 or less"),
    ("Iceberg's scan, with one deleted row", "iceberg scan with one deleted row s", "iceberg fresh scan s", None, ""),
    (
        "Iceberg's scan, after 1,000 commits",
        "iceberg aged scan s",
        "iceberg fresh scan s",
        lambda x: x <= 2,
        "2 or less",
    ),
    ("Median latency, to stock", "latency p50 cdcctl", "latency p50 stock", lambda x: x < 0.5, "under 0.5"),
    ("Median latency, ms", "latency p50 cdcctl", None, lambda x: x <= 150, "aim for 150"),
    ("p99 latency, ms", "latency p99 cdcctl", None, lambda x: x <= 100, "100 or less"),
    ("The same, in 10x the rows", "10x latency p99 cdcctl", None, lambda x: x <= 100, "100 or less"),
    ("First copy, to stock", "copy cdcctl", "copy stock", lambda x: x >= 2, "2 or more"),
    ("First copy, to dlt", "copy cdcctl", "copy dlt", lambda x: x >= 0.7, "0.7 or more"),
    ("First copy, to the limit", "copy cdcctl", "copy limit", lambda x: x >= 0.22, "0.22 or more"),
    (
        "First copy of 10x the rows, to dlt",
        "10x copy cdcctl",
        "10x copy dlt connectorx",
        lambda x: x >= 0.7,
        "0.7 or more",
    ),
    ("First copy of 60 columns, to dlt", "wide cdcctl", "wide dlt connectorx", None, ""),
    ("The same, of 10x the rows", "10x wide cdcctl", "10x wide dlt connectorx", None, ""),
    ("Transactions of one row, to the limit", "single cdcctl", "single limit", lambda x: x >= 0.6, "0.6 or more"),
    ("The same, 10x as many", "10x single cdcctl", "10x single limit", lambda x: x >= 0.6, "0.6 or more"),
    ("p99 latency during a copy, ms", "during a copy p99", None, lambda x: x <= 1000, "1,000 or less"),
    ("The same, of 10x the rows", "10x during a copy p99", None, lambda x: x <= 1000, "1,000 or less"),
    ("`verify` under writes, full scans", "busy verify scans", None, lambda x: x < 2.5, "2"),
    ("The same, of 10x the rows", "10x busy verify scans", None, lambda x: x < 2.5, "2"),
    ("Mending 100 rows, bytes to a copy's", "mend bytes", "mend copy's bytes", lambda x: x < 0.01, "under 0.01"),
    ("Many tables, median latency, ms", "tables p50", None, lambda x: x <= 500, "500 or less"),
    ("10x the tables, median latency, ms", "10x tables p50", None, lambda x: x <= 500, "500 or less"),
    ("10x the tables, time until live", "10x tables start", "tables start", lambda x: x <= 10, "10 or less"),
    ("10x the tables, idle cores", "10x tables idle cores", None, lambda x: x < 0.1, "under 0.1"),
    ("10x the tables, `status`, s", "10x tables status s", None, lambda x: x < 1, "under 1"),
    ("`up`, s", "up s", None, lambda x: x <= 20, "20 or less"),
    ("Loader alone, changes a CPU-second", "copy loader a CPU-second", None, lambda x: x >= 150e3, "150,000"),
    ("Loader alone, MB", "copy loader MB", None, lambda x: x < 1000, "under 1,000"),
    ("Loader into 10x the rows, to the drain", "10x copy loader a second", "drain cdcctl", lambda x: x >= 1, "1"),
    ("Loader into 10x the rows, MB", "10x copy loader MB", None, lambda x: x < 1000, "under 1,000"),
    ("`verify`, its rate to `COPY TO`'s", "copy verify", "copy limit", lambda x: x >= 0.2, "0.2 or more"),
    ("10x the backlog, rate", "10x drain cdcctl", "drain cdcctl", lambda x: x >= 1, "1 or more"),
    ("10x the backlog, memory", "10x drain MB", "drain MB", lambda x: x < 1.25, "flat"),
    ("10x the rows, rate", "10x copy cdcctl", "copy cdcctl", lambda x: x >= 1, "1 or more"),
    ("10x the rows, memory", "10x copy MB", "copy MB", lambda x: x < 1.25, "flat"),
    ("Idle, cores", "idle cores", None, lambda x: x < 0.1, "under 0.1"),
    ("Idle demo, with Postgres and a Flink job, cores", "demo cores", None, lambda x: x < 0.1, "under 0.1"),
]


def text(figures: Figures) -> str:
    lines = ["| sample | median (least to most) |", "| --- | --- |"]
    lines += [f"| {name} | {figures.spread(name)} |" for name in sorted(figures.samples)]
    lines += ["", "| work | median (least to most) | target |", "| --- | --- | --- |"]
    for label, name, to, holds, target in _TARGETS:
        with suppress(KeyError):  # That work has not been run.
            per = figures.median(to) if to else 1
            missed = ", **missed**" if holds and not holds(figures.median(name) / per) else ""
            lines.append(f"| {label} | {figures.spread(name, per)} | {target}{missed} |")
    return "\n".join(lines)


def draw(figures: Figures, path: Path) -> None:
    from matplotlib.figure import Figure

    panels = {
        "Drain a backlog: changes a second": ("drain", ["limit", "cdcctl", "stock"]),
        "First copy: rows a second": ("copy", ["limit", "dlt", "cdcctl", "stock"]),
        "Commit until visible: median ms (less is better)": ("latency p50", ["cdcctl", "stock"]),
    }
    chart = Figure(figsize=(7, 4.4), layout="constrained")
    heights = [len(names) for _, names in panels.values()]
    for axes, (title, (work, names)) in zip(chart.subplots(3, height_ratios=heights), panels.items(), strict=True):
        values = [figures.median(f"{work} {name}") for name in names]
        bars = axes.barh(names, values, color=["#2563eb" if name == "cdcctl" else "#9ca3af" for name in names])
        axes.bar_label(bars, map(_number, values), padding=4)
        axes.set_title(title, loc="left", fontsize=10, fontweight="bold")
        axes.set(xticks=[], xlim=(0, max(values) * 1.15))
        axes.tick_params(left=False)
        axes.invert_yaxis()
        axes.spines[:].set_visible(False)
    chart.savefig(path, dpi=110)
