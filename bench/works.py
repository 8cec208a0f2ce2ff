"""Each piece of work. It yields named samples, and fails unless the copy is exact."""

import bisect
import itertools
import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bench import data, dlt_copy, limit, ours
from bench.logical import Logical
from bench.meter import Usage, metered
from bench.ours import Ours
from bench.stock import Stock
from tests.support.command import Cdcctl, eventually
from tests.support.postgres import Server

Contestant = Ours | Stock | Logical
Samples = Iterator[tuple[str, float]]
_SEED_ROWS = 600
_numbers = itertools.count()


@dataclass(frozen=True)
class Size:
    changes: int
    rows: int
    tables: int
    seconds: int


def _table(source: Server, rows: int) -> str:
    name = f"orders_{next(_numbers)}"
    data.create(source, name, rows)
    return name


def _require_exact(contestant: Contestant, table: str) -> None:
    expected = list(contestant.source.sql(data.POSTGRES_CHECKSUM.format(table))[0])
    assert contestant.checksum(table) == expected, f"{contestant.name}'s copy of {table} is not exact"


def _finish(contestant: Contestant, table: str) -> None:
    contestant.settle(table)
    _require_exact(contestant, table)
    contestant.drop(table)
    contestant.source.sql(f"DROP TABLE {table}")


def _costs(work: str, usage: Usage, count: int) -> Samples:
    if usage.peak_mb:
        yield f"{work} MB", sum(usage.peak_mb.values())
        yield from ((f"{work} MB in {name}", mb) for name, mb in usage.peak_mb.items())
        yield from ((f"{work} µs in {name}", seconds * 1e6 / count) for name, seconds in usage.cpu_seconds.items())


def _services(contestant: Contestant) -> dict:
    return ours.processes(contestant.cdcctl) if contestant.name == "cdcctl" else {}


def drain(contestant: Contestant, size: Size, work: str = "drain") -> Samples:
    table = _table(contestant.source, _SEED_ROWS)
    contestant.copy(table)
    contestant.pause(table)
    with limit.slot(contestant.source, table) as drain_to_file:
        data.write_backlog(contestant.source, table, size.changes)
        yield f"{work} limit", size.changes / drain_to_file()
    with metered(_services(contestant)) as usage:
        contestant.drain(table)
    _finish(contestant, table)
    yield f"{work} {contestant.name}", size.changes / usage.seconds
    yield from _costs(work, usage, size.changes)


def copy(contestant: Contestant, size: Size, work: str = "copy") -> Samples:
    table = _table(contestant.source, size.rows)
    if isinstance(contestant, Ours):
        contestant.settle(table)
    yield f"{work} limit", size.rows / limit.copy_seconds(contestant.source, table)
    with metered(_services(contestant)) as usage:
        contestant.copy(table)
    yield f"{work} {contestant.name}", size.rows / usage.seconds
    yield from _costs(work, usage, size.rows)
    if contestant.name == "cdcctl":
        with metered({}) as verifying:
            contestant.cdcctl.run("verify", table)
        yield f"{work} verify", size.rows / verifying.seconds
        yield from _loader_alone(contestant, table, size, f"{work} loader")
    _finish(contestant, table)


def _loader_alone(contestant: Ours, table: str, size: Size, work: str) -> Samples:
    """The changes wait in Kafka while the loader is frozen, so that it then has the machine to itself."""
    runtime, topic = contestant.pipeline.runtime, contestant.cdcctl.table("public", table).topic
    runtime.stop(["watchdog", "keeper"])
    serial = contestant.pipeline.warehouse().positions()[topic].serial + size.changes
    runtime.signal("loader", "STOP")
    data.write_backlog(contestant.source, table, size.changes)
    ((end,),) = contestant.source.sql("SELECT pg_current_wal_lsn()")
    eventually(lambda: contestant.source.sql(f"SELECT 1 FROM pg_stat_replication WHERE flush_lsn >= '{end}'"), 600)
    with metered({"loader": _services(contestant)["loader"]}) as usage:
        runtime.signal("loader", "CONT")
        eventually(lambda: contestant.pipeline.warehouse().positions()[topic].serial >= serial, 600)
    runtime.start(["keeper", "watchdog"])
    yield f"{work} a CPU-second", size.changes / usage.cpu_seconds["loader"]
    yield f"{work} a second", size.changes / usage.seconds
    yield f"{work} MB", usage.peak_mb["loader"]


def ten_times_the_backlog(contestant: Ours, size: Size) -> Samples:
    return drain(contestant, Size(10 * size.changes, 0, 0, 0), "10x drain")


def ten_times_the_rows(contestant: Ours, size: Size) -> Samples:
    return copy(contestant, Size(size.changes, 10 * size.rows, 0, 0), "10x copy")


def _latencies(contestant: Contestant, tables: Sequence[str], seconds: int) -> list[float]:
    """For each commit to the first table, the milliseconds until a query returned its row."""
    seen: list[tuple[int, float]] = []
    with data.steady_load(contestant.source, tables) as commits:
        time.sleep(seconds / 6)  # To warm up.
        first, end = len(commits), time.monotonic() + seconds
        last = None
        while last is None or seen[-1][0] < commits[last][0]:
            seen.append((contestant.newest(tables[0]), time.monotonic()))
            last = len(commits) - 1 if last is None and time.monotonic() > end else last
            time.sleep(0.02)
    return [(seen[bisect.bisect_left(seen, (top,))][1] - at) * 1000 for top, at in commits[first + 1 : last + 1]]


def latency(contestant: Contestant, size: Size) -> Samples:
    table = _table(contestant.source, size.rows // 20 // 6 * 6)
    contestant.copy(table)
    cuts = statistics.quantiles(_latencies(contestant, [table], size.seconds), n=100)
    _finish(contestant, table)
    yield f"latency p50 {contestant.name}", cuts[49]
    yield f"latency p99 {contestant.name}", cuts[98]


def many_tables(contestant: Ours, size: Size) -> Samples:
    schema = f"many_{next(_numbers)}"
    contestant.source.sql(f"CREATE SCHEMA {schema}")
    tables = [f"{schema}.t{number}" for number in range(size.tables)]
    for table in tables:
        data.create(contestant.source, table, _SEED_ROWS)
    with metered({}) as starting:
        contestant.copy(f"{schema}.*")
    with metered(_services(contestant)) as usage:
        latencies = _latencies(contestant, tables, size.seconds)
    contestant.settle(schema)
    for table in tables:
        _require_exact(contestant, table)
    contestant.drop(f"{schema}.*")
    yield "tables start", starting.seconds
    yield "tables p50", statistics.median(latencies)
    yield "tables worst", max(latencies)
    yield "tables MB", sum(usage.peak_mb.values())


def idle(cdcctl: Cdcctl, size: Size, work: str) -> Samples:
    with metered(ours.processes(cdcctl)) as usage:
        time.sleep(2 * size.seconds)  # In full, as long as a resting job's checkpoints are apart.
    yield f"{work} cores", sum(usage.cpu_seconds.values()) / usage.seconds
    yield from ((f"{work} cores in {name}", seconds / usage.seconds) for name, seconds in usage.cpu_seconds.items())
    yield f"{work} MB", sum(usage.peak_mb.values())


def copy_by_dlt(source: Server, size: Size) -> Samples:
    table = _table(source, size.rows)
    for back_end in dlt_copy.BACK_ENDS:
        yield f"copy dlt {back_end}", size.rows / dlt_copy.copy_seconds(source, table, back_end)
    source.sql(f"DROP TABLE {table}")
