"""What the names in a query stand for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from cdcctl.jobs.dialect.postgres.expression import TEXT, Expr, new_column, packed
from cdcctl.jobs.dialect.postgres.refusal import Refusal
from cdcctl.jobs.dialect.postgres.relations import Group, Relation

T = TypeVar("T")
Named = tuple[str, Expr]


@dataclass
class Query:
    relation: Relation
    # Expressions on the relation. Like Postgres, a job works them out only for the rows that an outer query keeps.
    columns: list[Named]
    # Of a correlated query: which outer values each row is for.
    outer_values: Expr | None = None


@dataclass
class Scope:
    outer: "Correlation | None" = None
    # For `*` and bare names. USING makes one column of two.
    columns: list[Named] = field(default_factory=list)
    # Each under its name or alias, after its schema if it is a table that has no alias.
    tables: list[tuple[tuple[str, ...], list[Named]]] = field(default_factory=list)

    def __add__(self, other: "Scope") -> "Scope":
        return Scope(self.outer, self.columns + other.columns, self.tables + other.tables)

    def columns_of(self, table: Sequence[str]) -> list[Named] | None:
        if not table:
            return self.columns
        return next((columns for names, columns in self.tables if names[-len(table) :] == tuple(table)), None)

    def find(self, names: Sequence[str]) -> Expr:
        columns = self.columns_of(names[:-1])
        for _, expr in (column for column in columns or [] if column[0] == names[-1]):
            return expr
        if self.outer and (columns is None or len(names) == 1):
            return self.outer.capture(names)
        raise Refusal(
            f"{'.'.join(names)} is no column that the pipeline carries",
            "Name columns one by one. A job has neither whole rows as values nor system columns.",
        )


class _IsCorrelated(Exception):
    pass


class Correlation:
    """How a subquery sees its outer query. It is worked out once for each distinct set of the outer values it uses."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._captured: list[Expr] = []
        # Those sets, packed in its one column. None if the subquery uses no outer value.
        self.domain: Group | None = None
        self.values: Expr | None = None

    def translate(self, subquery: Callable[["Correlation"], T]) -> T:
        try:
            return subquery(self)
        except _IsCorrelated as found:
            if found.args[0] is not self:
                raise
        self.values = new_column(TEXT)
        self.domain = Group([], {self.values: packed()}, {})
        return subquery(self)

    def capture(self, names: Sequence[str]) -> Expr:
        found = self._scope.find(names)
        if self.values is None:
            raise _IsCorrelated(self)
        if found not in self._captured:
            self._captured.append(found)
        return Expr("field", found.type, (self.values,), self._captured.index(found), found.collation)

    @property
    def captured(self) -> Expr:
        return packed(*self._captured)

    def bind(self, outer: Relation, captured: Expr) -> None:
        if self.domain and self.values and not self.domain.inputs:
            outer.require(captured)
            self.domain.inputs, self.domain.by = [outer], {self.values: captured}
