"""Which tables and columns a pipeline follows."""

from typing import Literal, Self

from cdcctl.domain.model import Value
from cdcctl.domain.patterns import any_matches, matches
from cdcctl.settings import Settings

Treatment = Literal["keep", "exclude", "hash"]


class Override(Value):
    """One `table add` or `table remove`."""

    pattern: str
    follow: bool


class Selection(Value):
    tables: list[str] = []
    exclude: list[str] = []
    overrides: list[Override] = []
    exclude_columns: list[str] = []
    hash_columns: list[str] = []

    @classmethod
    def of(cls, settings: Settings, overrides: list[Override]) -> Self:
        return cls(**settings.model_dump(include=set(cls.model_fields)), overrides=overrides)

    def follows(self, schema: str, table: str) -> bool:
        for override in reversed(self.overrides):
            if matches(override.pattern, schema, table):
                return override.follow
        included = not self.tables or any_matches(self.tables, schema, table)
        return included and not any_matches(self.exclude, schema, table)

    def names(self, schema: str, table: str) -> bool:
        """Whether a pattern asks for the table, which is more than leaving it in."""
        return any_matches([*self.tables, *(item.pattern for item in self.overrides if item.follow)], schema, table)

    def names_schema(self, schema: str, table: str) -> bool:
        """Whether a pattern asks for the table in this very schema, and would not take its namesake in any."""
        return self.names(schema, table) and not self.names("", table)

    def treatment(self, schema: str, table: str, column: str) -> Treatment:
        if any_matches(self.exclude_columns, schema, table, column):
            return "exclude"
        return "hash" if any_matches(self.hash_columns, schema, table, column) else "keep"
