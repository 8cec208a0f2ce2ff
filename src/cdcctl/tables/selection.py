"""Which tables and columns a pipeline follows."""

import re
from collections.abc import Iterable
from typing import Literal, Self, get_args

from cdcctl.settings import Settings
from cdcctl.tables.patterns import any_matches, exactly, matches, names_last_part
from cdcctl.value import Value

# From the plainest to the strictest.
Treatment = Literal["keep", "hash", "exclude"]
_TREATMENTS: tuple[Treatment, ...] = get_args(Treatment)
# What pg_repack, pg_squeeze and pg-osc work in, as schema.table. They hold other tables' rows for a while.
_SCRATCH = re.compile(
    r"repack\.(log|table)_\d+|squeeze\.(tmp_\d+|tables|tables_internal|tasks|log|errors)|[^.]*\.pgosc_.+", re.DOTALL
)


def is_stricter(treatment: Treatment, other: Treatment) -> bool:
    return _TREATMENTS.index(treatment) > _TREATMENTS.index(other)


def strictest(treatments: Iterable[Treatment]) -> Treatment:
    return max(treatments, key=_TREATMENTS.index)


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
    history: list[str] = []

    @classmethod
    def of(cls, settings: Settings, overrides: list[Override]) -> Self:
        return cls(**settings.model_dump(include=set(cls.model_fields)), overrides=overrides)

    def follows(self, schema: str, table: str) -> bool:
        if _SCRATCH.fullmatch(f"{schema}.{table}") and not {exactly(table), exactly(schema, table)} & {*self._wanted}:
            return False
        for override in reversed(self.overrides):
            if matches(override.pattern, schema, table):
                return override.follow
        included = not self.tables or any_matches(self.tables, schema, table)
        return included and not any_matches(self.exclude, schema, table)

    def names(self, schema: str, table: str) -> bool:
        """Whether a pattern asks for the table, which is more than leaving it in."""
        return any_matches(self._wanted, schema, table)

    @property
    def _wanted(self) -> list[str]:
        return [*self.tables, *(item.pattern for item in self.overrides if item.follow)]

    def names_schema(self, schema: str, table: str) -> bool:
        """Whether a pattern asks for the table in this very schema, and would not take its namesake in any."""
        return self.names(schema, table) and not self.names("", table)

    def keeps_history(self, schema: str, table: str) -> bool:
        """If it has a key."""
        return any_matches(self.history, schema, table)

    def treatment(self, schema: str, table: str, column: str) -> Treatment:
        if any_matches(self.exclude_columns, schema, table, column):
            return "exclude"
        return "hash" if any_matches(self.hash_columns, schema, table, column) else "keep"

    def hides_namesake(self, column: str) -> bool:
        """Whether a pattern names a column so, in whatever table."""
        return any(names_last_part(pattern, column) for pattern in (*self.exclude_columns, *self.hash_columns))
