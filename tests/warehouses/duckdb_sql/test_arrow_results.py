from datetime import UTC, datetime
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cdcctl.cli.screens import parquet
from cdcctl.errors import CdcctlError
from cdcctl.warehouses.duckdb_sql import arrow_results


def parts(sql):
    with duckdb.connect() as connection:
        yield from arrow_results.query(connection, sql, None)


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("sum(9223372036854775807) * 2", Decimal(2**64 - 2)),
        ("1.10::DECIMAL(38, 30)", Decimal("1.1")),
        ("TIMESTAMPTZ '2027-01-01 00:00:00.000001+00'", datetime(2027, 1, 1, 0, 0, 0, 1, UTC)),
        ("'\\x00'::BLOB", b"\0"),
        ("{'a': [1, NULL]}", {"a": [1, None]}),
        ("MAP {'a': 1}", [("a", 1)]),
        ("[1, 2]::INT[2]", [1, 2]),
        ("[INTERVAL '1 month 1 microsecond', NULL]", ["1 month 00:00:00.000001", None]),
        ("TIMETZ '10:00:00+02'", "10:00:00+02"),
        ("'b'::ENUM ('a', 'b')", "b"),
        ("""'{"a": 1}'::JSON""", '{"a": 1}'),
        ("NULL", None),
    ],
)
def test_a_value_is_the_same_in_arrow_and_in_parquet(expression, value, tmp_path):
    sql, file = f"SELECT {expression} AS value", tmp_path / "result.parquet"
    assert parquet.write(parts(sql), file) == 1
    assert pa.concat_tables(parts(sql)).to_pylist() == pq.read_table(file).to_pylist() == [{"value": value}]


def test_a_number_that_arrow_cannot_hold_is_an_error():
    with pytest.raises(CdcctlError, match="DECIMAL"):
        list(parts(f"SELECT {10**38}::HUGEINT"))


def test_a_large_result_comes_in_small_parts():
    found = list(parts("SELECT n, repeat('x', 200_000) FROM range(100) r (n)"))
    assert max(part.nbytes for part in found) < 2 << 20
    assert pa.concat_tables(found)["n"].to_pylist() == list(range(100))
