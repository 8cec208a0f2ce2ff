"""Drawn expressions and queries, and TPC-H's, as jobs beside Postgres after inserts, updates and deletes."""

import random
from contextlib import suppress

import psycopg
import pytest

from tests.support import expressions, queries, tpch
from tests.support.exactness import job_differences
from tests.support.streaming import assert_equal_to_postgres, submit

SAMPLES = 30


def guarded(source, expression):
    """For the rows that Postgres does not fail for, as text, which shows a difference of scale or padding too."""
    failing = [number for number, _, failure in expressions.tried(source, expression) if failure]
    return (
        len(failing) < SAMPLES and f"CASE WHEN sample <> ALL ('{{{str(failing)[1:-1]}}}') THEN concat({expression}) END"
    )


@pytest.mark.parametrize(("seed", "count"), [(11, 200), pytest.param(12, 2600, marks=pytest.mark.slow)])
def test_expressions(lab, seed, count):
    chance = random.Random(seed)
    with lab.source() as source:
        expressions.make_samples(source, seed, SAMPLES)
        source.execute(
            "CREATE TABLE edges AS SELECT sample AS id, * FROM samples; ALTER TABLE edges ADD PRIMARY KEY (id)"
        )
        usable = list(filter(None, (guarded(source, each) for each in expressions.drawn(seed, count))))
        assert len(usable) > 0.8 * count
        print(f"{len(usable)} expressions")
        picks = [f"{each} AS e{number}" for number, each in enumerate(usable)]
        jobs = {
            f"part_{at}": f"SELECT id, {', '.join(picks[at : at + 400])} FROM edges" for at in range(0, len(picks), 400)
        }
        submit(lab, jobs)
        columns = ", ".join(["sample", *expressions.COLUMNS])
        for _ in range(2):
            assert_equal_to_postgres(lab, jobs)
            for key in chance.sample(range(2 * SAMPLES), SAMPLES):
                other = f"FROM samples WHERE sample = {chance.randrange(SAMPLES)}"
                source.execute(f"UPDATE edges SET ({columns}) = (SELECT * {other}) WHERE id = {key}")
                source.execute(f"INSERT INTO edges SELECT {key}, * {other} ON CONFLICT DO NOTHING")
                source.execute(f"DELETE FROM edges WHERE id = {chance.randrange(2 * SAMPLES)}")
    assert_equal_to_postgres(lab, jobs)


def can_plan(source, query):
    """Postgres has no way to run some full joins."""
    with suppress(psycopg.errors.FeatureNotSupported):
        return source.execute(f"EXPLAIN {queries.as_one_job([query])}")


@pytest.mark.parametrize(("seed", "count"), [(1, 33), *(pytest.param(n, 132, marks=pytest.mark.slow) for n in (2, 3))])
def test_queries(lab, seed, count):
    with lab.source() as source:
        source.execute(queries.TABLES)
        drawn = [query for query in queries.drawn(seed, count) if can_plan(source, query)]
        parts = {f"part_{at}": drawn[at : at + 33] for at in range(0, len(drawn), 33)}
        for name, part in parts.items():
            job = queries.as_one_job(part)
            submit(lab, {name: job})
            for step in range(4):
                assert not lab.wait().stopped
                lacking, extra = job_differences(lab, source, name, job)
                assert not {part[int(row[0])]: row for row in lacking + extra}
                source.execute("TRUNCATE one, two, bag") if step == 3 else queries.write(source, seed * 10 + step, 60)
            lab.run("flink", "remove", name, "--yes")


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_tpch(lab, tmp_path):
    with lab.source() as source:
        tpch.load(source, tmp_path)
        jobs = tpch.queries(source)
    submit(lab, jobs)
    lab.wait(900)
    assert_equal_to_postgres(lab, jobs)
    lab.sql("""
        DELETE FROM lineitem WHERE l_orderkey % 50 = 1;
        UPDATE lineitem SET l_quantity = 50, l_discount = 0.06, l_receiptdate = l_commitdate + 1
        WHERE l_orderkey % 40 = 2;
        INSERT INTO orders SELECT -o_orderkey, o_custkey + 1, o_orderstatus, o_totalprice, o_orderdate, o_orderpriority,
            o_clerk, o_shippriority, o_comment FROM orders WHERE o_orderkey < 2000;
        UPDATE supplier SET s_nationkey = 20 WHERE s_suppkey % 9 = 0;
        UPDATE part SET p_brand = 'Brand#23', p_container = 'MED BOX' WHERE p_partkey % 100 = 0;
        UPDATE partsupp SET ps_supplycost = ps_supplycost / 2 WHERE ps_suppkey % 7 = 0""")
    lab.wait(900)
    assert_equal_to_postgres(lab, jobs)
    assert not [name for name in jobs if not lab.rows(f"FROM streams.{name} LIMIT 1")]
    assert lab.json("verify")["equal"]
