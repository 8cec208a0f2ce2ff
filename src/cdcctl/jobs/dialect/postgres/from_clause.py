"""Translates the items of a FROM."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pglast import ast
from pglast.enums import JoinType

from cdcctl.jobs.dialect.postgres import calls, casts, joins
from cdcctl.jobs.dialect.postgres.catalog import Catalog
from cdcctl.jobs.dialect.postgres.expression import (
    INT8,
    TEXT,
    Collation,
    Expr,
    column_like,
    conjuncts,
    make,
    new_column,
    when,
)
from cdcctl.jobs.dialect.postgres.joins import InnerJoin
from cdcctl.jobs.dialect.postgres.refusal import Refusal, located, unsupported
from cdcctl.jobs.dialect.postgres.relations import JoinKind, Relation, Scan, Unnest
from cdcctl.jobs.dialect.postgres.scalars import Scalars, names
from cdcctl.jobs.dialect.postgres.scopes import Correlation, Named, Query, Scope
from cdcctl.tables.patterns import exactly
from cdcctl.tables.schema import TableSchema

_KINDS: dict[int, JoinKind] = {
    JoinType.JOIN_INNER: "inner",
    JoinType.JOIN_LEFT: "left",
    JoinType.JOIN_RIGHT: "right",
    JoinType.JOIN_FULL: "full",
}
Translate = Callable[[Correlation], Query]


@dataclass(frozen=True)
class _Item:
    scope: Scope
    # Joins it to the rows that it depends on, which have the columns `uses`, under these conditions.
    join_to: Callable[[Relation, JoinKind, Sequence[Expr]], tuple[Relation, Expr | None]]
    uses: frozenset[int]


def _renamed(columns: Sequence[Named], aliases: Any) -> list[Named]:
    given = names(aliases)
    return [(given[at] if at < len(given) else name, expr) for at, (name, expr) in enumerate(columns)]


def _scope_of(name: tuple[str, ...], columns: Sequence[Named], alias: Any) -> Scope:
    columns = _renamed(columns, alias and alias.colnames)
    return Scope(None, columns, [((alias.aliasname,) if alias else name, columns)])


def _nullable(scope: Scope, present: Expr | None) -> Scope:
    """An expression of a subquery must be NULL too where the join found no row."""

    def guarded(columns: list[Named]) -> list[Named]:
        return [(name, e if e.op == "column" or not present else when(present, e)) for name, e in columns]

    return Scope(None, guarded(scope.columns), [(name, guarded(columns)) for name, columns in scope.tables])


@dataclass(frozen=True)
class FromClause:
    catalog: Catalog
    tables: Mapping[tuple[str, str], TableSchema]
    # By name: the queries of the WITH clauses in force.
    named_queries: Mapping[str, tuple[Translate, Scope]]
    subquery: Callable[[Any, Correlation], Query]
    outer: Correlation | None

    def _scalars(self, scope: Scope) -> Scalars:
        return Scalars(self.catalog, replace(scope, outer=self.outer), self.subquery)

    def add(self, node: Any, pool: InnerJoin, earlier: Scope) -> Scope:
        """Returns the names that the item brings. LATERAL can see the `earlier` ones."""
        with located(node):
            if isinstance(node, ast.JoinExpr):
                return self._join(node, pool, earlier)
            item = self._item(node, earlier)
            if isinstance(item, _Item):
                joined, _ = item.join_to(pool.take(item.uses), "inner", [])
                pool.items.append(joined)
                return item.scope
            pool.items.append(item[0])
            return item[1]

    def _item(self, node: Any, earlier: Scope) -> tuple[Relation, Scope] | _Item:
        if isinstance(node, ast.RangeVar) and not node.schemaname and node.relname in self.named_queries:
            return self._derived(*self.named_queries[node.relname], node.relname, node.alias)
        if isinstance(node, ast.RangeVar):
            return self._scan(node)
        if isinstance(node, ast.RangeSubselect):
            visible = replace(earlier if node.lateral else Scope(), outer=self.outer)
            return self._derived(lambda outer: self.subquery(node.subquery, outer), visible, "", node.alias)
        if isinstance(node, ast.RangeFunction) and len(node.functions) == 1 and not node.coldeflist:
            return self._unnest(node, earlier)
        raise unsupported("this in FROM", "Read tables, views, subqueries and unnest.")

    def _scan(self, node: Any) -> tuple[Relation, Scope]:
        name = node.schemaname, node.relname
        if (table_schema := self.tables.get(name)) is None:
            raise Refusal(
                f"the pipeline does not carry {exactly(*name)}", "`cdcctl table list` names the tables that it does."
            )
        if node.inh and (relation := self.catalog.relation(*name)) and relation.is_inherited:
            raise unsupported(
                "a table that others inherit from", "Write ONLY before it, and add the others with UNION ALL."
            )
        read = {}
        for column in table_schema.copied:
            is_plain = column.treatment == "keep"
            type_ = self.catalog.type(column.type_oid, column.type_modifier) if is_plain else TEXT
            read[new_column(type_, Collation(column.collation) if is_plain and column.collation else None)] = column
        return Scan([], table_schema, read), _scope_of(name, [(c.name, expr) for expr, c in read.items()], node.alias)

    def _derived(self, translate: Translate, visible: Scope, name: str, alias: Any) -> tuple[Relation, Scope] | _Item:
        correlation = Correlation(visible)
        query = correlation.translate(translate)
        scope, outer_values = _scope_of((name,), query.columns, alias), query.outer_values
        if outer_values is None:
            return query.relation, scope

        def join_to(left: Relation, kind: JoinKind, conditions: Sequence[Expr]) -> tuple[Relation, Expr]:
            correlation.bind(left, correlation.captured)
            joined = joins.join(kind, left, query.relation, conditions, [(correlation.captured, outer_values)])
            # A left row meets only the rows that were worked out for it.
            joined.keys += [one | other - {outer_values} for one in left.keys for other in query.relation.keys]
            return joined, joined.present[1]

        return _Item(scope, join_to, correlation.captured.columns)

    def _unnest(self, node: Any, earlier: Scope) -> _Item:
        function = node.functions[0][0]
        elements = self._scalars(earlier).value(function)
        if elements.op != "elements" or elements.type.name == "other":
            raise unsupported("this function in FROM", "Of functions, FROM takes unnest and jsonb_array_elements.")
        element, name = column_like(elements), function.funcname[-1].sval
        number = new_column(INT8)
        own = (node.alias.aliasname if node.alias else name) if name == "unnest" else "value"
        scope = _scope_of((name,), [(own, element), *[("ordinality", number)] * node.ordinality], node.alias)

        def join_to(left: Relation, kind: JoinKind, conditions: Sequence[Expr]) -> tuple[Relation, None]:
            if any(condition.op != "constant" or condition.detail != "t" for condition in conditions):
                raise unsupported(
                    "an outer join to a function under a condition", "Write ON true, and filter in WHERE."
                )
            return Unnest([left], elements.args[0], element, kind == "left", number), None

        return _Item(scope, join_to, elements.columns)

    def _join(self, node: Any, pool: InnerJoin, earlier: Scope) -> Scope:
        kind = _KINDS[node.jointype]
        pools = [pool, pool] if kind == "inner" else [InnerJoin(), InnerJoin()]
        left = self.add(node.larg, pools[0], earlier)
        is_single = kind == "left" and not isinstance(node.rarg, ast.JoinExpr)
        item = self._item(node.rarg, earlier + left) if is_single else None
        if isinstance(item, tuple):
            pools[1].items.append(item[0])
        right = (
            self.add(node.rarg, pools[1], earlier + left)
            if item is None
            else item[1]
            if isinstance(item, tuple)
            else item.scope
        )
        shared = names(node.usingClause)
        if node.isNatural:
            shared = [name for name, _ in left.columns if name in dict(right.columns)]
        conditions = [calls.operation(self.catalog, ["="], left.find([name]), right.find([name])) for name in shared]
        conditions += conjuncts(self._scalars(left + right).condition(node.quals)) if node.quals else []
        if kind == "inner":
            pool.conditions += conditions
        else:
            if any(
                part.op == "lookup"
                for c in (*conditions, *pools[0].conditions, *pools[1].conditions)
                for part in c.walk()
            ):
                raise unsupported(
                    "a subquery in or under an outer join's ON", "Filter that table in a subquery in FROM."
                )
            if isinstance(item, _Item):
                relation, present = item.join_to(_whole(pools[0]), kind, conditions)
                right = _nullable(right, present)
            else:
                relation = joined = joins.join(kind, _whole(pools[0]), _whole(pools[1]), conditions)
                left, right = (
                    _nullable(s, joined.present[at] if joined.kept[1 - at] else None)
                    for at, s in enumerate((left, right))
                )
            pool.items.append(relation)
        merged = [(name, self._merged(kind, left.find([name]), right.find([name]))) for name in shared]
        if kind == "full":
            for (_, value), name in zip(merged, shared, strict=True):
                both = {left.find([name]), right.find([name])}
                relation.keys += [key - both | {value} for key in relation.keys if both <= key]
        columns = merged + [column for column in left.columns + right.columns if column[0] not in shared]
        if node.join_using_alias:
            raise unsupported("an alias after USING", "Name the columns without it.")
        return _scope_of((), columns, node.alias) if node.alias else Scope(None, columns, left.tables + right.tables)

    def _merged(self, kind: JoinKind, left: Expr, right: Expr) -> Expr:
        values, type_ = casts.unified(self.catalog, [left, right])
        if kind == "full":
            return make("coalesce", type_, *values)
        # Of an inner join, Postgres takes the one that needs no cast.
        is_right = kind == "right" or (kind == "inner" and values[0] is not left and values[1] is right)
        return values[is_right]


def _whole(pool: InnerJoin) -> Relation:
    relation = pool.take()
    relation.require(*pool.conditions)
    return relation
