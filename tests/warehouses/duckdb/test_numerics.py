"""A `numeric` without digits, and `char(n)`, on a real DuckDB file."""

from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cdcctl.tables.types import TEXT, ColumnType, column_type
from tests.support.stores import InDuckDB
from tests.support.topics import Topic, schema_of

NUMERIC, PADDED = column_type("numeric", -1, array=False), column_type("bpchar", 9, array=False)
ID = ColumnType(kind="int4")


def loaded(folder, *batches, type_=NUMERIC):
    warehouse, topic = InDuckDB(folder), Topic()
    topic.begin(schema_of({"id": ID, "v": type_}, keyed=True))
    topic.mark("end")
    for batch in batches:
        for text in batch:
            topic.change("c", after={"id": topic.serial, "v": text})
        assert warehouse.load(topic.messages).fault is None
    return warehouse, topic


def stored(warehouse):
    type_ = warehouse.store.database.execute(
        "SELECT column_type FROM (DESCRIBE public.t) WHERE column_name = 'v'"
    ).fetchone()
    return type_[0], [
        text for (text,) in warehouse.store.database.execute("SELECT v::VARCHAR FROM public.t ORDER BY id").fetchall()
    ]


@pytest.mark.parametrize(
    ("batches", "type_", "texts"),
    [
        ([["100", None]], "DECIMAL(38,0)", ["100", None]),
        ([["100"], ["-9.50"]], "DECIMAL(38,2)", ["100.00", "-9.50"]),
        ([["0.50000000000000000000"]], "DECIMAL(38,8)", ["0.50000000"]),
        ([["1.500"], ["9" * 37]], "DECIMAL(38,1)", ["1.5", "9" * 37 + ".0"]),
        ([["1.50"], ["9" * 38]], "VARCHAR", ["1.5", "9" * 38]),
        ([["1.50"], ["NaN"], ["2.00", "100"]], "VARCHAR", ["1.5", "NaN", "2", "100"]),
    ],
)
def test_the_scale_follows_the_values(tmp_path, batches, type_, texts):
    assert stored(loaded(tmp_path, *batches)[0]) == (type_, texts)


TEXTS = st.from_regex(r"(0|-?[1-9][0-9]{0,39})(\.[0-9]{1,39})?", fullmatch=True)


@settings(max_examples=40)
@given(batches=st.lists(st.lists(TEXTS, min_size=1, max_size=2), min_size=1, max_size=4))
def test_no_value_is_rounded(tmp_path_factory, batches):
    _, texts = stored(loaded(tmp_path_factory.mktemp("numerics"), *batches)[0])
    assert list(map(Decimal, texts)) == [Decimal(text) for batch in batches for text in batch]


def test_equal_numbers_of_other_scales_are_one_value_without_a_key(tmp_path):
    warehouse, topic = InDuckDB(tmp_path), Topic()
    topic.begin(schema_of({"v": NUMERIC}, keyed=False))
    for text in ("1.0", "1.00", "1"):
        topic.change("r", after={"v": text})
    topic.mark("end")
    for text in ("1.0", "1.00"):
        topic.change("d", before={"v": text})
    assert warehouse.load(topic.messages).fault is None
    assert warehouse.rows() == [(1,)]


@pytest.mark.parametrize(
    ("former", "texts", "type_", "converted"),
    [
        (TEXT, ["9.5", "100"], NUMERIC, ("DECIMAL(38,1)", ["9.5", "100.0"])),
        (TEXT, ["1.50", "NaN"], NUMERIC, ("VARCHAR", ["1.5", "NaN"])),
        (TEXT, ["ab   "], PADDED, ("VARCHAR", ["ab"])),
        (TEXT.but(array=True), ["{01:02}"], TEXT, ("VARCHAR", ["{01:02}"])),
        (ColumnType(kind="decimal", precision=6, scale=2), ["1.50"], NUMERIC, ("DECIMAL(38,2)", ["1.50"])),
    ],
)
def test_stored_values_are_converted_in_place(tmp_path, former, texts, type_, converted):
    warehouse, topic = loaded(tmp_path, texts, type_=former)
    topic.table_schema = schema_of({"id": ID, "v": type_}, keyed=True)
    topic.mark("alter")
    assert warehouse.load(topic.messages).fault is None
    assert stored(warehouse) == converted
