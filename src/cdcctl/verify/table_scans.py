"""Compares a table in the source and in a warehouse: all of it, or the rows of some partitions."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from cdcctl.tables import bounds
from cdcctl.tables.bounds import Bounds
from cdcctl.tables.schema import TableSchema
from cdcctl.verify import source_digest
from cdcctl.verify.comparison import Side, Sums
from cdcctl.verify.source_reader import SourceReader
from cdcctl.warehouses.base import Warehouse


def scans(
    source: SourceReader, warehouse: Warehouse, table_schema: TableSchema, partitions: Sequence[Bounds] | None = None
) -> Iterator[Sums]:
    """Where the rows of dropped partitions are kept, only the source's own are looked for."""
    copy = warehouse.digest(table_schema)
    digest = source_digest.of_table(table_schema, hex_floats=warehouse.spells_floats_in_hex, by_value=copy.by_value)
    sides = Side(digest, source.rows), Side(copy, lambda sql: warehouse.query_digest(sql).rows)
    # A column that the warehouse has widened to text sorts otherwise there.
    names = {
        column.number: column.name
        for column in table_schema.copied
        if (typed := copy.cells[column.name].typed) and bounds.family(typed[1]) == bounds.family(column.type)
    }

    def among(side: Side, listed: Sequence[Bounds]) -> str:
        values = {number: typed[0] for number, name in names.items() if (typed := side.digest.cells[name].typed)}
        tests = ([bound.sql(values[bound.column]) for bound in each if bound.column in values] for each in listed)
        return "(" + " OR ".join(f"({' AND '.join(each) or 'TRUE'})" for each in tests) + ")"

    def scan(*, kept: bool) -> Sums:
        def narrowed(side: Side) -> Side:
            tests = [among(side, partitions)] if partitions else []
            tests += ["NOT " * (not kept) + among(side, table_schema.kept)] if table_schema.kept else []
            return replace(side, digest=replace(side.digest, conditions=tests))

        return Sums(*map(narrowed, sides), allows_extra=kept)

    yield scan(kept=False)
    if table_schema.kept:
        yield scan(kept=True)
