"""Row filters. The copy, the connector and `verify` each have Postgres work one out, and must all agree."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import psycopg

from cdcctl.clients.postgres import Connection, first_line, value
from cdcctl.errors import UsageError
from cdcctl.tables.schema import RowFilter
from cdcctl.tables.source_table import SourceTable

_PLAIN = {
    *("A_ArrayExpr", "A_Const", "A_Expr", "A_Indices", "A_Indirection", "BoolExpr", "BooleanTest", "CaseExpr"),
    *("CaseWhen", "CoalesceExpr", "CollateClause", "ColumnRef", "FuncCall", "MinMaxExpr", "NullTest", "RowExpr"),
    *("TypeCast", "TypeName", "BitString", "Boolean", "Float", "Integer", "String", "ResTarget"),
}
_MOMENTS = re.compile(r"(?i)\s*(now|today|tomorrow|yesterday)\b[\s\d:.+-]*")
_UNSTEADY = """
    SELECT name FROM unnest(%s::text[]) AS name WHERE NOT coalesce((
        SELECT bool_and(provolatile = 'i' AND prokind = 'f' AND NOT proretset) FROM pg_proc
        WHERE proname = name AND pronamespace = 'pg_catalog'::regnamespace), false)"""
_FIX = "Compare the row's own columns with constants, as in: region = 'eu'."


class Unfit(Exception):
    """Says why a table cannot have the filter, and the fix."""


@dataclass(frozen=True)
class _Condition:
    # As Postgres's own grammar writes it back, and so without comments.
    sql: str
    columns: frozenset[str]
    functions: frozenset[str]
    # What it has that may not depend on the row alone.
    unsteady: Sequence[str]


def _nodes(tree: Any) -> list[Any]:
    from pglast import ast

    if isinstance(tree, tuple):
        return [node for item in tree for node in _nodes(item)]
    return [tree, *_nodes(tuple(getattr(tree, name) for name in tree))] if isinstance(tree, ast.Node) else []


@lru_cache(maxsize=1024)
def _parse(text: str) -> _Condition:
    from pglast import parse_sql
    from pglast.parser import ParseError
    from pglast.stream import RawStream

    try:
        statements = parse_sql(f"SELECT WHERE {text}")
    except ParseError as error:
        raise UsageError(f"The row filter {text} is not valid SQL: {error.args[0]}.", _FIX) from None
    condition = getattr(statements[0].stmt, "whereClause", None)
    sql = RawStream()(condition) if condition else ""
    if len(statements) > 1 or RawStream()(statements[0].stmt).split() != f"SELECT WHERE {sql}".split():
        raise UsageError(f"The row filter {text} is more than one condition.", _FIX)
    columns, functions, unsteady = set(), set(), []
    for node in _nodes(condition):
        if (kind := type(node).__name__) not in _PLAIN:
            unsteady.append("a subquery" if kind == "SubLink" else RawStream()(node))
        elif kind == "ColumnRef":
            columns.add(".".join(getattr(part, "sval", "*") for part in node.fields))
        elif kind == "FuncCall":
            functions.add(".".join(part.sval for part in node.funcname).removeprefix("pg_catalog."))
        elif kind == "A_Const" and _MOMENTS.fullmatch(getattr(node.val, "sval", "")):
            unsteady.append(RawStream()(node))
    return _Condition(sql, frozenset(columns), frozenset(functions), unsteady)


def require_sound(connection: Connection, text: str, tables: Sequence[SourceTable]) -> None:
    """For a filter that the user has just written."""
    condition = _parse(text)
    unsteady = [*condition.unsteady, *filter(None, [value(connection, _UNSTEADY, list(condition.functions))])]
    if unsteady:
        raise UsageError(f"The row filter {text} uses {unsteady[0]}, so it may not depend on the row alone.", _FIX)
    for table in tables:
        try:
            of_table(table, [text], ())
            with connection.transaction(force_rollback=True):
                connection.execute("SET LOCAL lock_timeout = '2s'; SET LOCAL search_path = pg_catalog")
                connection.execute(f"SELECT FROM {table.sql_name} WHERE {condition.sql} LIMIT 0")
        except Unfit as why:
            raise UsageError(f"{table.label} cannot have that filter. {why}".replace(" Fix: ", " To go on, ")) from None
        except (psycopg.errors.InsufficientPrivilege, psycopg.errors.LockNotAvailable):
            continue  # The table's own state tells of that.
        except (psycopg.ProgrammingError, psycopg.DataError, psycopg.NotSupportedError) as error:
            raise UsageError(f"The row filter of {table.label} is wrong: {first_line(error)}.", "Correct it.") from None


def of_table(table: SourceTable, texts: Sequence[str], excluded: Sequence[str]) -> RowFilter | None:
    """A row must pass them all."""
    conditions, by_name = list(map(_parse, texts)), {column.name: column for column in table.columns}
    names = sorted({name for condition in conditions for name in condition.columns})
    for name in names:
        if name not in by_name:
            raise Unfit(f"Its row filter reads {name}, which is none of its columns. Fix: correct the filter.")
        if by_name[name].operator_schemas or by_name[name].nests_domain or by_name[name].fields:
            raise Unfit(f"Its row filter reads {name}, whose type has code of its own. Fix: filter by another column.")
        if by_name[name].expression and name in excluded:
            raise Unfit(f"Its row filter reads {name}, which is generated and left out. Fix: filter by its inputs.")
    if conditions and not names:
        raise Unfit("Its row filter reads no column. Fix: correct the filter.")
    sql = " AND ".join(sorted({f"({condition.sql})" for condition in conditions}))
    return RowFilter(sql=sql, columns=[by_name[name].number for name in names]) if conditions else None
