"""What the loader stores beside the rows, to know each table again."""

from pydantic import Field

from cdcctl.tables.schema import TableRoute, TableSchema
from cdcctl.tables.types import ColumnType
from cdcctl.value import Value

# In 1, which only DuckDB had, a `numeric` without digits was text, and char(n) kept its padding.
FORMAT = 2


class HistoryColumn(Value):
    # It stays through renames, and through a table that is made anew.
    slot: int
    name: str
    source_name: str = ""
    # Its number in the source, its type there, and its type in the history.
    number: int
    type: ColumnType
    shown: ColumnType
    # The time of the first commit that was seen without it.
    dropped_at: int | None = None


class HistoryLayout(Value):
    route: TableRoute
    oid: int = 0
    columns: list[HistoryColumn] = []
    # Whether it has the table's changes, and is being given the next.
    following: bool = False
    # The time after which something was not observed, until that is mended. 0 is for all time so far.
    unobserved_after: int | None = 0

    @property
    def present(self) -> list[HistoryColumn]:
        return [column for column in self.columns if column.dropped_at is None]

    def columns_at(self, micros: int) -> list[HistoryColumn]:
        return [column for column in self.columns if column.dropped_at is None or micros < column.dropped_at]


class Layout(Value):
    """The table that a topic's records are going into."""

    format: int = 1
    table_schema: TableSchema | None = Field(None, alias="shape")
    copying: bool = False
    widened: list[int] = []
    # By column: the present scale of a `numeric` that has none of its own.
    scales: dict[int, int] = {}
    # The job whose result it is, if it is no source table.
    output: str | None = None
    history: HistoryLayout | None = None
