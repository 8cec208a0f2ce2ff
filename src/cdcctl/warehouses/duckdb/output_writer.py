"""Applies a job's results to its table in the warehouse."""

from collections.abc import Sequence

import polars as pl
from confluent_kafka import Message

from cdcctl.folder.jobs import Output
from cdcctl.tables.names import JOBS_SCHEMA
from cdcctl.tables.patterns import quote
from cdcctl.tables.schema import Column
from cdcctl.tables.types import Wire
from cdcctl.topics import results
from cdcctl.topics.commits import Limit
from cdcctl.topics.delivery import Delivery
from cdcctl.topics.reader import offset_of
from cdcctl.warehouses.duckdb.database import COPY_PREFIX
from cdcctl.warehouses.duckdb.table import Table
from cdcctl.warehouses.duckdb.table_writer import Layout, TopicWriter

_DATA_TYPES: dict[Wire, pl.DataType] = {
    "boolean": pl.Boolean(),
    "int": pl.Int32(),
    "long": pl.Int64(),
    "float": pl.Float32(),
    "double": pl.Float64(),
    "bytes": pl.Binary(),
    "string": pl.String(),
}


def _columns(output: Output) -> list[Column]:
    source_only = {"type_oid": 0, "type_modifier": -1, "collation": None, "expression": None, "missing": None}
    return [
        Column.model_validate(
            dict.fromkeys(("name", "field", "target"), column.name)
            | {"number": at, "type": column.type, "wire": column.type.wire, "sql_type": column.sql_type}
            | {"treatment": "keep", **source_only}
        )
        for at, column in enumerate(output.columns)
    ]


def drop_statements(job: str) -> str:
    return "".join(f"DROP TABLE IF EXISTS {quote(JOBS_SCHEMA, name)};" for name in (job, COPY_PREFIX + job))


class OutputWriter(TopicWriter):
    """A job's topic holds its whole result, so a new topic starts a new table."""

    output: Output

    def _table(self) -> Table:
        name = COPY_PREFIX * self.layout.copying + self.output.name
        key = [column.number for column in self._columns if column.name in self.output.key]
        return Table(
            self.batch.connection, (JOBS_SCHEMA, name), self._columns, key, self.layout.widened, self.layout.scales
        )

    def follow(self, output: Output) -> None:
        self.output, self._columns, connection = output, _columns(output), self.batch.connection
        if self.delivery.topic_id != output.topic_id:
            self.delivery = Delivery(topic_id=output.topic_id, staged=output.staged)
            self.layout = Layout(output=output.name, copying=output.staged)
            connection.execute(f"DROP TABLE IF EXISTS {quote(JOBS_SCHEMA, COPY_PREFIX + output.name)}")
            self._table().create()
        elif self.layout.copying and not output.staged:
            connection.execute(
                f"DROP TABLE IF EXISTS {quote(JOBS_SCHEMA, output.name)};"
                f"ALTER TABLE {quote(JOBS_SCHEMA, COPY_PREFIX + output.name)} RENAME TO {quote(output.name)}"
            )
            self.layout, self.delivery = self.layout.but(copying=False), self.delivery.but(staged=False)

    def read(self, messages: Sequence[Message], limit: Limit | None = None) -> int:
        rows = []
        for message in messages:
            try:
                values, gone = results.read(self.output, message)
                rows.append([*values, gone])
            except results.Unreadable as why:
                self.batch.set_aside(message, str(why))
        if rows:
            columns = {f"c{at}": _DATA_TYPES[column.type.wire] for at, column in enumerate(self.output.columns)}
            self._apply(pl.DataFrame(rows, pl.Schema(columns | {"gone": pl.Boolean()}), orient="row"))
        self.passed(offset_of(messages[-1]))
        return len(messages)

    def _apply(self, rows: pl.DataFrame) -> None:
        table = self._table()
        if misfits := table.misfits(rows):
            for column in misfits:
                table.widen(column, rows)
            self.layout = self.layout.but(widened=sorted(table.widened), scales=table.scales)
        table.apply(rows, is_bag=False)
