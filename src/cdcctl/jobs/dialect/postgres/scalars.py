"""Translates the expressions of a query."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pglast import ast
from pglast.enums import (
    A_Expr_Kind,
    BoolExprType,
    BoolTestType,
    MinMaxOp,
    NullTestType,
    SortByDir,
    SortByNulls,
    SubLinkType,
)
from pglast.stream import RawStream

from cdcctl.jobs.dialect.postgres import aggregates, calls, casts, collations, functions, subqueries
from cdcctl.jobs.dialect.postgres.catalog import Catalog
from cdcctl.jobs.dialect.postgres.expression import (
    BOOL,
    FALSE,
    INT4,
    INT8,
    NUMERIC,
    TEXT,
    TRUE,
    UNKNOWN,
    Collation,
    Expr,
    SqlType,
    call,
    constant,
    is_null,
    junction,
    make,
    negation,
    when,
)
from cdcctl.jobs.dialect.postgres.refusal import located, unrepeatable, unsupported
from cdcctl.jobs.dialect.postgres.scopes import Correlation, Query, Scope
from cdcctl.tables.patterns import quote

ONLY_TOP_N = "Of window functions, it takes one row_number() in a subquery that is filtered by `<= N`."
_BETWEENS = (A_Expr_Kind.AEXPR_BETWEEN, A_Expr_Kind.AEXPR_NOT_BETWEEN)
_OPERATIONS = (A_Expr_Kind.AEXPR_OP, A_Expr_Kind.AEXPR_LIKE, A_Expr_Kind.AEXPR_ILIKE, A_Expr_Kind.AEXPR_SIMILAR)


def names(nodes: Any) -> list[str]:
    return [node.sval for node in nodes or ()]


def _not_taken(node: ast.Node) -> Exception:
    return unsupported(RawStream()(node)[:80])


@dataclass(frozen=True)
class Scalars:
    catalog: Catalog
    scope: Scope
    subquery: Callable[[Any, Correlation], Query]

    def value(self, node: Any) -> Expr:
        with located(node):
            translate = _TRANSLATIONS.get(type(node))
            if translate is None:
                raise _not_taken(node)
            return translate(self, node)

    def typed(self, node: Any, default: SqlType = TEXT) -> Expr:
        """A literal whose type nothing else decides gets the default."""
        value = self.value(node)
        return casts.cast(self.catalog, value, default) if value.type == UNKNOWN else value

    def condition(self, node: Any) -> Expr:
        """Of WHERE, ON or HAVING, where NULL counts as false."""
        if isinstance(node, ast.BoolExpr) and node.boolop != BoolExprType.NOT_EXPR:
            return junction("and" if node.boolop == BoolExprType.AND_EXPR else "or", map(self.condition, node.args))
        with located(node):
            return self._sublink(node, null_is_false=True) if isinstance(node, ast.SubLink) else self.typed(node, BOOL)

    def order(self, sorts: Sequence[Any], value: Callable[[Any], Expr] | None = None) -> Expr:
        keys = []
        for sort in sorts:
            with located(sort.node):
                if sort.sortby_dir == SortByDir.SORTBY_USING:
                    raise unsupported("ORDER BY with USING", "Write ASC or DESC.")
                nulls = {SortByNulls.SORTBY_NULLS_FIRST: True, SortByNulls.SORTBY_NULLS_LAST: False}.get(
                    sort.sortby_nulls
                )
                descending = sort.sortby_dir == SortByDir.SORTBY_DESC
                keys.append(
                    collations.sort_key(
                        self.catalog, (value or self.typed)(sort.node), descending=descending, nulls_first=nulls
                    )
                )
        return Expr("concat", TEXT, (constant(""), *keys))

    def _operation(self, name: str, *args: Expr) -> Expr:
        return calls.operation(self.catalog, [name], *args)

    def _column(self, node: Any) -> Expr:
        if isinstance(node.fields[-1], ast.A_Star):
            raise unsupported("a whole row as a value", "Name its columns.")
        return self.scope.find(names(node.fields))

    def _constant(self, node: Any) -> Expr:
        match None if node.isnull else node.val:
            case None:
                return constant(None, UNKNOWN)
            case ast.String(sval=text):
                return constant(text, UNKNOWN)
            case ast.Boolean(boolval=truth):
                return TRUE if truth else FALSE
            case ast.Integer(ival=whole):
                return constant(str(whole), INT4)
            case ast.Float(fval=text):
                is_whole = re.fullmatch(r"-?\d+", text) and -(2**63) <= int(text) < 2**63
                type_ = (INT4 if int(text) == -(2**31) else INT8) if is_whole else NUMERIC
                return casts.cast(self.catalog, constant(text, UNKNOWN), type_)
        raise _not_taken(node)

    def _cast(self, node: Any) -> Expr:
        spelt = RawStream()(node.typeName)
        ((_, oid, modifier),) = self.catalog.describe(f"SELECT NULL::{spelt}")
        if self.catalog.rows("SELECT FROM pg_type WHERE oid = to_regtype(%s) AND typtype = 'd'", spelt):
            raise unsupported(f"a cast to the domain {spelt}", "Cast to its base type.")
        target = self.catalog.type(oid, modifier)
        if isinstance(node.arg, ast.A_Const) and isinstance(node.arg.val, ast.String):
            return casts.constant_of(self.catalog, RawStream()(node), target)
        if isinstance(node.arg, ast.A_ArrayExpr) and target.element:
            items = [
                casts.cast_as_declared(self.catalog, self.value(item), target.element)
                for item in node.arg.elements or ()
            ]
            return make("array", target, *items)
        return casts.cast_as_declared(self.catalog, self.value(node.arg), target)

    def _collate(self, node: Any) -> Expr:
        name = names(node.collname)[-1]
        if name == "default" or not self.catalog.rows(
            "SELECT WHERE to_regcollation(%s) IS NOT NULL", quote(*names(node.collname))
        ):
            raise unsupported(f"COLLATE {quote(name)}", "Name one of Postgres's own, or give the collation's schema.")
        return replace(self.typed(node.arg), collation=Collation(quote(*names(node.collname)), explicit=True))

    def _operator(self, node: Any) -> Expr:
        name, kind = names(node.name), node.kind
        if kind in _OPERATIONS:
            operands = [self.value(operand) for operand in (node.lexpr, node.rexpr) if operand]
            return calls.operation(self.catalog, name, *operands)
        left = self.value(node.lexpr)
        if kind in _BETWEENS:
            bounds = (
                self._operation(sign, left, self.value(b)) for sign, b in zip((">=", "<="), node.rexpr, strict=True)
            )
            within = junction("and", bounds)
            return within if kind == A_Expr_Kind.AEXPR_BETWEEN else negation(within)
        if kind == A_Expr_Kind.AEXPR_IN:
            return self._in(name[0], left, list(map(self.value, node.rexpr)))
        if kind in (A_Expr_Kind.AEXPR_OP_ANY, A_Expr_Kind.AEXPR_OP_ALL):
            return self._quantified(
                "any" if kind == A_Expr_Kind.AEXPR_OP_ANY else "all", name, left, self.value(node.rexpr)
            )
        if kind not in (A_Expr_Kind.AEXPR_NULLIF, A_Expr_Kind.AEXPR_DISTINCT, A_Expr_Kind.AEXPR_NOT_DISTINCT):
            raise _not_taken(node)
        routine, typed = calls.resolve(self.catalog, name, [left, self.value(node.rexpr)], operator=True)
        (left, right), equal = typed.args, calls.build(routine, typed)
        if kind == A_Expr_Kind.AEXPR_NULLIF:
            return replace(
                when(equal, Expr("constant", left.type), left), collation=make("", left.type, left, right).collation
            )
        same = make("coalesce", BOOL, equal, junction("and", [is_null(left), is_null(right)]))
        return same if kind == A_Expr_Kind.AEXPR_NOT_DISTINCT else negation(same)

    def _in(self, sign: str, left: Expr, items: list[Expr]) -> Expr:
        """Where several items use no column, Postgres gives those one type."""
        fixed = [item for item in items if not item.columns]
        if len(fixed) > 1:
            items = [*casts.unified(self.catalog, [left, *fixed])[0][1:], *(item for item in items if item.columns)]
        return junction("or" if sign == "=" else "and", (self._operation(sign, left, item) for item in items))

    def _quantified(self, op: str, name: list[str], left: Expr, array: Expr) -> Expr:
        given = Expr("constant", array.type.element or UNKNOWN, collation=array.collation)
        routine, typed = calls.resolve(self.catalog, name, [left, given], operator=True)
        left, element = typed.args
        array = casts.cast(self.catalog, array, self.catalog.array_of(element.type))
        parameters = [
            Expr("parameter", arg.type, detail=at, collation=arg.collation) for at, arg in enumerate(typed.args)
        ]
        return Expr(op, BOOL, (left, array), calls.build(routine, replace(typed, args=parameters)))

    def _logic(self, node: Any) -> Expr:
        args = [self.typed(arg, BOOL) for arg in node.args]
        if node.boolop == BoolExprType.NOT_EXPR:
            return negation(args[0])
        return junction("and" if node.boolop == BoolExprType.AND_EXPR else "or", args)

    def _null_test(self, node: Any) -> Expr:
        value = self.typed(node.arg)
        if self.catalog.facts(value.type.oid).category == "C":
            raise unsupported("IS NULL on a composite, which asks about its fields", "Cast it to text first.")
        return is_null(value) if node.nulltesttype == NullTestType.IS_NULL else negation(is_null(value))

    def _truth_test(self, node: Any) -> Expr:
        value, test = self.typed(node.arg, BOOL), BoolTestType(node.booltesttype).name
        asked = value if test.endswith("TRUE") else negation(value) if test.endswith("FALSE") else is_null(value)
        holds = make("coalesce", BOOL, asked, FALSE)
        return negation(holds) if "_NOT_" in test else holds

    def _case(self, node: Any) -> Expr:
        def test(arm: Any) -> Expr:
            return self._operation("=", subject, self.value(arm.expr)) if subject else self.typed(arm.expr, BOOL)

        subject = self.typed(node.arg) if node.arg else None
        # Postgres chooses the type from ELSE first.
        otherwise = self.value(node.defresult) if node.defresult else constant(None, UNKNOWN)
        (otherwise, *results), type_ = casts.unified(
            self.catalog, [otherwise, *(self.value(arm.result) for arm in node.args)]
        )
        arms = (part for arm, result in zip(node.args, results, strict=True) for part in (test(arm), result))
        return make("case", type_, *arms, otherwise)

    def _coalesce(self, node: Any) -> Expr:
        values, type_ = casts.unified(self.catalog, list(map(self.value, node.args)))
        return make("coalesce", type_, *values)

    def _extreme(self, node: Any) -> Expr:
        values, type_ = casts.unified(self.catalog, list(map(self.value, node.args)))
        collations.require_order(self.catalog, values)
        return make("greatest" if node.op == MinMaxOp.IS_GREATEST else "least", type_, *values)

    def _array(self, node: Any) -> Expr:
        values, type_ = casts.unified(self.catalog, list(map(self.value, node.elements)))
        return make("array", self.catalog.array_of(type_), *values)

    def _subscript(self, node: Any) -> Expr:
        array, (index, *more) = self.value(node.arg), node.indirection
        if more or not isinstance(index, ast.A_Indices) or index.is_slice or not array.type.element:
            raise unsupported(RawStream()(node)[:80], "Take one element of an array, or a part of JSON with ->.")
        return call(
            "Lists.subscript", array.type.element, array, casts.cast(self.catalog, self.value(index.uidx), INT4)
        )

    def _function(self, node: Any) -> Expr:
        name = names(node.funcname)
        if node.over:
            return self._row_number(name[-1], node.over)
        if node.func_variadic or node.agg_within_group:
            raise _not_taken(node)
        routine, typed = calls.resolve(self.catalog, name, list(map(self.value, node.args or ())), operator=False)
        if not routine.is_aggregate:
            built = calls.build(routine, typed)
            return make("elements", typed.result, built) if name[-1] in functions.SET_RETURNING else built
        order = self.order(node.agg_order) if node.agg_order else None
        condition = self.condition(node.agg_filter) if node.agg_filter else None
        built = aggregates.build(typed, order, condition, distinct=node.agg_distinct)
        outer = self.scope.outer
        if outer and outer.values and built.columns == outer.values.columns:
            raise unsupported("an aggregate of only an outer query's columns", "Move it to that query.")
        return built

    def _row_number(self, name: str, window: Any) -> Expr:
        if name != "row_number" or window.name or window.refname or not window.orderClause:
            raise unsupported(f"the window function {name}() in this way", ONLY_TOP_N)
        partition = [collations.equality_key(self.catalog, self.typed(part)) for part in window.partitionClause or ()]
        return Expr("row_number", INT8, (self.order(window.orderClause), *partition))

    def _clock(self, node: Any) -> Expr:
        raise unrepeatable(RawStream()(node))

    def _sublink(self, node: Any, *, null_is_false: bool = False) -> Expr:
        correlation, kind = Correlation(self.scope), node.subLinkType
        query = correlation.translate(lambda outer: self.subquery(node.subselect, outer))
        if kind == SubLinkType.EXISTS_SUBLINK:
            return subqueries.exists(correlation, query)
        if kind == SubLinkType.EXPR_SUBLINK:
            return subqueries.scalar(correlation, query)
        form = (kind, *(names(node.operName) or ["="]))
        if form not in ((SubLinkType.ANY_SUBLINK, "="), (SubLinkType.ALL_SUBLINK, "<>")):
            raise unsupported("this kind of subquery", "Write it with IN, EXISTS, min, max or array_agg.")
        tested = node.testexpr.args if isinstance(node.testexpr, ast.RowExpr) else [node.testexpr]
        equalities = [self._operation("=", self.value(a), b) for a, (_, b) in zip(tested, query.columns, strict=True)]
        if kind == SubLinkType.ANY_SUBLINK:
            return subqueries.contains(correlation, query, equalities, null_is_false=null_is_false)
        return negation(subqueries.contains(correlation, query, equalities, null_is_false=False))


_TRANSLATIONS: dict[type, Callable[[Scalars, Any], Expr]] = {
    ast.ColumnRef: Scalars._column,
    ast.A_Const: Scalars._constant,
    ast.TypeCast: Scalars._cast,
    ast.CollateClause: Scalars._collate,
    ast.A_Expr: Scalars._operator,
    ast.BoolExpr: Scalars._logic,
    ast.NullTest: Scalars._null_test,
    ast.BooleanTest: Scalars._truth_test,
    ast.CaseExpr: Scalars._case,
    ast.CoalesceExpr: Scalars._coalesce,
    ast.MinMaxExpr: Scalars._extreme,
    ast.A_ArrayExpr: Scalars._array,
    ast.A_Indirection: Scalars._subscript,
    ast.FuncCall: Scalars._function,
    ast.SQLValueFunction: Scalars._clock,
    ast.SubLink: Scalars._sublink,
}


def default_name(node: Any) -> str:
    """Of a column that has no alias."""
    return _name(node)[0]


def _name(node: Any) -> tuple[str, bool]:
    """Also whether the name outlasts a cast or a CASE around it."""
    match node:
        case ast.ColumnRef(fields=parts) | ast.FuncCall(funcname=parts):
            return parts[-1].sval, True
        case ast.A_Indirection(arg=inner) | ast.CollateClause(arg=inner):
            return _name(inner)
        case ast.TypeCast(arg=inner) | ast.CaseExpr(defresult=inner):
            own = node.typeName.names[-1].sval if isinstance(node, ast.TypeCast) else "case"
            return _name(inner) if _name(inner)[1] else (own, False)
        case ast.SubLink(subLinkType=SubLinkType.EXPR_SUBLINK, subselect=ast.SelectStmt(targetList=(target,))):
            return target.name or ("?column?" if is_star(target.val) else default_name(target.val)), True
        case ast.MinMaxExpr(op=op):
            return MinMaxOp(op).name.removeprefix("IS_").lower(), True
        case ast.A_Expr(kind=A_Expr_Kind.AEXPR_NULLIF):
            return "nullif", True
    fixed = {ast.CoalesceExpr: "coalesce", ast.A_ArrayExpr: "array"}.get(type(node))
    is_exists = isinstance(node, ast.SubLink) and node.subLinkType == SubLinkType.EXISTS_SUBLINK
    return fixed or ("exists" if is_exists else "?column?"), bool(fixed or is_exists)


def is_star(node: Any) -> bool:
    return isinstance(node, ast.ColumnRef) and isinstance(node.fields[-1], ast.A_Star)
