"""A record batch that is decoded whole gives what its records give one by one, or else nothing."""

import polars as pl
import pytest
from aiokafka.record.default_records import DefaultRecordBatchBuilder

from cdcctl.tables.types import ColumnType
from cdcctl.topics.decoding import Decoder
from tests.support.topics import Topic, schema_of

HEADER_BYTES = 61
# A kind for each of Avro's types.
EMPTY = {"int8": 0, "int4": 0, "bool": False, "float4": 0.0, "float8": 0.0, "bytea": b"", "text": ""}
FULL = {"int8": -(2**63), "int4": 7, "bool": True, "float4": 1.5, "float8": 0.1, "bytea": b"\0", "text": "é" * 200}
ROWS = [EMPTY, dict.fromkeys(EMPTY), FULL] * 50


def copied(*, keyed=True):
    topic = Topic()
    topic.begin(schema_of({kind: ColumnType(kind=kind) for kind in EMPTY}, keyed=keyed))
    topic.messages.clear()
    for row in ROWS:
        topic.change("r", after=row)
    return topic


def decoded_whole(topic, places=None):
    builder = DefaultRecordBatchBuilder(2, 0, True, 1, 0, 0, 1 << 20)
    key = b"key" if topic.table_schema.key else None
    for place, message in zip(places or range(len(topic.messages)), topic.messages, strict=True):
        builder.append(place, 1000 * place, key, message.value(), message.headers() or [])
    batch = Decoder(topic.table_schema).decode_batch(bytes(builder.build()[HEADER_BYTES:]), len(topic.messages))
    return None if batch is None else pl.DataFrame(batch)


@pytest.mark.parametrize("keyed", [True, False])
def test_both_ways_tell_null_from_empty(keyed):
    topic = copied(keyed=keyed)
    singly, unreadable = Decoder(topic.table_schema).decode([message.value() for message in topic.messages])
    assert not unreadable
    assert singly["after"].struct.unnest().rows() == [tuple(row.values()) for row in ROWS]
    assert decoded_whole(topic).to_dicts() == singly.to_dicts()


ODD_RECORDS = {
    "a tombstone": lambda topic, _: topic.add(None),
    "a marker": lambda topic, _: topic.mark("end"),
    "a header": lambda topic, value: topic.add(value, {"any": b"thing"}),
    "a delete": lambda topic, _: topic.change("d", before=FULL),
    "an old row": lambda topic, _: topic.change("u", before=EMPTY, after=FULL),
    "a truncate": lambda topic, _: topic.change("t"),
    "another schema": lambda topic, value: topic.add(value[:4] + b"\x7f" + value[5:]),
    "too few bytes": lambda topic, value: topic.add(value[:-1]),
    "too many bytes": lambda topic, value: topic.add(value + b"\1"),
    "other bytes": lambda topic, _: topic.add(b"not Avro"),
}


@pytest.mark.parametrize("rows_after", [0, 1])
@pytest.mark.parametrize("odd", ODD_RECORDS)
def test_a_batch_with_anything_but_new_rows_is_refused(odd, rows_after):
    topic = copied()
    ODD_RECORDS[odd](topic, topic.messages[0].value())
    for _ in range(rows_after):
        topic.change("r", after=FULL)
    assert decoded_whole(topic) is None


def test_a_batch_whose_offsets_have_a_gap_is_refused():
    assert decoded_whole(copied(), [0, *range(2, len(ROWS) + 1)]) is None
