"""Checks a copy without `verify`: Postgres reads each copied value back as its column's type."""

import itertools
import re
from collections import Counter

from psycopg import sql

from cdcctl.tables.patterns import quote
from tests.support import readers

_COLUMNS = """
    SELECT attname, format_type(atttypid, -1), format_type(atttypid, atttypmod) FROM pg_attribute
    WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum"""
REVENUE = """
    SELECT category, date_trunc('minute', updated_at) AS starts, date_trunc('minute', updated_at) + '1 minute' AS ends,
           sum(total_amount), count(*)
    FROM orders JOIN products USING (product_id) WHERE status = 'completed' GROUP BY 1, 2, 3"""


def _input_text(value, pg_type):
    if isinstance(value, list):
        texts = (_input_text(item, pg_type) for item in value)
        items = ("NULL" if text is None else '"' + re.sub(r'(["\\])', r"\\\1", text) + '"' for text in texts)
        return "{" + ",".join(items) + "}"
    if value is not None and pg_type.startswith(("date", "timestamp")) and " (BC)" in str(value):
        return value.replace(" (BC)", "") + " BC"
    return None if value is None else str(value)


def _spelt(value, declared):
    """Where a numeric's declared scale is not the warehouse's, 1.50 is 1.5."""
    digits = re.fullmatch(r"numeric\((\d+),(\d+)\)", declared)
    fixed = digits and int(digits[2]) <= int(digits[1]) <= 38
    return f"trim_scale({value})::text" if re.fullmatch(r"numeric[^\[]*", declared) and not fixed else f"{value}::text"


def relation(cdcctl, schema, name):
    """The table's name in the warehouse."""
    listed = cdcctl.table(schema, name)
    return quote(listed.target_schema, listed.target_name)


def differences(cdcctl, source, schema, name, kind=None):
    """The rows that only the source has, and those that only the copy has."""
    listed = cdcctl.table(schema, name, kind)
    assert listed.state == "live", listed
    columns = source.execute(_COLUMNS, [quote(schema, name)]).fetchall()
    wanted = [listed.columns[column] for column, *_ in columns]
    found, stored = readers.read(cdcctl.pipeline.warehouse(kind), listed)
    assert sorted(found) == sorted(wanted)
    places = list(map(found.index, wanted))
    rows = [[row[place] for place in places] for row in stored]
    (relkind,) = source.execute(
        "SELECT relkind FROM pg_class WHERE oid = %s::regclass", [quote(schema, name)]
    ).fetchone()
    return _differences(source, rows, columns, f"{'' if relkind == 'p' else 'ONLY'} {quote(schema, name)}")


def _differences(source, rows, columns, origin):
    read_back = []
    for place, (_, pg_type, declared) in enumerate(columns):
        texts = sql.Literal([_input_text(row[place], pg_type) for row in rows]).as_string(source)
        value = _spelt(f"given::{pg_type}", declared)
        query = f"SELECT {value} FROM unnest({texts}::text[]) WITH ORDINALITY t (given, n) ORDER BY n"
        read_back.append([text for (text,) in source.execute(query)])
    picks = ", ".join(_spelt(quote(column), declared) for column, _, declared in columns)
    expected, found = Counter(source.execute(f"SELECT {picks} FROM {origin}")), Counter(zip(*read_back, strict=True))
    return expected - found, found - expected


def job_differences(cdcctl, source, job, query):
    """The rows that only Postgres's answer has, and those that only the job's result has."""
    described = source.execute(f"SELECT * FROM ({query}\n) AS answer LIMIT 0").description
    types = source.execute("SELECT format_type(oid, -1) FROM unnest(%s::oid[]) oid", [[c.type_code for c in described]])
    columns = [(column.name, name, name) for column, (name,) in zip(described, types, strict=True)]
    output = cdcctl.pipeline.home.job_states.read().jobs[job].run.output
    warehouse = cdcctl.pipeline.warehouse()
    rows = list(warehouse.query_digest(f"SELECT * FROM {warehouse.digest(output).relation}").rows)
    return _differences(source, rows, columns, f"({query}\n) AS answer")


def assert_exact(cdcctl, schema, *names):
    """The named tables of a schema, or all that the source has in it, in each warehouse."""
    with cdcctl.source() as source:
        everything = "SELECT relname FROM pg_class WHERE relnamespace = %s::regnamespace AND relkind IN ('r', 'p')"
        names = names or [name for (name,) in source.execute(f"{everything} AND NOT relispartition", [quote(schema)])]
        assert names
        for kind, name in itertools.product(cdcctl.pipeline.home.settings.warehouse, names):
            lacking, extra = differences(cdcctl, source, schema, name, kind)
            assert not lacking and not extra, (
                f"{kind}: {name} lacks {str(lacking)[:600]} and has extra {str(extra)[:600]}"
            )


def assert_demo_exact(cdcctl):
    assert not cdcctl.wait().stopped
    assert_exact(cdcctl, "public", "customers", "products", "orders")
    with cdcctl.source() as source:
        assert job_differences(cdcctl, source, "order_revenue_by_category", REVENUE) == ({}, {})
