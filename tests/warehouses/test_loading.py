"""The loader's reading of a topic, into each real warehouse."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cdcctl.tables.types import TEXT, ColumnType
from cdcctl.topics.decoding import Decoder
from tests.support.topics import TOPIC, Topic, schema_of

COLUMNS = {"id": ColumnType(kind="int4"), "v": TEXT}


@pytest.fixture
def topic():
    """A keyless table, in which a repeat would show, with one row."""
    made = Topic()
    made.begin(schema_of(COLUMNS, keyed=False))
    made.change("r", after={"id": 1, "v": "a"})
    made.mark("end")
    return made


def test_records_that_come_again_count_once(warehouse, topic):
    topic.change("c", after={"id": 2, "v": "b"})
    warehouse.load(topic.messages)
    for message in list(topic.messages):
        topic.add(message.content, message.headed)
    assert warehouse.load(topic.messages).fault is None
    assert warehouse.rows() == [(1, "a"), (2, "b")]
    traffic = warehouse.counting.by_topic[TOPIC]
    assert traffic.operations == {"copy": 1, "insert": 1}
    # The change is from 1970, and the copied row has no latency.
    assert traffic.latency_counts[-2:] == [0, 1]


def test_a_hole_stops_the_table_until_its_next_copy_is_whole(warehouse, topic):
    topic.serial += 1
    topic.change("c", after={"id": 2, "v": "past the hole"})
    assert "missing" in warehouse.load(topic.messages).fault
    topic.begin(schema_of(COLUMNS, keyed=False, generation=2))
    topic.change("r", after={"id": 3, "v": "c"})
    assert warehouse.load(topic.messages).fault is None
    assert warehouse.rows() == [(1, "a")]
    topic.mark("end")
    warehouse.load(topic.messages)
    assert warehouse.rows() == [(3, "c")]


def test_a_real_change_that_is_unreadable_leaves_a_hole(warehouse, topic):
    topic.change("c", after={"id": 2, "v": "b"})
    topic.messages[-1].content = topic.messages[-1].content[:-1]
    topic.change("c", after={"id": 3, "v": "c"})
    assert "missing" in warehouse.load(topic.messages).fault
    assert warehouse.set_aside == [3]


def test_a_delete_that_finds_no_row_is_a_fault(warehouse, topic):
    topic.change("d", before={"id": 1, "v": "other"})
    assert "not in the warehouse" in warehouse.load(topic.messages).fault


@settings(max_examples=300)
@given(cut=st.integers(0, 40), junk=st.binary(min_size=1, max_size=12))
def test_a_spoilt_record_never_takes_its_neighbours_along(cut, junk):
    topic = Topic()
    topic.begin(schema_of(COLUMNS, keyed=True))
    for number in range(3):
        topic.change("c", after={"id": number, "v": "text"})
    first, second, third = (message.content for message in topic.messages[1:])
    changes, unreadable = Decoder(topic.table_schema).decode([first, second[:cut] + junk, third])
    assert set(unreadable) <= {1}
    assert len(changes) == 3 - len(unreadable)
    assert [changes["after"][place]["c0"] for place in (0, -1)] == [0, 2]
