"""Which tables and columns a pipeline follows."""

import re
from collections.abc import Collection, Iterable
from typing import Literal, Self, get_args

from cdcctl.settings import Settings
from cdcctl.settings.tables import TableRules
from cdcctl.tables.patterns import any_matches, exactly, matches, names_last_part, quote
from cdcctl.value import Value

# The settings that choose the tables.
TABLE_LISTS = ("tables", "exclude")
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


def column_of(tables: str, column: str) -> str:
    """The pattern for a column of those tables. A dot is part of its name."""
    return tables + "." + (quote(column) if "." in column and '"' not in column else column)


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
    keep_dropped_partitions: list[str] = []
    table_rules: dict[str, TableRules] = {}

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

    def following(self, pattern: str, names: Iterable[tuple[str, str]], *, follow: bool) -> Self | None:
        """With `tables` and `exclude` changed as an override would, for these tables. None if they cannot say that."""
        matched = [name for name in names if matches(pattern, *name)]
        tables, exclude = ([each for each in listed if each != pattern] for listed in (self.tables, self.exclude))
        if follow:
            changed = self.but(exclude=exclude)
            is_left_out = not all(changed.follows(*name) for name in matched)
            changed = changed.but(tables=[*tables, pattern]) if self.tables and is_left_out else changed
        else:
            changed = self.but(tables=tables or self.tables)
            is_followed = any(changed.follows(*name) for name in matched)
            changed = changed.but(exclude=[*exclude, pattern]) if is_followed else changed
        return changed if all(changed.follows(*name) == follow for name in matched) else None

    def without_overrides(self, names: Collection[tuple[str, str]]) -> Self:
        """It follows the same of these tables."""
        changed: Self | None = self.but(overrides=[])
        for override in self.overrides:
            changed = changed and changed.following(override.pattern, names, follow=override.follow)
        followed = [exactly(*name) for name in names if self.follows(*name)]
        return changed or self.but(overrides=[], tables=followed, exclude=[] if followed else ["*"])

    def _rules(self, schema: str, table: str) -> list[TableRules]:
        return [rules for pattern, rules in self.table_rules.items() if matches(pattern, schema, table)]

    def keeps_history(self, schema: str, table: str) -> bool:
        """If it has a key."""
        return any_matches(self.history, schema, table) or any(rules.history for rules in self._rules(schema, table))

    def keeps_dropped_partitions(self, schema: str, table: str) -> bool:
        return any_matches(self.keep_dropped_partitions, schema, table)

    def row_filters(self, schema: str, table: str) -> list[str]:
        return [rules.where for rules in self._rules(schema, table) if rules.where]

    @property
    def _hiding(self) -> dict[Treatment, list[str]]:
        """Patterns of columns."""
        rules = self.table_rules.items()
        return {
            "exclude": [*self.exclude_columns, *(column_of(t, name) for t, each in rules for name in each.exclude)],
            "hash": [*self.hash_columns, *(column_of(t, name) for t, each in rules for name in each.hash)],
        }

    @property
    def hashes(self) -> bool:
        return bool(self._hiding["hash"])

    @property
    def column_patterns(self) -> list[str]:
        listed = (column_of(t, name) for t, rules in self.table_rules.items() for name in rules.columns or ())
        return [*self._hiding["exclude"], *self._hiding["hash"], *listed]

    def is_listed(self, schema: str, table: str, column: str) -> bool | None:
        """None unless its table has a list of columns."""
        lists = [rules.columns for rules in self._rules(schema, table) if rules.columns]
        found = (any_matches((column_of("*", name) for name in names), schema, table, column) for names in lists)
        return all(found) if lists else None

    def treatment(self, schema: str, table: str, column: str) -> Treatment:
        if (
            any_matches(self._hiding["exclude"], schema, table, column)
            or self.is_listed(schema, table, column) is False
        ):
            return "exclude"
        return "hash" if any_matches(self._hiding["hash"], schema, table, column) else "keep"

    def hides_namesake(self, column: str) -> bool:
        """Whether a pattern names a column so, in whatever table."""
        return any(names_last_part(pattern, column) for pattern in (*self._hiding["exclude"], *self._hiding["hash"]))
