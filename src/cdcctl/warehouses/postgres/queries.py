"""Runs a user's query in the warehouse. Values come as Postgres's own text."""

import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import psycopg
from psycopg.types.string import TextLoader

from cdcctl.clients.postgres import Connection, first_line
from cdcctl.errors import CdcctlError, Unreachable
from cdcctl.tables.types import TEXT, ColumnType, column_type
from cdcctl.topics.envelope import from_text
from cdcctl.warehouses.base import MISSING_TABLE_FIX, Result, no_reading_query
from cdcctl.warehouses.postgres.logins import Logins, connect

Rewrite = Callable[[Connection, str], str] | None
_ROWS_AT_ONCE = 64
_TYPES = """
    SELECT t.oid, CASE WHEN e.typnamespace = 'pg_catalog'::regnamespace THEN e.typname::text END, e.oid <> t.oid
    FROM pg_catalog.pg_type t JOIN pg_catalog.pg_type e ON e.oid = CASE
        WHEN t.typinput = 'array_in'::regproc AND t.typdelim = ',' THEN t.typelem ELSE t.oid END
    WHERE t.oid = ANY (%s::oid[])"""


@dataclass(frozen=True)
class Texts:
    columns: list[str]
    types: list[ColumnType]
    rows: Iterator[tuple[str | None, ...]]


@contextmanager
def reading(logins: Logins) -> Iterator[Connection]:
    """All that is read in it is of one moment."""
    try:
        with connect(logins.for_queries) as connection:
            connection.execute(f"SET search_path = {logins.names.search_path}; RESET lock_timeout; RESET row_security")
            connection.execute("SET lc_monetary = 'C'")
            connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
            yield connection
    except psycopg.errors.ReadOnlySqlTransaction:
        raise no_reading_query() from None
    except psycopg.Error as error:
        if error.sqlstate is None or error.sqlstate.startswith("57P"):
            raise Unreachable(f"The warehouse went away: {first_line(error)}.", "See `cdcctl status`.") from error
        fix = MISSING_TABLE_FIX if isinstance(error, psycopg.errors.UndefinedTable) else error.diag.message_hint or ""
        raise CdcctlError(f"The query failed: {first_line(error)}.", fix) from error


def texts(connection: Connection, sql: str) -> Texts:
    # A statement is described before it is run, so one that gives no rows never is.
    prepared = connection.pgconn.prepare(b"", sql.encode())
    if prepared.status != psycopg.pq.ExecStatus.COMMAND_OK:
        error = psycopg.errors.error_from_result(prepared)
        raise no_reading_query() if "multiple commands" in str(error) else error
    described = connection.pgconn.describe_prepared(b"")
    if not (places := range(described.nfields)):
        raise no_reading_query()
    oids = [described.ftype(place) for place in places]
    found = {oid: (builtin, is_array) for oid, builtin, is_array in connection.execute(_TYPES, [oids])}
    types = [column_type(found[oid][0], described.fmod(at), found[oid][1]) for at, oid in enumerate(oids)]
    cursor = connection.cursor()
    for oid in oids:
        cursor.adapters.register_loader(oid, TextLoader)
    rows = cursor.stream(sql, size=_ROWS_AT_ONCE)
    return Texts(
        [(described.fname(at) or b"").decode() for at in places],
        [TEXT if t.compared_as == "bpchar" else t for t in types],
        rows,
    )


def _for_json(text: str | None, type_: ColumnType) -> Any:
    value = text if type_.wire == "bytes" else from_text(text, type_.wire)
    return text if isinstance(value, float) and not math.isfinite(value) else value


def result(logins: Logins, sql: str, rewrite: Rewrite) -> Result:
    def parts() -> Iterator[Any]:
        with reading(logins) as connection:
            found = texts(connection, rewrite(connection, sql) if rewrite else sql)
            # So that a query that fails does so here, before anything is printed.
            first = list(itertools.islice(found.rows, 1))
            yield found
            for row in itertools.chain(first, found.rows):
                yield list(map(_for_json, row, found.types))

    rows = parts()
    found: Texts = next(rows)
    return Result(found.columns, [type_.is_number for type_ in found.types], rows)
