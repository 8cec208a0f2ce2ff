"""What `verify` asks of Postgres."""

import duckdb
import pytest

from cdcctl.clients import postgres
from cdcctl.tables.patterns import literal
from cdcctl.tables.types import TEXT, ColumnType
from cdcctl.verify import source_digest
from cdcctl.warehouses.duckdb_sql import types
from tests.support.topics import schema_of

DIGEST = source_digest.of_table(schema_of({"id": ColumnType(kind="int4"), "a": TEXT, "b": TEXT}, keyed=True))


@pytest.fixture
def source(server):
    with postgres.connect(postgres.resolve(server.url())) as connection, connection.transaction(force_rollback=True):
        connection.execute("CREATE TABLE public.t (id int, a text, b text)")
        yield connection


def test_rows_that_differ_only_by_nulls_have_different_hashes(source):
    texts = [None, "", "NULL", "\\N"]
    source.execute("INSERT INTO public.t SELECT 1, a, b FROM unnest(%s::text[]) a, unnest(%s::text[]) b", [texts] * 2)
    assert len({row[0] for row in source.execute(DIGEST.hashes([""]))}) == len(texts) ** 2


def test_a_row_is_hashed_once_and_by_parallel_workers(source):
    source.execute("SET min_parallel_table_scan_size = 0; SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0")
    plan = "\n".join(line for (line,) in source.execute(f"EXPLAIN VERBOSE {DIGEST.sums(2)}"))
    assert "Partial HashAggregate" in plan
    assert plan.count("md5(") == 1


def test_an_array_that_was_split_wrongly_has_another_hash(source):
    """Joined again, its items would give the very text that Postgres has."""
    type_ = TEXT.but(array=True)
    source.execute("ALTER TABLE public.t ALTER a TYPE box[] USING NULL")
    source.execute("INSERT INTO public.t (a) VALUES ('{(1,1),(0,0);(2,2),(0,0)}')")
    spelling = source_digest.of_table(schema_of({"a": type_}, keyed=False), by_value={"a"}).cells["a"].spelling
    text, in_source = source.execute(f"SELECT a::text, {spelling} FROM public.t").fetchone()

    def in_warehouse(items):
        cell = types.cell_by_value("a", type_, widened=False)
        return duckdb.sql(f"SELECT {cell.spelling}, {cell.shown} FROM (SELECT {items} AS a)").fetchall()[0]

    spelt, shown = in_warehouse(types.parse(literal(text), type_))
    assert shown == text and spelt != in_source
    assert in_warehouse("['(1,1),(0,0)', '(2,2),(0,0)']")[0] == in_source
