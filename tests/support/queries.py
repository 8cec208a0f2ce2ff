"""Draws queries over three small tables, and writes to those."""

import random
import re

from psycopg import sql

TABLES = """
    CREATE TABLE one (id int PRIMARY KEY, x int, y numeric, z text);
    CREATE TABLE two (id int PRIMARY KEY, x int, y numeric, z text);
    CREATE TABLE bag (id int, x int, y numeric, z text); ALTER TABLE bag REPLICA IDENTITY FULL"""
_CHOICES = {
    "table": ["one", "two", "bag"],
    "join": ["JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"],
    "side": ["JOIN", "LEFT JOIN"],
    "not": ["", "NOT "],
    "direction": ["", "DESC", "NULLS FIRST", "DESC NULLS LAST"],
    "order": ["x <direction>, y <direction>, z <direction>, id", "y <direction>, id <direction>, z, x"],
    "own": ["a.x > 1", "a.y < 2", "a.z <> 'b'", "a.x IS NULL OR a.id < 5", "true"],
    "equal": ["a.x = b.x", "a.id = b.x", "a.y = b.y", "a.x = b.y", "a.z = b.z AND a.x = b.x", "a.x + 1 = b.id"],
    "on": ["<equal>", "<equal> AND a.id < b.id", "<equal> AND b.y > 1", "<equal> AND <own>"],
    "near": ["<on>", "<on>", "a.x < b.x", "a.x = b.x OR a.z = b.z", "b.y > 1", "a.x IS NOT DISTINCT FROM b.x"],
    "set": ["UNION", "UNION ALL", "INTERSECT", "EXCEPT"],
    "count": ["count(*)", "count(b.x)", "count(DISTINCT b.y)", "max(b.x)", "sum(b.x) FILTER (WHERE b.y > 1)"],
    "total": [
        "sum(b.y)",
        "round(avg(b.y), 9)",
        "avg(b.x)",
        "min(b.y)",
        "stddev(b.x)",
        "var_pop(b.x)",
        "sum(DISTINCT b.x)",
    ],
    "listed": [
        "max(b.z)",
        "string_agg(b.z, ',' ORDER BY b.z <direction>)",
        "string_agg(DISTINCT b.z, '')",
        "array_agg(b.x ORDER BY b.x <direction>)::text",
        "bool_or(b.x > 1)::text",
        "every(b.y < 2)::text",
    ],
}
# Each has the columns id, x, y and z.
_QUERIES = [
    "SELECT * FROM <rows> a WHERE <own>",
    "SELECT id, coalesce(x, 0) AS x, 1.5 AS y, z || '!' AS z FROM <rows> a",
    "SELECT a.id, b.x, a.y + b.y AS y, b.z FROM <rows> a <join> <rows> b ON <on>",
    "SELECT a.id, b.x, a.y, b.z FROM <rows> a <side> <rows> b ON <near>",
    "SELECT a.id, x, b.y, a.z FROM <rows> a <join> <rows> b USING (x)",
    "SELECT * FROM <rows> a NATURAL <join> (SELECT id, x FROM <rows> c) b",
    "SELECT a.id, b.x, c.y, a.z FROM <rows> a, <table> c, <table> b WHERE <on> AND c.id = b.id",
    "SELECT x AS id, (<count>)::int AS x, (<total>)::numeric AS y, <listed> AS z FROM <rows> b GROUP BY 1",
    "SELECT 1 AS id, (<count>)::int AS x, (<total>)::numeric AS y, <listed> AS z FROM <rows> b WHERE b.id < 3",
    "SELECT min(id) AS id, (<count>)::int AS x, y, max(z) AS z FROM <rows> b GROUP BY y HAVING <count> > 1",
    "SELECT 2 AS id, count(*)::int AS x, sum(y) AS y, 'all' AS z FROM <rows> b WHERE x > 2 HAVING count(*) < 3",
    "SELECT DISTINCT 0 AS id, x, y, z FROM <rows> a",
    "SELECT DISTINCT ON (x) * FROM <rows> a ORDER BY x, y <direction>, id, z",
    "SELECT * FROM <rows> a ORDER BY <order> LIMIT 4",
    "SELECT * FROM <rows> a ORDER BY <order> LIMIT 3 OFFSET 2",
    "SELECT n::int AS id, x, y, z FROM (SELECT *, row_number() OVER (PARTITION BY z ORDER BY <order>) n"
    " FROM <rows> a) b WHERE n <= 2",
    "SELECT * FROM <rows> a <set> SELECT * FROM <rows> b",
    "SELECT * FROM <rows> a WHERE <not>EXISTS (SELECT FROM <rows> b WHERE <near>)",
    "SELECT * FROM <rows> a WHERE x <not>IN (SELECT x FROM <rows> b WHERE b.id < 4)",
    "SELECT * FROM <rows> a WHERE y <not>IN (SELECT b.x FROM <rows> b WHERE <near>) OR id = 1",
    "SELECT * FROM <rows> a WHERE (x, z) IN (SELECT id, z FROM <rows> b)",
    "SELECT id, x, y, (x IN (SELECT id FROM <rows> b WHERE <near>))::text AS z FROM <rows> a",
    "SELECT id, (SELECT <count> FROM <rows> b WHERE <near>)::int AS x, y, z FROM <rows> a",
    "SELECT id, x, (SELECT y FROM <rows> b WHERE <near> ORDER BY <order> LIMIT 1) AS y, z FROM <rows> a",
    "SELECT * FROM <rows> a WHERE y > (SELECT <total> FROM <rows> b)",
    "SELECT x AS id, (SELECT count(*) FROM <table> b WHERE b.id = a.x)::int AS x, sum(y) AS y, '' AS z"
    " FROM <rows> a GROUP BY a.x",
    "SELECT * FROM <rows> a WHERE EXISTS (SELECT FROM two b WHERE <near> AND <not>EXISTS (SELECT"
    " FROM bag c WHERE c.x = a.id AND c.z = b.z))",
    "SELECT a.id, c.x, c.y, a.z FROM <rows> a <side> LATERAL (SELECT * FROM <rows> b"
    " WHERE <near> ORDER BY <order> LIMIT 2) c ON true",
    "SELECT a.id, c.n::int AS x, a.y, a.z FROM <rows> a, LATERAL (SELECT <count> AS n FROM <rows> b WHERE <near>) c",
    "SELECT a.id, n::int AS x, y, part AS z"
    " FROM <rows> a <side> unnest(string_to_array(z, 'a')) WITH ORDINALITY u (part, n) ON true",
    "SELECT id, unnest(ARRAY[x, id]) AS x, y, z FROM <rows> a",
    "WITH named AS (SELECT * FROM <rows> c) SELECT a.id, b.x, a.y, b.z FROM named a <join> named b ON <on>",
    "SELECT a.id, b.x, a.y, b.z FROM <rows> a <join> (VALUES (1, 'one'), (2, 'two'), (9, NULL)) b (x, z) ON a.x = b.x",
]


def drawn(seed, count):
    """The first ones take each form in turn."""
    chance = random.Random(seed)

    def filled(template, depth):
        def part(hole):
            if hole[1] != "rows":
                return filled(chance.choice(_CHOICES[hole[1]]), depth)
            return (
                f"({filled(chance.choice(_QUERIES), depth - 1)})"
                if depth and chance.random() < 0.4
                else filled("<table>", 0)
            )

        return re.sub(r"<([a-z]+)>", part, template)

    return [filled(_QUERIES[number % len(_QUERIES)], number // len(_QUERIES) > 0) for number in range(count)]


def as_one_job(queries):
    """Counts each distinct row of each query."""
    rows = (
        f"SELECT {number} AS query, concat(id, '|', x, '|', round(y, 12), '|', '=' || z) AS line FROM ({query}) q"
        for number, query in enumerate(queries)
    )
    return f"SELECT query, line, count(*) AS n FROM ({' UNION ALL '.join(rows)}) lines GROUP BY 1, 2"


def write(connection, seed, count):
    chance = random.Random(seed)
    for _ in range(count):
        table, key = chance.choice(_CHOICES["table"]), chance.randrange(9)
        row = [
            chance.choice(each)
            for each in ([None, 1, 2, 3], [None, "1", "1.5", "2.0", "2", "-7.25"], [None, "", "a", "b", "ab"])
        ]
        values, some = (
            ", ".join(sql.Literal(value).as_string(connection) for value in row),
            f"ctid = (SELECT min(ctid) FROM {table} WHERE id = {key})",
        )
        rows = ", ".join([f"({key}, {values})"] * (2 if table == "bag" else 1))
        insert = f"INSERT INTO {table} VALUES {rows} ON CONFLICT DO NOTHING"
        connection.execute(
            chance.choice(
                [
                    insert,
                    insert,
                    f"UPDATE {table} SET (x, y, z) = ({values}) WHERE {some}",
                    f"DELETE FROM {table} WHERE {some}",
                ]
            )
        )
