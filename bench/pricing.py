"""The pricing example's rate and state, with half of all flats and half of all market events in one segment."""

import json
import time
from datetime import UTC, datetime, timedelta

from bench import ours
from bench.works import Samples, Size
from cdcctl.clients.flink_metrics import FlinkMetrics, JobCounts
from cdcctl.clients.kafka import Record
from tests.support.command import Cdcctl, eventually
from tests.support.pricing import Pricing

_SEGMENTS, _NIGHTS = 18, 30
# The engine alone: an emulator of DynamoDB would set the pace.
_JOB = """\
# /// script
# [tool.cdcctl.topics]
# market-prices = {}
# ///
import json
from datetime import timedelta

import engine


def build(job):
    market = job.topic("market-prices", out_of_order=timedelta(seconds=30)).map(lambda record: json.loads(record.value))
    lines = job.table("invoice_lines", "line_id", "flat_id", "amount")
    engine.decisions(job, job.table("flats", "flat_id", "segment"), lines, market).map(len)
"""
_FILL = """
    TRUNCATE flats CASCADE;
    INSERT INTO flats SELECT n, '', CASE n % 2 WHEN 0 THEN 0 ELSE 1 + n / 2 % 17 END FROM generate_series(1, {}) AS n;
    INSERT INTO invoice_lines (flat_id, description, amount) SELECT flat_id, '', 2000 + flat_id % 3000 FROM flats"""


def _counts(cdcctl: Cdcctl) -> JobCounts:
    run = cdcctl.pipeline.home.job_states.read().jobs["alone"].run
    return FlinkMetrics(cdcctl.pipeline.runtime.flink).read({run.flink_id: True})["alone"]


def _event(segment: str, number: int) -> bytes:
    now = datetime.now(UTC)
    night = (now.date() + timedelta(days=1 + number % _NIGHTS)).isoformat()
    event = {"event_id": f"{number:09}", "segment": segment, "night": night, "price": f"{80 + number % 90}.00"}
    return json.dumps(event | {"observed_at": now.isoformat()}).encode()


def _decisions_a_second(cdcctl: Cdcctl, events: list[tuple[int, int]]) -> float:
    """Each event is a segment and a number."""
    flats = dict(cdcctl.sql("SELECT segment::int, count(*) FROM flats GROUP BY 1"))
    wanted = sum(flats[segment] for segment, _ in events)
    records = [Record(None, _event(str(segment), number)) for segment, number in events]
    before, started = _counts(cdcctl).own.get("decisions", 0), time.monotonic()
    cdcctl.pipeline.runtime.kafka.send("market-prices", records)
    eventually(lambda: _counts(cdcctl).own.get("decisions", 0) >= before + wanted, 900)
    return wanted / (time.monotonic() - started)


def _engine(cdcctl: Cdcctl, flats: int, size: Size, runs: int) -> Samples:
    cdcctl.sql(_FILL.format(flats))
    cdcctl.run("flink", "submit", "pricing/alone.py")
    cdcctl.wait(900)
    _decisions_a_second(cdcctl, [(segment, night) for segment in range(_SEGMENTS) for night in range(_NIGHTS)])
    for _ in range(runs):
        # An event then reprices about a quarter of all flats.
        numbers = range(4 * size.changes // flats)
        events = [(number % 2 * (1 + number // 2 % (_SEGMENTS - 1)), number // 2) for number in numbers]
        yield f"pricing {flats} flats, decisions a second", _decisions_a_second(cdcctl, events)
    cdcctl.run("flink", "stop", "alone")
    state = cdcctl.pipeline.runtime.checkpoints().glob("*alone*/savepoints/*/*")
    yield f"pricing {flats} flats, state MB", sum(path.stat().st_size for path in state) / 1e6
    cdcctl.run("flink", "remove", "alone", "--yes")


def _into_the_emulator(cdcctl: Cdcctl, size: Size) -> Samples:
    pricing = Pricing(cdcctl)
    eventually(lambda: time.sleep(2) or pricing.is_right(), 300)
    with cdcctl.start("flink", "run", "pricing", "load", "--rate", 100, "--duration", size.seconds):
        time.sleep(size.seconds / 3)
        before, started = pricing.write_count(), time.monotonic()
        time.sleep(size.seconds / 2)
        yield (
            "pricing into the emulator, decisions a second",
            (pricing.write_count() - before) / (time.monotonic() - started),
        )


def pricing(size: Size, runs: int) -> Samples:
    with ours.started(None) as cdcctl:
        cdcctl.run("flink", "example", "pricing")
        yield from _into_the_emulator(cdcctl, size)
        cdcctl.run("flink", "remove", "pricing", "--yes")
        cdcctl.run("flink", "example", "pricing", "--copy", ".")
        (cdcctl.folder / "pricing/alone.py").write_text(_JOB)
        for flats in (100, 10_000):
            yield from _engine(cdcctl, flats, size, runs)
