"""A job's messages, spelt as Flink spells them, into DuckDB."""

from decimal import Decimal
from types import SimpleNamespace

import duckdb

from cdcctl.folder.jobs import Output
from cdcctl.jobs.dialect.flink_sql import output_column
from cdcctl.topics.delivery import Delivery
from cdcctl.warehouses.duckdb.output_writer import OutputWriter
from cdcctl.warehouses.duckdb.table_writer import Layout

COLUMNS = {"d": "DECIMAL(38, 10)", "f": "FLOAT", "b": "BYTES", "day": "DATE", "items": "ARRAY<DECIMAL(30, 20)>"}
KEY = b'{"b":"AP8=","d":1E-10,"day":"0001-01-01","f":0.10000000149011612}'
VALUE = b'{"d":0.0000000001,"f":0.1,"b":"AP8=","day":"0001-01-01","items":[0.12345678901234567891,null]}'


def message(value):
    return SimpleNamespace(key=lambda: KEY, value=lambda: value, offset=lambda: 0)


def test_a_row_arrives_exactly_and_its_tombstone_removes_it():
    connection = duckdb.connect()
    connection.execute("CREATE SCHEMA streams")
    writer = OutputWriter(SimpleNamespace(connection=connection), "t", Delivery(), Layout())
    columns = [output_column(name, type_) for name, type_ in COLUMNS.items()]
    writer.follow(Output(name="t", topic="t", topic_id="id", columns=columns, key=["d", "f", "b", "day"]))
    writer.read([message(VALUE)], None)
    assert connection.execute("SELECT d, f::text, b, day::text, items FROM streams.t").fetchall() == [
        (Decimal("1e-10"), "0.1", b"\x00\xff", "0001-01-01", "[0.12345678901234567891,null]")
    ]
    writer.read([message(None)], None)
    assert not connection.execute("FROM streams.t").fetchall()
