"""Runs the benchmark, or some of it, and reports on the newest samples of each piece of work."""

import argparse
import json
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from bench import data, iceberg, logical, ours, pricing, report, stock, works
from bench.works import Samples, Size
from tests.support.command import Cdcctl

FULL, SHORT = Size(1_000_000, 2_000_000, 200, 30), Size(100_000, 240_000, 20, 10)
WORKS = (
    "idle",
    "copy",
    "drain",
    "latency",
    "10x-latency",
    "10x-drain",
    "10x-copy",
    "single",
    "10x-single",
    "wide",
    "10x-wide",
    "large",
    "10x-large",
    "mend",
    "history",
    "tables",
    "10x-tables",
    "up",
    "demo",
    "scattered",
    "scans",
    "pricing",
)
_RESULTS = Path(__file__).with_name("results.json")
# The JVMs are still compiling for a while after they start.
_SETTLING_SECONDS = 60


_SCALED = {"single": works.single_rows, "wide": works.wide_copy, "large": works.beside_a_large_table}


def _scales(work: str, wanted: list[str], runs: int) -> list[int]:
    return [1] * runs * (work in wanted) + [10] * (f"10x-{work}" in wanted)


def _cdcctl(wanted: list[str], size: Size, runs: int) -> Samples:
    if set(wanted) - {"tables", "10x-tables", "up", "demo", "scattered", "scans", "pricing"}:
        with data.database() as source, ours.started(source) as cdcctl:
            contestant = ours.Ours(source, cdcctl)
            if "idle" in wanted:
                yield from _idle(cdcctl, size, runs, "idle")
            yield from _contest(contestant, wanted, size, runs)
            if "10x-latency" in wanted:
                yield from works.latency(contestant, size, 10)
            if "10x-drain" in wanted:
                yield from works.ten_times_the_backlog(contestant, size)
            if "10x-copy" in wanted:
                yield from works.ten_times_the_rows(contestant, size)
            for name, work in _SCALED.items():
                for times in _scales(name, wanted, runs):
                    yield from work(contestant, size, times)
            if "mend" in wanted:
                yield from works.mend(contestant, size)
            if "history" in wanted:
                cdcctl.run("up", CDCCTL_HISTORY="*")
                for _ in range(runs):
                    yield from works.drain(contestant, size, "history")
    # On a stack of its own: the memory that its topics leave behind would be taken for another work's.
    for times in _scales("tables", wanted, 1):
        with data.database() as source, ours.started(source) as cdcctl:
            yield from works.many_tables(ours.Ours(source, cdcctl), size, times, runs)
    for _ in range(runs if "up" in wanted else 0):
        yield from works.up()
    if "demo" in wanted:
        with ours.started(None) as demo:
            yield from _idle(demo, size, runs, "demo")
    if "pricing" in wanted:
        yield from pricing.pricing(size, runs)


def _idle(cdcctl: Cdcctl, size: Size, runs: int, work: str) -> Samples:
    time.sleep(_SETTLING_SECONDS)
    for _ in range(runs):
        yield from works.idle(cdcctl, size, work)


def _contest(contestant: works.Contestant, wanted: list[str], size: Size, runs: int) -> Samples:
    for work in (works.copy, works.drain, works.latency):
        for _ in range(runs if work.__name__ in wanted else 0):
            yield from work(contestant, size)


def _stock(wanted: list[str], size: Size, runs: int) -> Samples:
    with data.database() as source, stock.started(source) as contestant:
        yield from _contest(contestant, wanted, size, runs)


def _into_postgres(wanted: list[str], size: Size, runs: int) -> Samples:
    with data.database() as source, data.database() as target, ours.started(source, target.url()) as cdcctl:
        yield from _contest(ours.OursInPostgres(source, cdcctl, target), wanted, size, runs)


def _into_iceberg(wanted: list[str], size: Size, runs: int) -> Samples:
    if {"drain", "copy"} & set(wanted):
        with data.database() as source, ours.started(source, "iceberg") as cdcctl:
            yield from _contest(ours.Ours(source, cdcctl), [work for work in wanted if work != "latency"], size, runs)
    for _ in range(runs if "drain" in wanted else 0):
        yield from iceberg.upsert(size)
    if "scattered" in wanted:
        yield from iceberg.scattered_updates(size, runs)
    if "scans" in wanted:
        yield from iceberg.scans(size)


def _logical(wanted: list[str], size: Size, runs: int) -> Samples:
    with data.database() as source, logical.started(source) as contestant:
        yield from _contest(contestant, wanted, size, runs)


def _dlt(wanted: list[str], size: Size, runs: int) -> Samples:
    with data.database() as source:
        for work, rows in (("copy", size.rows), ("wide", size.rows // 10)):
            for times in _scales(work, wanted, runs):
                yield from works.copy_by_dlt(source, works.named(work, times), times * rows)


CONTESTANTS = {
    "cdcctl": _cdcctl,
    "into-postgres": _into_postgres,
    "into-iceberg": _into_iceberg,
    "logical": _logical,
    "stock": _stock,
    "dlt": _dlt,
}


def _collected(samples: Samples) -> Iterator[dict[str, list[float]]]:
    found = defaultdict(list)
    for name, value in samples:
        print(f"{name}: {value:,.3f}", file=sys.stderr)
        found[name].append(value)
        yield found


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("--short", action="store_true", help="about a tenth of the data, once")
    parser.add_argument("--runs", type=int, help="of each contest, and of idling; 3, or 1 with --short")
    parser.add_argument("--who", nargs="*", choices=list(CONTESTANTS), default=list(CONTESTANTS))
    parser.add_argument("--work", nargs="+", choices=WORKS, default=list(WORKS))
    parser.add_argument("--chart", type=Path, help="draw the contests in this file")
    asked = parser.parse_args()
    form, size = ("short", SHORT) if asked.short else ("full", FULL)
    results = json.loads(_RESULTS.read_text()) if _RESULTS.exists() else {}
    for who in asked.who:
        for found in _collected(CONTESTANTS[who](asked.work, size, asked.runs or (1 if asked.short else 3))):
            results.setdefault(form, {}).setdefault(who, {}).update(found)
            _RESULTS.write_text(json.dumps(results, indent=1))
    figures = report.Figures(results.get(form, {}))
    print(report.text(figures))
    if asked.chart:
        report.draw(figures, asked.chart)


if __name__ == "__main__":
    main()
