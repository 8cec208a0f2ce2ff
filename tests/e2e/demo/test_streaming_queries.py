"""Jobs of both dialects against Postgres, through new copies and restarts."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from cdcctl.lifecycle.demo_database import JOB
from tests.support import streaming
from tests.support.command import eventually
from tests.support.streaming import QUERIES, assert_equal_to_postgres

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def mart(demo):
    demo.sql(streaming.SCHEMA)
    try:
        write(demo, seed=0)
        demo.run("flink", "submit", *streaming.save(demo, QUERIES))
        yield demo
    finally:
        if made := [name for name in QUERIES if name in demo.pipeline.home.config.read().jobs]:
            demo.run("flink", "remove", "--yes", *made)
        demo.sql("DROP SCHEMA mart CASCADE")
        demo.wait()


def write(demo, seed, count=300):
    with demo.source() as connection:
        streaming.write(connection, seed, count)


@contextmanager
def writing(demo, seed):
    """Writes go on from before the block until after it."""
    over = []

    def keep_writing():
        with demo.source() as connection:
            batch = 0
            while not over or batch < 20:
                streaming.write(connection, seed * 10**6 + (batch := batch + 1), 5)
                connection.execute("SELECT pg_sleep(0.05)")

    with ThreadPoolExecutor() as pool:
        writer = pool.submit(keep_writing)
        try:
            demo.wait()
            yield
        finally:
            over.append(True)
        writer.result()


def test_each_gets_its_key_and_equals_postgres(mart):
    keys = {job["name"]: job["key"] for job in mart.json("flink", "list")["jobs"] if job["name"] in QUERIES}
    assert keys == {
        "by_kind": ["kind"],
        "totals": [],
        "large": ["sale_id"],
        "joined": ["sale_id"],
        "per_shop": ["shop_id"],
        "pairs": ["shop_id", "Page"],
        "top_three": ["sale_id"],
        "unvisited": ["shop_id"],
        "busy": ["shop_id"],
        "cheapest": ["sale_id"],
        "flink_totals": [],
        "flink_top": ["sale_id"],
    }
    write(mart, seed=1)
    assert_equal_to_postgres(mart, QUERIES)
    verdicts = mart.json("verify", "streams.*")["tables"]
    assert {verdict["state"] for verdict in verdicts} == {"equal"}, verdicts
    assert len(verdicts) > len(QUERIES)


def checkpoints(demo):
    flink = demo.pipeline.runtime.flink
    return {job.name: flink.last_checkpoint(job.id)["id"] for job in flink.active_jobs()}


def pass_a_round(demo):
    report = demo.pipeline.home.report
    last = report.read().heartbeat_round
    eventually(lambda: report.read().heartbeat_round > last)


@pytest.mark.slow
def test_a_job_rests_until_a_table_that_it_reads_changes(mart):
    def is_at_rest():
        before = checkpoints(mart)
        pass_a_round(mart)
        after = checkpoints(mart)
        return all(after[job] == before[job] for job in ("totals", JOB))

    eventually(is_at_rest)
    before, ((sales,),) = checkpoints(mart), mart.sql("SELECT count(*) FROM mart.sales")
    # No `wait` prompts these, and the checkpoints that Flink takes unasked are too far apart to bring both.
    for left in (sales - 1, sales - 2):
        mart.sql("DELETE FROM mart.sales WHERE sale_id = (SELECT min(sale_id) FROM mart.sales)")
        eventually(lambda left=left: mart.rows("FROM streams.totals")[0][0] == left, seconds=25)
    assert checkpoints(mart)[JOB] <= before[JOB] + 1


def test_truncates_and_new_copies(mart):
    mart.sql("TRUNCATE mart.sales, mart.visits")
    assert_equal_to_postgres(mart, QUERIES)
    assert mart.rows("FROM streams.totals") == [[0, "0.00", None]]
    with writing(mart, seed=2):
        mart.run("table", "resync", "mart.*", "--yes")
    assert_equal_to_postgres(mart, QUERIES)


@pytest.mark.slow
@pytest.mark.parametrize(("service", "seed"), [("flink-taskmanager", 3), ("flink-jobmanager", 4)])
def test_a_killed_service(mart, service, seed):
    runs, pid = streaming.runs(mart), mart.pid(service)
    with writing(mart, seed):
        os.kill(pid, signal.SIGKILL)
        eventually(lambda: mart.pid(service) not in (None, pid))
    write(mart, seed)
    assert_equal_to_postgres(mart, QUERIES)
    assert streaming.runs(mart) == runs, "a job was rebuilt, and not resumed"


@pytest.mark.slow
def test_down_then_up(mart):
    runs = streaming.runs(mart)
    write(mart, seed=5)
    mart.run("down")
    assert all(list(mart.home.glob(f"data/checkpoints/{run}/savepoints/*/_metadata")) for run in runs.values())
    mart.run("up")
    write(mart, seed=6)
    assert_equal_to_postgres(mart, QUERIES)
    assert streaming.runs(mart) == runs, "a job was rebuilt, and not resumed"
