"""Applies a job's results to its table in the warehouse."""

from collections.abc import Sequence

import polars as pl
from confluent_kafka import Message

from cdcctl.folder.jobs import Output
from cdcctl.topics import results
from cdcctl.topics.commits import Limit
from cdcctl.topics.delivery import Delivery
from cdcctl.topics.reader import offset_of
from cdcctl.topics.texts import DATA_TYPES
from cdcctl.warehouses.loading.layouts import Layout
from cdcctl.warehouses.loading.table import Table, Target, result_route
from cdcctl.warehouses.loading.table_writer import TopicWriter


class OutputWriter(TopicWriter):
    """A job's topic holds its whole result, so a new topic starts a new table."""

    _output: Output

    def follow(self, output: Output) -> None:
        self._output, self._columns = output, output.as_columns()
        if self.delivery.topic_id != output.topic_id:
            self._start_over()

    def _start_over(self) -> None:
        self.delivery, self.layout = (
            Delivery(topic_id=self._output.topic_id, staged=True),
            Layout(output=self._output.name),
        )

    def fail(self, why: str, attempted: Delivery) -> None:
        self._start_over()

    def _table(self) -> Table:
        output, layout = self._output, self.layout
        key = [column.number for column in self._columns if column.name in output.key]
        route = result_route(output.name, output.topic)
        return self.batch.store.table(
            Target(route, self._columns, key, 0, layout.copying, layout.widened, layout.scales)
        )

    @property
    def _lacks_table(self) -> bool:
        return self.delivery.staged and not self.layout.copying

    @property
    def needs_tending(self) -> bool:
        return self._lacks_table or (self.layout.copying and self._output.is_shown_at(self.delivery.position))

    def tend(self) -> None:
        if self._lacks_table:
            self.layout = self.layout.but(copying=True)
            table = self._table()
            table.create()
            self._lay_out(table)
        if self.needs_tending:
            self._table().show()
            self.layout, self.delivery = self.layout.but(copying=False), self.delivery.but(staged=False)

    def _lay_out(self, table: Table) -> None:
        self.layout = self.layout.but(widened=sorted(table.widened), scales=table.scales)

    def read(self, messages: Sequence[Message], limit: Limit | None = None) -> int:
        self.tend()
        rows = []
        for message in messages:
            try:
                values, gone = results.read(self._output, message)
                rows.append([*values, gone])
            except results.Unreadable as why:
                self.batch.set_aside(message, str(why))
        if rows:
            columns = {f"c{at}": DATA_TYPES[column.wire] for at, column in enumerate(self._columns)}
            frame, table = pl.DataFrame(rows, pl.Schema(columns | {"gone": pl.Boolean()}), orient="row"), self._table()
            if table.widen_for(frame):
                self._lay_out(table)
            table.apply(frame)
        self.passed(offset_of(messages[-1]))
        return len(messages)
