import pytest

from cdcctl.tables import bounds


@pytest.mark.parametrize(
    ("text", "family", "condition"),
    [
        ("FROM ('-5') TO (10)", "integer", "v >= -5 AND v < 10"),
        ("FROM (MINVALUE) TO ('2030-01-01')", "date", "v < '2030-01-01'"),
        ("FROM ('0044-03-15 BC') TO ('infinity')", "date", ""),
        ("FROM ('2030-01-01 00:00:00+00') TO (MAXVALUE)", "timestamptz", "v >= '2030-01-01 00:00:00+00:00'"),
        ("FROM (1, 'a, b') TO (3, 'it''s)')", "integer", "v >= 1 AND v <= 3"),
        ("IN ('eu', 'us west')", "text", "v IN ('eu', 'us west')"),
        ("IN ('eu', NULL)", "text", None),
        ("IN ('it''s', 'a\\b')", "text", None),
        ("FROM ('a') TO ('n')", "text", None),
        ("WITH (modulus 4, remainder 1)", "integer", None),
    ],
)
def test_a_bound_never_leaves_out_a_row_of_its_partition(text, family, condition):
    bound = bounds.parse(f"FOR VALUES {text}", 1, family)
    assert (bound and bound.sql("v").removeprefix("v IS NOT NULL").removeprefix(" AND ")) == condition


def test_years_of_nightly_drops_are_one_range():
    days = [[bounds.parse(f"FOR VALUES FROM ({day}) TO ({day + 1})", 1, "integer")] for day in (*range(1000), 2000)]
    assert [(each.low, each.high) for (each,) in bounds.joined(days)] == [("0", "1000"), ("2000", "2001")]
