"""The keeper's record of each table's columns, by which it tells a new column, and of those that it holds back."""

from pydantic import BaseModel

from cdcctl.tables.source_table import SourceTable


class KnownColumn(BaseModel):
    name: str
    # Why it is left out until the user allows it.
    held_back: str | None = None
    allowed: bool = False
    composite: bool = False


class KnownTable(BaseModel):
    schema_name: str
    name: str
    # Its own oid, and its partitions'.
    relations: list[int]
    # By number, in the table's order.
    columns: dict[int, KnownColumn]
    # The names that it has had while a row filter applied to it. So a rename lifts none.
    filtered_as: list[tuple[str, str]] = []

    @classmethod
    def of(cls, table: SourceTable, before: "KnownTable | None" = None) -> "KnownTable":
        """With what was decided of the columns that it had `before`."""
        decided = before.columns if before else {}
        columns = {
            column.number: decided.get(column.number, KnownColumn(name="")).model_copy(
                update={"name": column.name, "composite": bool(column.fields)}
            )
            for column in table.columns
        }
        relations = sorted({table.oid, *(part.oid for part in table.parts)})
        names = before.filtered_as if before else []
        return cls(
            schema_name=table.schema_name, name=table.name, relations=relations, columns=columns, filtered_as=names
        )

    @property
    def allowed(self) -> set[str]:
        return {column.name for column in self.columns.values() if column.allowed}

    @property
    def column_names(self) -> list[str]:
        return [column.name for column in self.columns.values()]
