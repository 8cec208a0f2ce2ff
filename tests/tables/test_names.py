import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cdcctl.errors import UsageError
from cdcctl.tables import names
from cdcctl.tables.patterns import exactly, matches

NAME = st.one_of(st.text("aA_.2 ", min_size=1, max_size=3), st.text(min_size=1, max_size=63))


@given(st.lists(st.tuples(NAME, NAME), unique=True))
def test_two_tables_never_share_a_topic(tables):
    topics = []
    for schema, table in tables:
        topics.append(names.topic_name("cdc", schema, table, topics))
    assert len({topic.lower().replace(".", "_") for topic in topics}) == len(tables)
    assert all(re.fullmatch(r"[A-Za-z0-9._-]{1,249}", topic) for topic in topics)


@given(st.lists(NAME, unique=True))
def test_two_columns_never_share_a_name(columns):
    fields, targets = [], []
    for column in columns:
        fields.append(names.avro_name(column, fields))
        targets.append(names.warehouse_column(column, targets))
    assert len(set(fields)) == len({target.lower() for target in targets}) == len(columns)
    assert all(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", field) for field in fields)


def test_plain_names_stay_as_they_are():
    assert names.topic_name("cdc", "public", "Orders", []) == "cdc.public.Orders"
    assert names.warehouse_schema("warehouse", []) == "warehouse"
    assert names.warehouse_schema("temp", []) == "temp_2"


@given(NAME, NAME)
def test_a_label_is_a_pattern_for_its_table(schema, table):
    assert matches(exactly(schema, table), schema, table)
    assert not matches(exactly(schema, table), schema, table + "x")


@pytest.mark.parametrize(
    ("pattern", "matched"),
    [
        ("orders", True),
        ("ORDERS", True),
        ("sales.*", True),
        ("s?les.ord*", True),
        ('"Orders"', False),
        ("sales", False),
        ("o.ders", False),
    ],
)
def test_patterns(pattern, matched):
    assert matches(pattern, "sales", "orders") is matched


@pytest.mark.parametrize("pattern", ["a.b.c", "", "a.", '"open'])
def test_a_malformed_pattern_is_refused(pattern):
    with pytest.raises(UsageError):
        matches(pattern, "sales", "orders")
