"""From the text of a SELECT to a job's plan, columns and key."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import psycopg
from pglast import parse_sql

from cdcctl.clients.postgres import first_line
from cdcctl.folder.jobs import OutputColumn
from cdcctl.jobs.dialect.job_files import Select
from cdcctl.jobs.dialect.postgres import plans
from cdcctl.jobs.dialect.postgres.catalog import Catalog
from cdcctl.jobs.dialect.postgres.expression import FLOATS, INT4, Expr, call, constant, key_of
from cdcctl.jobs.dialect.postgres.qualifying import Qualifier, statement
from cdcctl.jobs.dialect.postgres.refusal import Refusal
from cdcctl.jobs.dialect.postgres.scopes import Query
from cdcctl.jobs.dialect.postgres.selects import Selects
from cdcctl.jobs.dialect.sql_text import Mistake
from cdcctl.tables.types import MAX_DECIMAL_DIGITS, ColumnType, column_type

# A sum needs room before its point.
_MOST_FIXED_SCALE = 18
# Classes of errors that are about the text: its syntax and names, its literals, and features that Postgres lacks.
_ABOUT_THE_TEXT = ("42", "22", "0A", "3F")


class NotPostgres(Mistake):
    """Postgres itself does not take the query."""


@dataclass(frozen=True)
class Translation:
    plan: list[plans.Step]
    columns: list[OutputColumn]
    key: list[str]
    # What Postgres runs for the same rows, with only pg_catalog on its search path, in this time zone.
    sql: str
    zone: str
    reads_views: bool


def _line(sql: str, location: int | None) -> int:
    return sql.count("\n", 0, len(sql) - len(sql.lstrip()) if location is None else location) + 1


def translate(select: Select, qualifier: Qualifier) -> Translation:
    sql, catalog = select.sql, qualifier.catalog
    try:
        sql = qualifier.qualified(sql)
        runnable = qualifier.without_hidden(sql)
        described = _describe(catalog, runnable, select.file)
        query = Selects(catalog, qualifier.tables).query(statement(sql), None)
        if [oid for _, oid, _ in described] != [value.type.oid for _, value in query.columns]:
            _compare_types(catalog, described, query)
        query.columns = [(name, value) for (name, *_), (_, value) in zip(described, query.columns, strict=True)]
        select.check_names([name for name, _ in query.columns])
        key = _key(select, query)
        fields = [_field(catalog, name, value) for name, value in query.columns]
        values = [(column.name, expr.type.name, expr) for column, expr in fields]
        plan = plans.steps(query.relation, [(n, t, _in_key(e)) for n, t, e in values if n in key], values)
    except Refusal as refusal:
        raise Mistake(select.file, _line(sql, refusal.location), f"{refusal.cause}.", refusal.fix) from None
    except RecursionError:
        raise Mistake(select.file, None, "it is nested too deeply.", "Split it into several jobs.") from None
    end = _statement_end(runnable)
    return Translation(
        plan,
        [column for column, _ in fields],
        key,
        runnable[:end],
        catalog.zone if catalog.is_zone_used else "UTC",
        qualifier.reads_views,
    )


def _statement_end(sql: str) -> int:
    (raw,) = parse_sql(sql)
    return int(raw.stmt_location + raw.stmt_len) if raw.stmt_len else len(sql)


def _describe(catalog: Catalog, sql: str, file: str) -> list[tuple[str, int, int]]:
    try:
        return catalog.describe(sql)
    except psycopg.errors.InsufficientPrivilege as error:
        raise Mistake(file, None, f"{first_line(error)}.", "Grant that to cdcctl's role.") from None
    except psycopg.Error as error:
        if not (error.sqlstate or "").startswith(_ABOUT_THE_TEXT):
            raise
        line = _line(sql, int(position) - 1 if (position := error.diag.statement_position) else None)
        fix = (
            error.diag.message_hint or "Correct it. A job sees the source's tables and views, without excluded columns."
        )
        raise NotPostgres(file, line, f"{first_line(error)}.", fix) from None


def _compare_types(catalog: Catalog, described: Sequence[tuple[str, int, int]], query: Query) -> None:
    """Postgres has typed the query too. Where the two disagree, an answer could be wrong."""
    theirs = [catalog.type(oid) for _, oid, _ in described]
    ours = [value.type for _, value in query.columns]
    if [(t.element or t).name for t in theirs] != [(t.element or t).name for t in ours]:
        raise Refusal(
            "cdcctl and Postgres find different types for its columns",
            "Cast them, or try again if a table has just changed.",
        )


def _key(select: Select, query: Query) -> list[str]:
    values = dict(query.columns)
    names = {value: name for name, value in reversed(query.columns)}
    found = [
        [name for name in values if name in map(names.get, key)] for key in query.relation.keys if key <= names.keys()
    ]
    key = select.choose_key(list(values), min(found, key=len, default=None))
    for name in (name for name in key if (values[name].type.element or values[name].type).name == "interval"):
        fix = "Select it as a number, with extract(epoch FROM ...), or name other columns with `-- key:`."
        raise Refusal(f"the interval {name} cannot be part of a result's key", fix)
    return key


def _in_key(value: Expr) -> Expr:
    """A warehouse takes 1.5 for 1.50, so a message's key must too."""
    return key_of(value) if value.type.name in (*FLOATS, "numeric", "bpchar") else value


def _field(catalog: Catalog, name: str, value: Expr) -> tuple[OutputColumn, Expr]:
    type_, base = value.type, value.type.element or value.type
    stored = column_type(catalog.facts(base.oid).builtin, base.modifier, array=type_.element is not None)
    if (
        stored.kind != "decimal"
        and type_.name == "numeric"
        and type_.scale is not None
        and type_.scale <= _MOST_FIXED_SCALE
    ):
        stored = ColumnType(kind="decimal", precision=MAX_DECIMAL_DIGITS, scale=type_.scale)
        value = call("Numeric.roundTo", replace(type_, modifier=0), value, constant(str(type_.scale), INT4))
    return OutputColumn(name=name, sql_type=type_.shown, type=stored), value
