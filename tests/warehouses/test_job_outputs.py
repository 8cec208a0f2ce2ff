"""A job's messages, spelt as Flink spells them, into each warehouse."""

from decimal import Decimal
from types import SimpleNamespace

from cdcctl.folder.jobs import Output
from cdcctl.jobs.dialect.flink_sql import output_column
from cdcctl.warehouses.sources import Sources

COLUMNS = {"d": "DECIMAL(38, 10)", "f": "FLOAT", "b": "BYTES", "day": "DATE", "items": "ARRAY<DECIMAL(30, 20)>"}
KEY = b'{"b":"AP8=","d":1E-10,"day":"0001-01-01","f":0.10000000149011612}'
VALUE = b'{"d":0.0000000001,"f":0.1,"b":"AP8=","day":"0001-01-01","items":[0.12345678901234567891,null]}'


def message(offset, value, key=KEY):
    return SimpleNamespace(key=lambda: key, value=lambda: value, offset=lambda: offset)


def follow(warehouse, columns, key, **more):
    described = [output_column(name, type_) for name, type_ in columns.items()]
    output = Output(name="t", topic="t", columns=described, key=key, **{"topic_id": "id"} | more)
    warehouse.restart(Sources({}, [output], {"t"})).tend()


def test_a_row_arrives_exactly_and_its_tombstone_removes_it(warehouse):
    follow(warehouse, COLUMNS, ["d", "f", "b", "day"])
    messages = [message(0, VALUE), message(1, None)]
    warehouse.load(messages[:1], restart=False, topic="t")
    assert warehouse.sql("SELECT d, f::text, b, day::text, items::text FROM streams.t") == [
        (Decimal("1e-10"), "0.1", b"\x00\xff", "0001-01-01", "[0.12345678901234567891,null]")
    ]
    warehouse.load(messages, restart=False, topic="t")
    assert not warehouse.sql("SELECT * FROM streams.t")


def test_a_rebuilt_result_is_shown_only_from_where_it_was_whole(warehouse):
    def counts(*numbers):
        return [message(at, b'{"k":null,"n":%d}' % number, b'{"k":null}') for at, number in enumerate(numbers)]

    columns = {"k": "STRING", "n": "INT"}
    follow(warehouse, columns, ["k"])
    warehouse.load(counts(7), restart=False, topic="t")
    follow(warehouse, columns, ["k"], topic_id="new", whole_at=2)
    for messages, shown in ((counts(1), 7), (counts(1, 2), 2)):
        warehouse.load(messages, restart=False, topic="t")
        warehouse.writer.tend()
        assert warehouse.sql("SELECT * FROM streams.t") == [(None, shown)]
