"""Each column's type in the warehouse: the source's own where this Postgres can have it, and else text."""

import re
from collections.abc import Sequence
from contextlib import suppress

import polars as pl
import psycopg

from cdcctl.tables.patterns import literal, quote
from cdcctl.tables.schema import Column
from cdcctl.tables.types import BaseType
from cdcctl.warehouses.postgres.session import Session, array_of

TEXT = "text"
_OURS = "Made by cdcctl"
# As format_type writes Postgres's own types. A marker's text becomes SQL only in this form.
_BUILTIN = re.compile(r'("char"|"bit"|[a-z][a-z0-9_ ]*)(\(\d+(,-?\d+)?\))?[a-z ]*(\(\d\))?(\[\])?')
_MODIFIER = re.compile(r"\([\w, ]+\)$")
# Their values name things in the source's own catalog.
_LOCAL = re.compile(r"reg|aclitem")
# The source's lc_monetary writes an amount, and only this form means the same here.
_AMOUNTS = r'^[{},"]*(?:(?:-?\$[0-9,]+\.[0-9]{2}|NULL)[{},"]*)*$'
_OF_EXTENSION = """
    SELECT format_type(t.oid, NULL) FROM pg_extension e
    JOIN pg_depend d ON d.refobjid = e.oid AND d.classid = 'pg_type'::regclass AND d.deptype = 'e'
    JOIN pg_type t ON t.oid = d.objid WHERE extname = $1 AND typname = $2"""
_ENUM = """
    SELECT obj_description(t.oid, 'pg_type'), ARRAY(SELECT enumlabel::text FROM pg_enum WHERE enumtypid = t.oid)
    FROM pg_type t WHERE t.oid = to_regtype($1)"""
_REFUSED = (psycopg.DataError, psycopg.ProgrammingError, psycopg.NotSupportedError)


def _of_result(column: Column) -> str:
    """A job's dialect may have names of its own."""
    type_ = column.type
    name = f"numeric({type_.precision},{type_.scale})" if type_.kind == "decimal" else type_.compared_as or type_.kind
    return ("jsonb" if column.sql_type.startswith("jsonb") else name) + "[]" * type_.array


class Types:
    def __init__(self, session: Session, *, installs_extensions: bool) -> None:
        self._session = session
        self._installs_extensions = installs_extensions
        self._spellings: dict[str, str | None] = {}

    def of(self, column: Column, *, is_result: bool) -> str | None:
        """As format_type writes it. None if this Postgres cannot have it."""
        base = column.base_type
        if column.treatment == "hash":
            return TEXT
        if base is None:
            return self._builtin(_of_result(column) if is_result else column.sql_type)
        if base.labels is None and base.extension is None:
            return self._builtin(base.sql + "[]" * base.array)
        name = self._enum(base, base.labels) if base.labels is not None else self._of_extension(base)
        self._session.notice_changes()
        return name and self._spelling(name + "[]" * base.array)

    def _builtin(self, sql: str) -> str | None:
        if not _BUILTIN.fullmatch(sql) or _LOCAL.match(sql):
            return None
        # An older server has fewer scales.
        return self._spelling(sql) or self._spelling(re.sub(r"^numeric\(.*\)", "numeric", sql))

    def _spelling(self, sql: str) -> str | None:
        if sql not in self._spellings:
            try:
                result = self._session.aside.execute(f"SELECT NULL::{sql}").pgresult
            except _REFUSED:
                return None
            assert result is not None
            found = self._session.ask_aside("SELECT format_type($1::oid, $2::int)", result.ftype(0), result.fmod(0))
            self._spellings[sql] = found[0][0]
        return self._spellings[sql]

    def _of_extension(self, base: BaseType) -> str | None:
        if self._installs_extensions:
            with suppress(*_REFUSED, psycopg.errors.UndefinedFile):
                self._session.aside.execute(
                    f"CREATE EXTENSION IF NOT EXISTS {quote(base.extension or '')} SCHEMA public"
                )
        found, modifier = self._session.ask_aside(_OF_EXTENSION, base.extension, base.name), _MODIFIER.search(base.sql)
        return found[0][0] + (modifier[0] if modifier else "") if found else None

    def _enum(self, base: BaseType, labels: Sequence[str]) -> str | None:
        """Aside, since a transaction cannot use a label that it has added."""
        aside, schema = self._session.aside, self._session.names.schema(base.schema_name)
        name = quote(schema, base.name)
        if not (found := self._session.ask_aside(_ENUM, name)):
            self._session.ensure_schema(schema)
            with aside.transaction():
                aside.execute(f"CREATE TYPE {name} AS ENUM ({', '.join(map(literal, labels))})")
                aside.execute(f"COMMENT ON TYPE {name} IS {literal(_OURS)}")
            return name
        comment, known = found[0]
        if comment != _OURS:
            return None
        for place in reversed([place for place, label in enumerate(labels) if label not in known]):
            before = f" BEFORE {literal(labels[place + 1])}" if place + 1 < len(labels) else ""
            aside.execute(f"ALTER TYPE {name} ADD VALUE IF NOT EXISTS {literal(labels[place])}{before}")
        return name

    def is_surely_misread(self, values: pl.Series, sql_type: str) -> bool:
        return sql_type.startswith("money") and not values.str.contains(_AMOUNTS).all()

    def holds(self, column: Column, values: pl.Series, sql_type: str) -> bool:
        """An enum is given the labels that it lacks, since a copy can be ahead of its table's description."""
        texts, base = array_of(values.unique().drop_nulls()), column.base_type
        if base and base.labels is not None and sql_type != TEXT:
            label = "unnest(text::text[])" if base.array else "text"
            found = self._session.ask_aside(f"SELECT DISTINCT {label} FROM unnest($1::text[]) AS text", texts)
            self._enum(base, [*base.labels, *(label for (label,) in found if label not in (None, *base.labels))])
        try:
            self._session.ask_aside(f"SELECT count(text::{sql_type}) FROM unnest($1::text[]) AS text", texts)
        except _REFUSED:
            return False
        return True
