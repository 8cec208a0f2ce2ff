"""What `verify` asks of Postgres."""

import pytest

from cdcctl.clients import postgres, source_digest
from cdcctl.domain.types import TEXT, ColumnType
from tests.support.topics import shape_of

DIGEST = source_digest.of_table(shape_of({"id": ColumnType(kind="int4"), "a": TEXT, "b": TEXT}, keyed=True))


@pytest.fixture
def source(server):
    with postgres.connect(postgres.resolve(server.url())) as connection, connection.transaction(force_rollback=True):
        connection.execute("CREATE TABLE public.t (id int, a text, b text)")
        yield connection


def test_rows_that_differ_only_by_nulls_have_different_hashes(source):
    texts = [None, "", "NULL", "\\N"]
    source.execute("INSERT INTO public.t SELECT 1, a, b FROM unnest(%s::text[]) a, unnest(%s::text[]) b", [texts] * 2)
    assert [count for _, _, count in source.execute(DIGEST.hashes([""]))] == [1] * len(texts) ** 2


def test_a_row_is_hashed_once_and_by_parallel_workers(source):
    source.execute("SET min_parallel_table_scan_size = 0; SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0")
    plan = "\n".join(line for (line,) in source.execute(f"EXPLAIN VERBOSE {DIGEST.sums([''], 2)}"))
    assert "Partial HashAggregate" in plan
    assert plan.count("md5(") == 1
