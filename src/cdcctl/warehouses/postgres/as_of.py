"""Rewrites a query to read each table's history, as of a moment."""

from typing import Any

import pglast
import psycopg
from pglast import ast
from pglast.stream import RawStream
from pglast.visitors import Visitor

from cdcctl.clients.postgres import Connection, value
from cdcctl.errors import UsageError
from cdcctl.tables.patterns import exactly, quote
from cdcctl.warehouses import history_errors
from cdcctl.warehouses.loading.history import VALID_FROM, VALID_TO
from cdcctl.warehouses.loading.layouts import HistoryLayout
from cdcctl.warehouses.postgres.history import stored_name
from cdcctl.warehouses.postgres.names import Name, Names
from cdcctl.warehouses.postgres.session import at

_NAME = """
    SELECT nspname::text, relname::text FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE c.oid = to_regclass(%s)"""


def _is_defined(name: str, ancestors: Any) -> bool:
    """By a WITH clause that is in force there."""
    inside: set[int] = set()
    while ancestors is not None and ancestors.node is not None:
        node = ancestors.node
        if isinstance(node, ast.CommonTableExpr):
            inside.add(id(node))
        for clause in filter(None, [getattr(node, "withClause", None)]):
            for defined in clause.ctes:
                if id(defined) in inside and not clause.recursive:
                    break
                if defined.ctename == name:
                    return True
        ancestors = ancestors.parent
    return False


class _Rewriter(Visitor):  # type: ignore[misc]
    def __init__(self, connection: Connection, names: Names, micros: int) -> None:
        self._connection = connection
        self._names = names
        self._micros = micros
        stored = connection.execute(
            f"SELECT layout ->> 'history' FROM {names.own('layouts')} WHERE layout ->> 'history' IS NOT NULL"
        )
        layouts = (HistoryLayout.model_validate_json(text) for (text,) in stored)
        self._layouts = {names.table(layout.route): layout for layout in layouts}

    def visit_RangeVar(self, ancestors: Any, node: Any) -> Any:
        if not node.schemaname and _is_defined(node.relname, ancestors):
            return None
        name = self._connection.execute(_NAME, [quote(*filter(None, [node.schemaname, node.relname]))]).fetchone()
        if name is None or name[0].startswith(("pg_catalog", "information_schema", self._names.own_schema)):
            return None
        past = pglast.parse_sql(self._past((name[0], name[1])))[0].stmt
        return ast.RangeSubselect(lateral=False, subquery=past, alias=node.alias or ast.Alias(aliasname=node.relname))

    def _past(self, name: Name) -> str:
        label, moment, own = exactly(*name), at(self._micros), self._names.own
        if (layout := self._layouts.get(name)) is None:
            raise history_errors.no_history(label)
        for after, until in self._connection.execute(
            f"SELECT starts_after::text, ends_at::text FROM {own('history_gaps')} "
            f"WHERE (table_schema, table_name) = (%s, %s) "
            f"AND ends_at > {moment} AND coalesce(starts_after < {moment}, true)",
            name,
        ):
            raise history_errors.unobserved(label, after, until)
        ((is_reached, shown),) = self._connection.execute(
            f"SELECT reached >= {moment}, reached::text FROM {own('tables')}, "
            f"coalesce({at('%s::bigint')}, committed_at) AS reached WHERE (table_schema, table_name) = (%s, %s)",
            [layout.unobserved_after, *name],
        ).fetchall() or [(False, "its pipeline was destroyed")]
        if not is_reached:
            raise history_errors.not_reached(label, shown)
        columns = ", ".join(quote(stored_name(column)) for column in layout.columns_at(self._micros))
        valid = f"{VALID_FROM} <= {moment} AND coalesce({VALID_TO} > {moment}, true)"
        return f"SELECT {columns} FROM {quote(*self._names.history(layout.route))} WHERE {valid}"


def rewritten(names: Names, moment: str, connection: Connection, sql: str) -> str:
    try:
        micros = value(connection, "SELECT (extract(epoch FROM %s::text::timestamptz) * 1000000)::bigint", moment)
    except (psycopg.DataError, psycopg.NotSupportedError):
        raise history_errors.no_timestamp(moment) from None
    try:
        statements = pglast.parse_sql(sql)
    except pglast.parser.ParseError:
        return sql  # Postgres says what is wrong with it.
    if not all(isinstance(statement.stmt, ast.SelectStmt) for statement in statements):
        raise UsageError("--as-of takes a plain SELECT.", "Query the history table itself.")
    return str(RawStream()(_Rewriter(connection, names, micros)(statements)))
