"""Postgres's text for a value, through its DuckDB type and back."""

import re
from datetime import date, timedelta

import duckdb
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cdcctl.clients import postgres
from cdcctl.tables.types import ColumnType
from cdcctl.warehouses.duckdb_sql import types

INT32 = st.one_of(st.integers(-40, 40), st.integers(-(2**31) + 1, 2**31 - 1))
MICROS = st.one_of(st.just(0), st.integers(-(10**11), 10**11))
TEXT = st.text(
    st.one_of(st.sampled_from('"\\{}, \n\tNULnul'), st.characters(exclude_characters="\0", exclude_categories=["Cs"]))
)
VALUES = {
    "interval": st.builds("{} mons {} days {} microseconds".format, INT32, INT32, MICROS),
    "timestamptz": st.builds(
        "{} 01:02:03.{}+05 {}".format,
        st.dates(date(2, 3, 1), date(4000, 1, 1)).map(lambda day: day - timedelta(day.day == 29)),
        st.integers(0, 999999),
        st.sampled_from(["AD", "BC"]),
    ),
    "text": TEXT,
    "bytea": st.binary().map(lambda raw: "\\x" + raw.hex()),
}


@pytest.fixture(scope="module")
def source(server):
    with postgres.connect(postgres.resolve(server.url())) as connection:
        yield connection


def misfits(texts, type_):
    with duckdb.connect() as warehouse:
        query = f"SELECT v FROM unnest(?::VARCHAR[]) t (v) WHERE NOT ({types.fits('v', type_)})"
        return [text for (text,) in warehouse.execute(query, [texts]).fetchall()]


@pytest.mark.parametrize("kind", VALUES)
@settings(max_examples=15)
@given(data=st.data())
def test_values_fit_their_type(source, kind, data):
    values = data.draw(st.lists(st.one_of(st.none(), VALUES[kind]), max_size=40))
    text = postgres.value(source, f"SELECT %s::text[]::{kind}[]::text", values)
    assert misfits([text], ColumnType(kind=kind, array=True)) == []


@pytest.mark.parametrize(
    ("type_", "text"),
    [
        (ColumnType(kind="decimal", precision=5, scale=2), "NaN"),
        (ColumnType(kind="decimal", precision=5, scale=2, array=True), "{1.00,NaN}"),
        (ColumnType(kind="timestamp"), "294276-12-31 23:59:59"),
        (ColumnType(kind="timestamptz"), "294276-12-31 23:59:59+00"),
        (ColumnType(kind="interval"), "infinity"),
        (ColumnType(kind="json"), '"\\ud800"'),
        (ColumnType(kind="int4", array=True), "[0:1]={1,2}"),
        (ColumnType(kind="float8", array=True), "{{1},{2}}"),
    ],
)
def test_a_value_that_its_type_cannot_hold_is_noticed(type_, text):
    assert misfits([text, None], type_) == [text]
    assert not re.match(types.ordinary(type_) or "$.", text)


@pytest.mark.parametrize(
    ("type_", "sql_type", "values"),
    [
        (ColumnType(kind="decimal", precision=38, scale=0), "numeric(38, 0)", ["0", "-" + "9" * 38]),
        (ColumnType(kind="decimal", precision=3, scale=2), "numeric(3, 2)", ["0", "-0.01", "9.99"]),
        (ColumnType(kind="date"), "date", ["0001-01-01", "1582-10-10", "9999-12-31"]),
        (ColumnType(kind="time"), "time", ["24:00", "00:00:00.000001", "12:00:00.5"]),
        (ColumnType(kind="timestamp"), "timestamp", ["0001-01-01", "9999-12-31 23:59:59.999999"]),
        (ColumnType(kind="timestamptz"), "timestamptz", ["0001-01-01", "1582-10-10 12:00:00.25+02", "9999-12-31"]),
        (ColumnType(kind="uuid"), "uuid", ["0" * 32, "F" * 32]),
    ],
)
def test_values_that_are_taken_on_sight_do_fit(source, type_, sql_type, values):
    texts = postgres.value(source, f"SELECT %s::text[]::{sql_type}[]::text[]", values)
    assert all(re.match(types.ordinary(type_), text) for text in texts)
    assert misfits(texts, type_) == []
