"""Tables, queries and seeded writes for the tests of streaming SQL."""

import random
from decimal import Decimal

import psycopg

from tests.support.exactness import job_differences

SCHEMA = """
    CREATE SCHEMA mart;
    CREATE TABLE mart.shops (shop_id int PRIMARY KEY, city text, opened date NOT NULL);
    CREATE TABLE mart.sales (
        sale_id int PRIMARY KEY, shop_id int, units int NOT NULL, amount numeric(12, 2), kind text, sold_at timestamp);
    CREATE TABLE mart.visits (shop_id int, "Page" text);
    ALTER TABLE mart.visits REPLICA IDENTITY FULL"""

# Each runs in Postgres too. Backticks put one in Flink's SQL, and stand for double quotes there.
QUERIES = {
    "by_kind": "SELECT kind, count(*) AS n, sum(units) AS units, avg(units) AS mean FROM sales GROUP BY kind",
    "totals": "SELECT count(*) AS n, coalesce(sum(amount), 0) AS amount, max(sold_at) AS latest FROM mart.sales",
    "large": "SELECT sale_id, amount * 2 AS twice, upper(kind) AS kind FROM sales WHERE amount > 40 OR kind IS NULL",
    "joined": "SELECT * FROM sales JOIN shops USING (shop_id) ORDER BY sale_id",
    "per_shop": """
        SELECT h.shop_id, count(s.sale_id) AS n, min(s.amount) AS least_amount, count(DISTINCT s.kind) AS kinds
        FROM shops h LEFT JOIN sales s ON s.shop_id = h.shop_id GROUP BY h.shop_id""",
    "pairs": 'SELECT DISTINCT shop_id, "Page" FROM visits',
    "top_three": """
        SELECT shop_id, place, sale_id, amount FROM (
            SELECT shop_id, sale_id, amount,
                   row_number() OVER (PARTITION BY shop_id ORDER BY amount DESC, sale_id) AS place
            FROM sales) AS ranked
        WHERE place <= 3""",
    "unvisited": """
        SELECT shop_id, city, opened FROM shops h
        WHERE NOT EXISTS (SELECT 1 FROM visits v WHERE v.shop_id = h.shop_id AND v."Page" = 'home')""",
    "busy": """
        WITH counted AS (SELECT shop_id, "Page", count(*) AS n FROM visits GROUP BY shop_id, "Page")
        SELECT shop_id, max(n) AS most FROM counted GROUP BY shop_id HAVING sum(n) > 2""",
    "cheapest": "SELECT sale_id, amount FROM sales ORDER BY amount, sale_id LIMIT 5",
    "flink_totals": "SELECT count(*) AS `n`, sum(units) AS units, max(sold_at) AS latest FROM mart.sales",
    "flink_top": """
        SELECT shop_id, place, sale_id FROM (
            SELECT shop_id, s.sale_id, row_number() OVER (PARTITION BY shop_id ORDER BY `amount` DESC, sale_id) AS place
            FROM sales s JOIN shops USING (shop_id)) AS ranked
        WHERE place <= 2""",
}


def write(connection, seed, count):
    """Inserts, updates, key changes and deletes, with NULLs, and with integers whose sum needs 64 bits."""
    draw = random.Random(seed)
    for _ in range(count):
        shop, sale = draw.randint(1, 6), draw.randint(1, 60)
        amount = draw.choice([None, *[Decimal(draw.randint(0, 9999)) / 100] * 9])
        values = {
            "shop": shop,
            "some_shop": draw.choice([None, *[shop] * 9]),
            "sale": sale,
            "other": draw.randint(1, 60),
            "units": draw.choice([1, 2, 3, 2_000_000_000]),
            "amount": amount,
            "kind": draw.choice([None, "", "web", "till", 'it\'s "x"']),
            "city": draw.choice([None, "Łódź", "Oslo"]),
            "page": draw.choice([None, "home", "cart"]),
            "micros": draw.randrange(10**12),
        }
        try:
            connection.execute(draw.choices(list(_WRITES), list(_WRITES.values()))[0], values)
        except psycopg.errors.UniqueViolation:
            continue


_WRITES = {
    """INSERT INTO mart.sales VALUES (%(sale)s, %(some_shop)s, %(units)s, %(amount)s, %(kind)s,
       timestamp '2024-01-01' + %(micros)s * interval '1 microsecond')""": 8,
    "UPDATE mart.sales SET amount = %(amount)s, kind = %(kind)s WHERE sale_id = %(sale)s": 4,
    "UPDATE mart.sales SET shop_id = %(some_shop)s WHERE sale_id %% 20 = %(sale)s": 2,
    "UPDATE mart.sales SET sale_id = %(other)s WHERE sale_id = %(sale)s": 1,
    "DELETE FROM mart.sales WHERE sale_id = %(sale)s": 3,
    "INSERT INTO mart.shops VALUES (%(shop)s, %(city)s, date '2020-02-25' + %(sale)s::int)": 3,
    "UPDATE mart.shops SET city = %(city)s WHERE shop_id = %(shop)s": 1,
    "DELETE FROM mart.shops WHERE shop_id = %(shop)s": 1,
    "INSERT INTO mart.visits VALUES (%(some_shop)s, %(page)s)": 5,
    'UPDATE mart.visits SET "Page" = %(page)s WHERE ctid = (SELECT min(ctid) FROM mart.visits)': 1,
    "DELETE FROM mart.visits WHERE ctid = (SELECT min(ctid) FROM mart.visits WHERE shop_id = %(shop)s)": 2,
}


def assert_equal_to_postgres(cdcctl, queries):
    assert not cdcctl.wait().stopped
    with cdcctl.source() as source:
        source.execute("SET search_path = mart, public")
        for name, query in queries.items():
            lacking, extra = job_differences(cdcctl, source, name, query.replace("`", '"'))
            assert not lacking and not extra, f"{name} lacks {str(lacking)[:2000]} and has extra {str(extra)[:2000]}"


def submit(cdcctl, queries, **environment):
    return {job["name"]: job for job in cdcctl.json("flink", "submit", *save(cdcctl, queries), **environment)["jobs"]}


def save(cdcctl, queries):
    for name, query in queries.items():
        (cdcctl.folder / f"{name}.sql").write_text(query)
    return [f"{name}.sql" for name in queries]


def runs(cdcctl):
    return {name: state.run.id for name, state in cdcctl.pipeline.home.job_states.read().jobs.items() if state.run}
