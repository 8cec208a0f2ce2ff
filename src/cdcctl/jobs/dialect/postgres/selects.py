"""Translates a SELECT, clause by clause."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pglast import ast
from pglast.enums import LimitOption, SetOperation

from cdcctl.jobs.dialect.postgres import aggregates, casts, collations, grouping, subqueries
from cdcctl.jobs.dialect.postgres.catalog import Catalog
from cdcctl.jobs.dialect.postgres.expression import (
    FALSE,
    INT8,
    TEXT,
    TRUE,
    UNKNOWN,
    Expr,
    collation_of,
    column_like,
    comparison,
    conjuncts,
    constant,
    junction,
    negation,
    new_column,
)
from cdcctl.jobs.dialect.postgres.from_clause import FromClause, Translate
from cdcctl.jobs.dialect.postgres.joins import InnerJoin
from cdcctl.jobs.dialect.postgres.refusal import Refusal, first_location, located, unsupported, walk
from cdcctl.jobs.dialect.postgres.relations import OneRow, Relation, Top, Union, Unnest, filtered
from cdcctl.jobs.dialect.postgres.scalars import ONLY_TOP_N, Scalars, default_name, is_star, names
from cdcctl.jobs.dialect.postgres.scopes import Correlation, Named, Query, Scope
from cdcctl.tables.schema import TableSchema


@dataclass
class _Rows:
    """A query as far as it is translated, with all that later clauses still need of its rows."""

    relation: Relation
    # By clause. Each step rewrites them all to read its own rows.
    exprs: dict[str, list[Expr]]

    def flat(self) -> list[Expr]:
        return [expr for exprs in self.exprs.values() for expr in exprs]

    def become(self, relation: Relation, flat: Sequence[Expr]) -> None:
        remaining = iter(flat)
        self.relation = relation
        self.exprs = {clause: [next(remaining) for _ in exprs] for clause, exprs in self.exprs.items()}

    def parts(self, op: str) -> list[Expr]:
        return list(dict.fromkeys(part for expr in self.flat() for part in expr.walk() if part.op == op))

    def substitute(self, relation: Relation, old: Expr, new: Expr) -> None:
        self.become(relation, [expr.rewritten({old: new}.get) for expr in self.flat()])


def _where(relation: Relation, conditions: Sequence[Expr]) -> Relation:
    for condition in conditions:
        relation = filtered(*subqueries.attach(relation, [condition]))
    return relation


@dataclass(frozen=True)
class Selects:
    catalog: Catalog
    tables: Mapping[tuple[str, str], TableSchema]
    named_queries: Mapping[str, tuple[Translate, Scope]] = field(default_factory=dict)

    def query(self, node: Any, outer: Correlation | None) -> Query:
        query = self._untyped(node, outer)
        query.columns = [(name, self._typed(value)) for name, value in query.columns]
        return query

    def _typed(self, value: Expr) -> Expr:
        return casts.cast(self.catalog, value, TEXT) if value.type == UNKNOWN else value

    def _untyped(self, node: Any, outer: Correlation | None) -> Query:
        """A literal in its list is left for a UNION to type."""
        with located(node):
            if not isinstance(node, ast.SelectStmt) or node.intoClause or node.lockingClause:
                raise Refusal("a job only reads", "Leave out INTO, FOR UPDATE and statements that write.")
            return self._with(node.withClause, outer)._select(node, outer)

    def _with(self, clause: Any, outer: Correlation | None) -> "Selects":
        selects = self
        if clause and clause.recursive:
            raise unsupported("WITH RECURSIVE", "Join the table to itself, once for each level.")
        for named in clause.ctes if clause else ():
            if not isinstance(named.ctequery, ast.SelectStmt):
                selects.query(named.ctequery, outer)

            def translate(correlation: Correlation, named: Any = named, earlier: Selects = selects) -> Query:
                query, aliases = earlier.query(named.ctequery, correlation), names(named.aliascolnames)
                query.columns[: len(aliases)] = zip(aliases, (value for _, value in query.columns), strict=False)
                return query

            selects = replace(
                selects, named_queries={**selects.named_queries, named.ctename: (translate, Scope(outer))}
            )
        return selects

    def _select(self, node: Any, outer: Correlation | None) -> Query:
        outer_values = [outer.values] if outer and outer.values else []
        if node.op != SetOperation.SETOP_NONE or node.valuesLists:
            query = self._values(node.valuesLists, outer) if node.valuesLists else self._set_operation(node, outer)
            scalars = Scalars(self.catalog, Scope(None, query.columns), self.query)
            relation, columns, outer_values = query.relation, query.columns, list(filter(None, [query.outer_values]))
        else:
            relation, scalars = self._from(node, outer)
            columns = [column for target in node.targetList or () for column in self._targets(target, scalars)]
        labels = {value: name for name, value in columns}

        def listed(item: Any, *, input_first: bool = False) -> Expr:
            """An item of ORDER BY or the like, which may name a column of the result or give its number."""
            if isinstance(item, ast.A_Const) and isinstance(item.val, ast.Integer):
                return self._typed(columns[item.val.ival - 1][1])
            is_name = isinstance(item, ast.ColumnRef) and not is_star(item) and len(item.fields) == 1
            name = item.fields[0].sval if is_name else None
            is_input = input_first and name in dict(scalars.scope.columns)
            return self._typed(dict(columns)[name]) if name in dict(columns) and not is_input else scalars.typed(item)

        distinct_on = [listed(item) for item in node.distinctClause or () if item]
        # Rows that DISTINCT ON chooses among are equal in its values, so no collation is needed for those.
        among_equals = [sort for sort in node.sortClause or () if distinct_on and listed(sort.node) not in distinct_on]
        # A table has no order, but an aggregate in ORDER BY still groups the query.
        is_cut = bool(node.limitCount or node.limitOffset)
        ordered = [scalars.order(node.sortClause or (), listed)] if is_cut else self._only_aggregates(node, listed)
        having = conjuncts(scalars.condition(node.havingClause)) if node.havingClause else []
        exprs = {"columns": [value for _, value in columns], "outer": outer_values, "order": ordered}
        rows = _Rows(
            relation,
            exprs | {"distinct_on": distinct_on, "among": [scalars.order(among_equals, listed)], "having": having},
        )
        with located(node.groupClause[0] if node.groupClause else node):
            by = [listed(item, input_first=True) for item in node.groupClause or ()]
            if by or having or rows.parts("aggregate"):
                empty = None if by else outer.domain if outer and outer_values else OneRow([])
                rows.exprs["columns"] = list(map(self._typed, rows.exprs["columns"])) if by else rows.exprs["columns"]
                rows.become(*grouping.group(self.catalog, relation, [*outer_values, *by], rows.flat(), labels, empty))
        rows.relation = _where(rows.relation, rows.exprs.pop("having"))
        rows.become(*subqueries.attach(rows.relation, rows.flat()))
        self._rank_and_unnest(rows, node)
        if node.distinctClause:
            self._distinct(rows, [name for name, _ in columns])
        if node.limitCount or node.limitOffset:
            self._limit(rows, node, scalars)
        rows.relation.require(*rows.exprs["columns"])
        named = list(zip((name for name, _ in columns), rows.exprs["columns"], strict=True))
        return Query(rows.relation, named, next(iter(rows.exprs["outer"]), None))

    def _only_aggregates(self, node: Any, listed: Any) -> list[Expr]:
        calling = [sort.node for sort in node.sortClause or () if any(isinstance(p, ast.FuncCall) for p in walk(sort))]
        return [part for item in calling for part in listed(item).walk() if part.op in ("aggregate", "elements")]

    def _from(self, node: Any, outer: Correlation | None) -> tuple[Relation, Scalars]:
        pool, scope = InnerJoin([outer.domain] if outer and outer.domain else []), Scope(outer)
        clause = FromClause(self.catalog, self.tables, self.named_queries, self.query, outer)
        for item in node.fromClause or ():
            scope += clause.add(item, pool, scope)
        scalars = Scalars(self.catalog, scope, self.query)
        if node.whereClause:
            pool.where(scalars.condition(node.whereClause))
        return _where(pool.take(), pool.conditions), scalars

    def _targets(self, target: Any, scalars: Scalars) -> list[Named]:
        if not is_star(target.val):
            return [(target.name or default_name(target.val), scalars.value(target.val))]
        if (columns := scalars.scope.columns_of(names(target.val.fields[:-1]))) is None:
            raise unsupported("* of an outer query's table", "Name its columns.")
        return columns

    def _rank_and_unnest(self, rows: _Rows, node: Any) -> None:
        for op, construct, fix in (("row_number", "window", ONLY_TOP_N), ("elements", "unnest", "Put them in FROM.")):
            if len(rows.parts(op)) > 1:
                raise unsupported(f"more than one {construct} in a SELECT", fix)
        for ranking in rows.parts("row_number"):
            window = next(part for part in walk(node) if isinstance(part, ast.FuncCall) and part.over)
            order, *partition = ranking.args
            top = Top([rows.relation], [*rows.exprs["outer"], *partition], order, None, location=first_location(window))
            rows.substitute(top, ranking, top.number)
        for elements in rows.parts("elements"):
            unnest = Unnest([rows.relation], elements.args[0], column_like(elements), outer=False)
            rows.substitute(unnest, elements, unnest.element)

    def _distinct(self, rows: _Rows, labels: Sequence[str]) -> None:
        outer, columns = rows.exprs["outer"], rows.exprs["columns"]
        if on := [collations.equality_key(self.catalog, value) for value in rows.exprs["distinct_on"]]:
            rows.relation = Top([rows.relation], [*outer, *on], rows.exprs["among"][0], 1)
        else:
            rows.exprs["columns"] = columns = list(map(self._typed, columns))
            named = dict(zip(columns, labels, strict=True))
            rows.become(*grouping.group(self.catalog, rows.relation, [*outer, *columns], rows.flat(), named))

    def _limit(self, rows: _Rows, node: Any, scalars: Scalars) -> None:
        count, offset = (
            scalars.typed(part, INT8) if part else constant(None) for part in (node.limitCount, node.limitOffset)
        )
        with located(node.limitCount or node.limitOffset):
            if any(part.op != "constant" or not (part.detail or "0").isdigit() for part in (count, offset)):
                raise unsupported("a LIMIT or an OFFSET that is no whole number", "Write the number.")
            skipped = int(offset.detail or 0)
            if count.detail is None and not skipped:
                return
            if count.detail is None or node.limitOption == LimitOption.LIMIT_OPTION_WITH_TIES:
                raise unsupported("OFFSET without LIMIT, or WITH TIES", "Give a plain LIMIT.")
            rows.relation = top = Top(
                [rows.relation], rows.exprs["outer"], rows.exprs["order"][0], int(count.detail) + skipped
            )
            top.location = first_location(node.limitCount)
            if skipped:
                rows.relation = filtered(top, [comparison(">", top.number, constant(str(skipped), INT8))])

    def _union(self, queries: Sequence[Query], *more: Sequence[Expr]) -> tuple[Query, list[Expr]]:
        """`more` are further columns, each with its value in every query."""
        values = {}
        for at in range(len(queries[0].columns)):
            unified, type_ = casts.unified(self.catalog, [query.columns[at][1] for query in queries])
            values[new_column(type_, collation_of(unified))] = unified
        columns = list(zip((name for name, _ in queries[0].columns), values, strict=True))
        outer = [query.outer_values for query in queries if query.outer_values]
        extra = {column_like(each[0]): each for each in (*more, outer) if each}
        union = Union([query.relation for query in queries], values | extra)
        return Query(union, columns, list(extra)[-1] if outer else None), list(extra)[: len(more)]

    def _values(self, lists: Any, outer: Correlation | None) -> Query:
        def row(items: Any) -> Any:
            targets = [ast.ResTarget(name=f"column{at}", val=item) for at, item in enumerate(items, 1)]
            return ast.SelectStmt(targetList=targets, op=SetOperation.SETOP_NONE)

        return self._union([self._untyped(row(items), outer) for items in lists])[0]

    def _set_operation(self, node: Any, outer: Correlation | None) -> Query:
        is_union = node.op == SetOperation.SETOP_UNION
        if node.all and not is_union:
            raise unsupported("INTERSECT ALL or EXCEPT ALL", "Leave out ALL, or use EXISTS.")
        query, (is_left,) = self._union([self._untyped(side, outer) for side in (node.larg, node.rarg)], [TRUE, FALSE])
        if node.all:
            return query
        by = [*filter(None, [query.outer_values]), *(value for _, value in query.columns)]
        has = [
            comparison(">", aggregates.count(condition=side), constant("0", INT8))
            for side in (is_left, negation(is_left))
        ]
        kept = (
            []
            if is_union
            else [junction("and", [has[0], has[1] if node.op == SetOperation.SETOP_INTERSECT else negation(has[1])])]
        )
        labels = {value: name for name, value in query.columns}
        groups, exprs = grouping.group(self.catalog, query.relation, by, [*by, *kept], labels)
        values = exprs[len(by) - len(query.columns) : len(by)]
        columns = list(zip((name for name, _ in query.columns), values, strict=True))
        return Query(filtered(groups, exprs[len(by) :]), columns, exprs[0] if query.outer_values else None)
