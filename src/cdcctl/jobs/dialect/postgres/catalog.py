"""What the translation asks the source: types, functions, collations and the meaning of literals."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import psycopg
from psycopg.rows import namedtuple_row

from cdcctl import assets
from cdcctl.clients.postgres import Connection, first_line, value
from cdcctl.jobs.dialect.postgres.expression import FLOATS, INTEGERS, STRINGS, SqlType
from cdcctl.jobs.dialect.postgres.refusal import Refusal
from cdcctl.tables.patterns import literal, quote

_TIMES = ("date", "time", "timestamp", "timestamptz", "interval")
_KNOWN = (*INTEGERS, *FLOATS, *STRINGS, *_TIMES, "bool", "numeric", "uuid", "bytea", "json", "jsonb", "unknown")
_ROUTINES = """
    SELECT nspname, proargtypes::oid[], prorettype, provariadic, pronargdefaults, prokind::text,
           provolatile = 'i' AND NOT proretset AS immutable
    FROM pg_proc JOIN pg_namespace n ON n.oid = pronamespace WHERE proname = %s AND nspname = ANY (%s)"""
_OPERATORS = """
    SELECT nspname, array_remove(ARRAY[oprleft, oprright], 0), oprresult,
           0 AS variadic, 0 AS defaults, 'f' AS kind, false AS immutable
    FROM pg_operator JOIN pg_namespace n ON n.oid = oprnamespace WHERE oprname = %s AND nspname = ANY (%s)"""


@dataclass(frozen=True)
class Routine:
    """A function or an operator, with the parameters that it has for some number of arguments."""

    schema: str
    parameters: tuple[int, ...]
    result: int
    is_aggregate: bool
    is_immutable: bool


class Catalog:
    """Its own statements run with only pg_catalog on the search path, so that no one else's function can."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        connection.execute("SET default_transaction_read_only = on; SET lock_timeout = '2s'")
        connection.execute("RESET TimeZone; RESET DateStyle; SET DateStyle = 'ISO'")
        with self._usual_search_path():
            self.schemas: list[str] = value(connection, "SELECT pg_catalog.current_schemas(true)")
        self.zone: str = value(connection, "SHOW TimeZone")
        # Whether the query's answer depends on it.
        self.is_zone_used = False
        self.version = connection.info.server_version
        self.encoding: str = value(connection, "SHOW server_encoding")
        self.rows = cache(self._rows)

    @contextmanager
    def _usual_search_path(self) -> Iterator[None]:
        with self._connection.transaction(force_rollback=True):
            self._connection.execute("SET LOCAL search_path TO DEFAULT")
            yield

    def _rows(self, query: str, *arguments: object) -> list[Any]:
        with self._connection.cursor(row_factory=namedtuple_row) as cursor:
            return cursor.execute(query, [list(a) if isinstance(a, tuple) else a for a in arguments] or None).fetchall()

    def describe(self, sql: str) -> list[tuple[str, int, int]]:
        """Each column's name, type and modifier. Postgres checks the text, and neither plans nor runs it."""
        with self._usual_search_path():
            libpq = self._connection.pgconn
            if (result := libpq.prepare(b"", sql.encode())).status != psycopg.pq.ExecStatus.COMMAND_OK:
                raise psycopg.errors.error_from_result(result, "utf-8")
            found = libpq.describe_prepared(b"")
        return [((found.fname(at) or b"").decode(), found.ftype(at), found.fmod(at)) for at in range(found.nfields)]

    def facts(self, oid: int) -> Any:
        return self.rows(assets.text("sql/source/job_type.sql"), oid)[0]

    def type(self, oid: int, modifier: int = -1) -> SqlType:
        """A domain counts as its base type."""
        facts = self.facts(oid)
        if facts.base:
            return self.type(facts.base, facts.modifier)
        if facts.element and not self.facts(facts.element).base:
            return SqlType(oid, "array", facts.shown, self.type(facts.element, modifier))
        name = "text" if facts.builtin == "varchar" else facts.builtin
        found = SqlType(oid, name if name in _KNOWN else "other", facts.shown, modifier=modifier)
        if name == "numeric" and modifier >= 0:
            return replace(found, scale=max(0, digits(modifier)[1]))
        return found if facts.labels is None else replace(found, name="enum", labels=tuple(facts.labels))

    def array_of(self, element: SqlType) -> SqlType:
        if element.element or element.name == "other":
            raise Refusal(f"a job cannot make an array of {element.shown}", "Cast the elements to text.")
        return self.type(self.facts(element.oid).array)

    def schema_of(self, kind: str, name: str) -> str | None:
        """The first on the usual search path that has such a relation ("class") or type."""
        prefix = {"class": "rel", "type": "typ"}[kind]
        query = (
            f"SELECT nspname FROM pg_{kind} JOIN pg_namespace n ON n.oid = {prefix}namespace WHERE {prefix}name = %s"
        )
        having = {schema for (schema,) in self.rows(query, name)}
        return next((schema for schema in self.schemas if schema in having), None)

    def relation(self, schema: str, name: str) -> Any | None:
        return next(iter(self.rows(assets.text("sql/source/job_relation.sql"), schema, name)), None)

    @cached_property
    def casts(self) -> dict[tuple[int, int], Any]:
        query = (
            "SELECT castsource, casttarget, castcontext = 'i' AS implicit, castmethod = 'f' AS computed FROM pg_cast"
        )
        return {row[:2]: row for row in self.rows(query)}

    def is_implicit(self, source: int, target: int) -> bool:
        if (source, target) in self.casts:
            return bool(self.casts[source, target].implicit)
        elements = self.facts(source).element, self.facts(target).element
        return source == target or (all(elements) and self.is_implicit(*elements))

    def routines(self, names: Sequence[str], count: int, *, operator: bool) -> list[Routine]:
        """Those that a call with so many arguments could mean."""
        schemas = list(names[-2:-1]) or self.schemas
        found: dict[tuple[int, ...], Routine] = {}
        rows = self.rows(_OPERATORS if operator else _ROUTINES, names[-1], tuple(schemas))
        for schema, declared, result, variadic, defaults, kind, immutable in sorted(
            rows, key=lambda row: schemas.index(row[0])
        ):
            if variadic and count >= len(declared):
                declared = [*declared[:-1], *[variadic] * (count - len(declared) + 1)]
            if len(declared) - defaults <= count <= len(declared):
                parameters = tuple(self.type(oid).oid for oid in declared[:count])
                # One that takes a domain would win over ours for that domain, so it must not hide behind it.
                found.setdefault(tuple(declared[:count]), Routine(schema, parameters, result, kind == "a", immutable))
        return list(found.values())

    def evaluate(self, sql: str) -> str | None:
        """The text of a constant expression, which is of Postgres's own functions and types."""
        try:
            ((text,),) = self.rows(f"SELECT CASE WHEN num_nulls({sql}) = 0 THEN concat({sql}) END")
        except psycopg.DataError as error:
            raise Refusal(first_line(error), "Correct it.") from None
        return text if text is None else str(text)

    def spelt(self, text: str | None, type_: SqlType) -> str:
        facts = self.facts(type_.oid)
        return f"{'NULL' if text is None else literal(text)}::{quote(facts.schema, facts.name)}"


def digits(modifier: int) -> tuple[int, int]:
    """A numeric's precision and scale."""
    precision, rest = divmod(modifier - 4, 1 << 16)
    return precision, ((rest & 0x7FF) ^ 0x400) - 0x400
