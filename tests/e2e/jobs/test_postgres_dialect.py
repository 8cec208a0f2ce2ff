"""What a job in Postgres's SQL does beyond giving the same answer."""

import pytest

from cdcctl.clients.kafka import Record
from tests.support.command import eventually
from tests.support.samples import SAMPLES
from tests.support.streaming import assert_equal_to_postgres, runs, save, submit
from tests.support.writing import writing

ITEMS = """
    CREATE TABLE items (id int PRIMARY KEY, colour text, price numeric, stock int, sold timestamptz, tags text[]);
    INSERT INTO items SELECT n, 'c' || n % 3, n * 9.5, n,
        '2024-03-30 23:30+00'::timestamptz + n * interval '1 day', '{a}'
    FROM generate_series(1, 20) n"""


def listed(cdcctl, name):
    return next(job for job in cdcctl.json("flink", "list")["jobs"] if job["name"] == name)


def test_a_failing_row_is_named_and_the_job_recovers_when_it_is_mended(lab):
    lab.sql(f"{ITEMS}; UPDATE items SET stock = 0 WHERE id = 3")
    jobs = {
        "shares": "SELECT id, 100 / stock AS share, stock + 2147483000 AS large FROM items",
        "guarded": "SELECT * FROM (SELECT id, stock, 100 / stock AS share FROM items) AS shares WHERE stock > 0",
        "named": "-- key: Stock\nSELECT stock, colour FROM items",
        "flink_named": "-- key: stock\nSELECT `stock`, colour FROM items WHERE id <> 3",
    }
    lab.sql("UPDATE items SET stock = 3 WHERE id = 3")
    assert [job["dialect"] for job in submit(lab, jobs).values()] == ["postgres"] * 3 + ["flink"]
    assert_equal_to_postgres(lab, jobs)
    before = runs(lab)

    lab.sql("UPDATE items SET stock = 0 WHERE id = 7; UPDATE items SET stock = 9 WHERE id = 8")
    stopped = lab.wait().stopped
    assert stopped.pop("streams.shares").startswith("Division by zero, for the row with items.id = 7.")
    assert sorted(stopped) == ["streams.flink_named", "streams.named"]
    assert all('row of the result has the key {"stock":9}' in reason for reason in stopped.values())
    assert listed(lab, "shares")["state"] == "failed" and not lab.json("status", code=4)["healthy"]
    assert not lab.json("verify", "shares", code=4)["equal"]

    lab.sql("UPDATE items SET stock = 700 WHERE id = 7; UPDATE items SET stock = 8 WHERE id = 8")
    assert next(iter(lab.wait().stopped.values())).startswith("Integer out of range, for the row with items.id = 7.")
    lab.sql("DELETE FROM items WHERE id = 7")
    assert_equal_to_postgres(lab, jobs)
    assert runs(lab) == before


@pytest.mark.slow
def test_a_job_follows_the_views_and_the_jobs_that_it_reads(lab):
    lab.sql(f"{ITEMS}; CREATE VIEW dear AS SELECT * FROM items WHERE price > 100")
    days = (
        "SELECT date_trunc('day', sold) AS day, colour, max(price) AS most, avg(stock) AS mean FROM Dear GROUP BY 1, 2"
    )
    colours = "SELECT colour, sum(most) AS total, array_agg(day ORDER BY day) AS days FROM {} GROUP BY colour"
    submit(lab, {"colours": colours.format("streams.days"), "days": days})
    for change in ("SELECT", "CREATE OR REPLACE VIEW dear AS SELECT * FROM items WHERE price < 100"):
        lab.sql(change)
        assert_equal_to_postgres(lab, {"days": days, "colours": colours.format(f"({days}) AS days")})
        assert lab.json("verify", "streams.*")["equal"]

    before, days = runs(lab), days.replace("max(price)", "min(price) - 1")
    lab.sql("CREATE VIEW other AS SELECT 1; ALTER TABLE items ADD note text")
    lab.wait()
    assert runs(lab) == before
    submit(lab, {"days": days})
    assert_equal_to_postgres(lab, {"days": days, "colours": colours.format(f"({days}) AS days")})
    lab.sql("DROP VIEW dear")
    assert ['relation "dear" does not exist' in reason for reason in lab.wait().stopped.values()] == [True, True]


@pytest.mark.slow
def test_the_old_result_stays_until_the_new_one_has_caught_up(lab):
    lab.sql(f"{ITEMS}; UPDATE items SET stock = 0 WHERE id = 5")
    submit(lab, {"total": "SELECT count(*) AS n FROM items"})
    lab.wait()
    submit(lab, {"total": "SELECT sum(20 / stock) AS m FROM items"})
    assert list(lab.wait().stopped) == ["streams.total"]
    assert lab.json("query", "FROM streams.total") == {"columns": ["n"], "rows": [[20]]}
    lab.sql("UPDATE items SET stock = 20")
    seen = []
    eventually(
        lambda: (
            seen.append(lab.rows("SELECT COLUMNS(*)::text, alias(COLUMNS(*)) FROM streams.total"))
            or seen[-1] != [["20", "n"]]
        )
    )
    assert seen[-1] == [["20", "m"]]


@pytest.mark.slow
def test_verify_repairs_a_job_and_does_not_call_a_skipped_one_equal(lab):
    lab.sql(ITEMS)
    submit(lab, {"stock": "SELECT colour, sum(stock) AS n FROM items GROUP BY 1"})
    lab.wait()
    lab.pipeline.runtime.kafka.send("stock", [Record(b'{"colour":"c1"}', b'{"colour":"c1","n":1}')])
    eventually(lambda: ["c1", 1] in lab.rows("FROM streams.stock"))
    assert lab.json("verify", "stock", code=4)["tables"][0]["differences"][0]["key"] == {"colour": "c1"}
    assert lab.json("verify", "stock", "--repair")["tables"][0]["state"] == "repaired"
    assert lab.json("verify")["equal"]

    told = lab.run(
        "flink", "submit", *save(lab, {"days": "SELECT id, DATE_FORMAT(sold, 'yyyy') AS y FROM items"})
    ).stdout
    assert "with Flink's meaning" in told and "flink" in lab.run("flink", "list").stdout
    verdict = lab.json("verify", "days")
    assert (verdict["equal"], verdict["tables"][0]["state"]) == (False, "skipped")


def test_every_value_reaches_the_warehouse_as_its_own_type(lab):
    columns = {f"c{at}": type_ for at, type_ in enumerate(SAMPLES)}
    lab.sql(f"CREATE TABLE typed (id int PRIMARY KEY, {', '.join(map(' '.join, columns.items()))})")
    with lab.source() as source:
        for row in range(max(map(len, SAMPLES.values()))):
            values = [next(iter(SAMPLES[type_][row:]), None) for type_ in columns.values()]
            source.execute(f"INSERT INTO typed VALUES ({row}{', %s' * len(values)})", values)
    jobs = {"typed": "SELECT * FROM typed", "halves": "SELECT id, id / 7.0 AS share, id * 0.50 AS half FROM typed"}
    submit(lab, jobs)
    assert_equal_to_postgres(lab, jobs)
    assert lab.json("verify")["equal"]
    assert [row[1] for row in lab.rows("DESCRIBE streams.halves")] == ["INTEGER", "DECIMAL(38,20)", "DECIMAL(38,2)"]


def test_a_join_shows_only_whole_transactions(lab):
    lab.sql("""
        CREATE TABLE given (id int PRIMARY KEY, n bigint); CREATE TABLE taken (id int PRIMARY KEY, n bigint);
        INSERT INTO given SELECT generate_series(1, 2000), 0; INSERT INTO taken TABLE given""")
    submit(
        lab, {"pairs": "-- key: id\nSELECT id, g.n AS given, t.n AS taken FROM given g FULL JOIN taken t USING (id)"}
    )
    lab.wait()
    seen, sums = set(), "SELECT count(*), sum(given), sum(taken), count(DISTINCT given) FROM streams.pairs"
    both = "UPDATE given SET n = n + 1; UPDATE taken SET n = n - 1"
    with writing(lab.source, both, pause=0.1):
        eventually(lambda: seen.add(tuple(*lab.rows(sums))) or len(seen) > 8)
    assert all((rows, given + taken, values) == (2000, 0, 1) for rows, given, taken, values in seen)
