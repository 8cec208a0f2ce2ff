"""Each piece of work. It yields named samples, and fails unless the copy is exact."""

import bisect
import itertools
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from bench import data, dlt_copy, limit, ours
from bench.logical import Logical
from bench.meter import Usage, metered
from bench.ours import Ours
from bench.stock import Stock
from tests.support.command import Cdcctl, eventually, running
from tests.support.postgres import Server

Contestant = Ours | Stock | Logical
Samples = Iterator[tuple[str, float]]
Backlog = Callable[[Server, str, int], None]
_SEED_ROWS = 600
_numbers = itertools.count()


@dataclass(frozen=True)
class Size:
    changes: int
    rows: int
    tables: int
    seconds: int


def _table(source: Server, rows: int, *, wide: bool = False) -> str:
    name = f"orders_{next(_numbers)}"
    data.create(source, name, rows, wide=wide)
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
        yield f"{work} MB", usage.total_mb
        yield from ((f"{work} MB in {name}", mb) for name, mb in usage.peak_mb.items())
        yield from ((f"{work} µs in {name}", seconds * 1e6 / count) for name, seconds in usage.cpu_seconds.items())


def _services(contestant: Contestant) -> dict:
    return ours.processes(contestant.cdcctl) if contestant.name == "cdcctl" else {}


def drain(contestant: Contestant, size: Size, work: str = "drain", write: Backlog = data.write_backlog) -> Samples:
    table = _table(contestant.source, _SEED_ROWS)
    contestant.copy(table)
    contestant.pause(table)
    with limit.slot(contestant.source, table) as drain_to_file:
        write(contestant.source, table, size.changes)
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


def single_rows(contestant: Ours, size: Size, times: int) -> Samples:
    changes = times * size.changes // 5
    return drain(contestant, Size(changes, 0, 0, 0), named("single", times), data.write_single_rows)


def named(work: str, times: int) -> str:
    return work if times == 1 else f"{times}x {work}"


def wide_copy(contestant: Ours, size: Size, times: int) -> Samples:
    rows, work = times * size.rows // 10, named("wide", times)
    table = _table(contestant.source, rows, wide=True)
    contestant.settle(table)
    yield f"{work} limit", rows / limit.copy_seconds(contestant.source, table)
    with metered(_services(contestant)) as usage:
        contestant.copy(table)
    contestant.cdcctl.run("verify", table)
    _finish(contestant, table)
    yield f"{work} cdcctl", rows / usage.seconds
    yield f"{work} MB", usage.total_mb


def beside_a_large_table(contestant: Ours, size: Size, times: int) -> Samples:
    """What its copy does to another table's latency, and what its `verify` costs while it is written."""
    source, rows = contestant.source, times * size.rows
    small, large = _table(source, size.rows // 20 // 6 * 6), _table(source, rows)
    contestant.copy(small)
    with ThreadPoolExecutor(1) as pool, metered(_services(contestant)) as usage:
        copying = pool.submit(contestant.copy, large)
        latencies = _latencies(contestant, [small], 0, until=copying.done)
        copying.result()
    yield f"{named('during a copy', times)} p99", statistics.quantiles(latencies, n=100)[98]
    yield f"{named('during a copy', times)} MB", usage.total_mb

    def rows_scanned() -> int:
        time.sleep(1.5)  # A backend reports what it has read as it ends.
        return int(source.sql(f"SELECT seq_tup_read FROM pg_stat_user_tables WHERE relname = '{large}'")[0][0])

    with data.steady_load(source, [large]):
        before = rows_scanned()
        with metered(_services(contestant)) as verifying:
            contestant.cdcctl.run("verify", large)
        yield f"{named('busy verify', times)} scans", (rows_scanned() - before) / rows
    yield f"{named('busy verify', times)} s", verifying.seconds
    yield f"{named('busy verify', times)} MB", verifying.total_mb
    _finish(contestant, small)
    _finish(contestant, large)


def mend(contestant: Ours, size: Size) -> Samples:
    """100 rows change while the table is out of the publication."""
    source, rows, home = contestant.source, 5 * size.rows, contestant.pipeline.home
    table = _table(source, rows)

    def topic_bytes() -> int:
        return sum(file.stat().st_size for file in home.data("kafka").glob(f"*.{table}-0/*.log"))

    contestant.copy(table)
    copied = topic_bytes()
    changed = f"UPDATE {table} SET note = 'unseen' WHERE id % {rows // 100} = 0"
    source.sql(f"ALTER PUBLICATION {home.config.read().publication} DROP TABLE {table}; {changed}")
    with metered({}) as mending:
        contestant.cdcctl.wait(3600)
    yield "mend s", mending.seconds
    yield "mend bytes", topic_bytes() - copied
    yield "mend copy's bytes", copied
    _finish(contestant, table)


def up() -> Samples:
    with tempfile.TemporaryDirectory(prefix="cdcctl-bench-") as folder, ExitStack() as stack:
        with metered({}) as starting:
            demo = stack.enter_context(running(Cdcctl(Path(folder))))
        demo.wait()
    yield "up s", starting.seconds


def _latencies(
    contestant: Contestant, tables: Sequence[str], seconds: int, until: Callable[[], bool] = lambda: True
) -> list[float]:
    """For each commit to the first table, the milliseconds until a query returned its row."""
    seen: list[tuple[int, float]] = []
    with data.steady_load(contestant.source, tables) as commits:
        time.sleep(seconds / 6)  # To warm up.
        first, end = len(commits), time.monotonic() + seconds
        last = None
        while last is None or seen[-1][0] < commits[last][0]:
            seen.append((contestant.newest(tables[0]), time.monotonic()))
            last = len(commits) - 1 if last is None and time.monotonic() > end and until() else last
            time.sleep(0.02)
    return [(seen[bisect.bisect_left(seen, (top,))][1] - at) * 1000 for top, at in commits[first + 1 : last + 1]]


def latency(contestant: Contestant, size: Size, times: int = 1) -> Samples:
    table, work = _table(contestant.source, times * size.rows // 20 // 6 * 6), named("latency", times)
    contestant.copy(table)
    with metered(_services(contestant)) as usage:
        cuts = statistics.quantiles(_latencies(contestant, [table], size.seconds), n=100)
    _finish(contestant, table)
    yield f"{work} p50 {contestant.name}", cuts[49]
    yield f"{work} p99 {contestant.name}", cuts[98]
    if usage.peak_mb:
        yield f"{work} MB", usage.total_mb


def many_tables(contestant: Ours, size: Size, times: int, runs: int) -> Samples:
    """All are written; or with ten times as many, 50 of them."""
    schema, work = f"many_{next(_numbers)}", named("tables", times)
    contestant.source.sql(f"CREATE SCHEMA {schema}")
    tables = [f"{schema}.t{number}" for number in range(times * size.tables)]
    written = tables if times == 1 else tables[:50]
    data.create_many(contestant.source, tables, _SEED_ROWS)
    contestant.settle(schema)
    with metered({}) as starting:
        contestant.copy(f"{schema}.*")
    yield f"{work} start", starting.seconds
    for _ in range(runs):
        with metered(_services(contestant)) as usage:
            latencies = _latencies(contestant, written, size.seconds)
        yield f"{work} p50", statistics.median(latencies)
        yield f"{work} worst", max(latencies)
        yield f"{work} MB", usage.total_mb
    contestant.settle(schema)
    with metered({}) as asking:
        contestant.cdcctl.run("status")
    yield f"{work} status s", asking.seconds
    if times > 1:
        yield from idle(contestant.cdcctl, size, f"{work} idle")
    for table in tables:
        _require_exact(contestant, table)


def idle(cdcctl: Cdcctl, size: Size, work: str) -> Samples:
    with metered(ours.processes(cdcctl)) as usage:
        time.sleep(2 * size.seconds)  # In full, as long as a resting job's checkpoints are apart.
    yield f"{work} cores", sum(usage.cpu_seconds.values()) / usage.seconds
    yield from ((f"{work} cores in {name}", seconds / usage.seconds) for name, seconds in usage.cpu_seconds.items())
    yield f"{work} MB", usage.total_mb


def copy_by_dlt(source: Server, work: str, rows: int) -> Samples:
    table = _table(source, rows, wide=work.endswith("wide"))
    for back_end in dlt_copy.BACK_ENDS if work == "copy" else dlt_copy.BACK_ENDS[:1]:
        yield f"{work} dlt {back_end}", rows / dlt_copy.copy_seconds(source, table, back_end)
    source.sql(f"DROP TABLE {table}")
