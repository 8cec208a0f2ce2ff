"""The loader's connection, and how rows go through it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import polars as pl
import psycopg

from cdcctl.clients.postgres import Connection
from cdcctl.tables.patterns import quote
from cdcctl.topics.texts import as_texts
from cdcctl.warehouses.postgres.names import Names

_JOINS = "SET LOCAL enable_hashjoin = {0}; SET LOCAL enable_mergejoin = {0}"


def text_of(value: str) -> str:
    """SQL for Postgres's own text of a value, which a cast does not always give."""
    return f"CASE WHEN num_nulls({value}) = 0 THEN concat({value}) END"


def at(micros: int | str) -> str:
    return f"(timestamptz 'epoch' + {micros} * interval '1 microsecond')"


def array_of(values: pl.Series) -> str:
    """The text of a text[]."""
    quoted = '"' + as_texts(values).str.replace_many(["\\", '"'], ["\\\\", '\\"']) + '"'
    return f"{{{quoted.fill_null('NULL').str.join(',').item()}}}"


def unnested(rows: pl.DataFrame) -> tuple[str, list[str]]:
    """SQL for the rows' texts as the relation `b`, and its parameters."""
    arrays = ", ".join(f"${place}::text[]" for place in range(1, rows.width + 1))
    return f"unnest({arrays}) AS b ({', '.join(rows.columns)})", list(map(array_of, rows))


class Session:
    def __init__(self, connection: Connection, aside: Connection, names: Names, readers: Sequence[str]) -> None:
        """What is run `aside` commits at once. `readers` are the roles that may read, where they exist."""
        self.connection = connection
        self.aside = aside
        self.names = names
        self.readers = readers
        # A batch finds its rows by index, whatever the statistics say of a table that is growing fast.
        connection.execute("SET enable_hashjoin = off; SET enable_mergejoin = off")

    def run(self, sql: str, parameters: Sequence[object] | None = None) -> psycopg.RawCursor[Any]:
        """Parameters are written $1, so a % in a name is text."""
        return psycopg.RawCursor(self.connection).execute(sql, parameters)

    def ask_aside(self, sql: str, *parameters: object) -> list[Any]:
        return psycopg.RawCursor(self.aside).execute(sql, parameters or None).fetchall()

    def ensure_schema(self, schema: str) -> None:
        """Aside, where an enum may need it while this transaction is open."""
        # IF NOT EXISTS would ask for the right to make schemas all the same.
        if not self.ask_aside("SELECT FROM pg_namespace WHERE nspname = $1", schema):
            self.aside.execute(f"CREATE SCHEMA {quote(schema)}")
            self.notice_changes()

    def notice_changes(self) -> None:
        """A transaction keeps what it knew of the catalog until it locks something, as this does."""
        self.run("SELECT pg_get_object_address('schema', '{pg_catalog}', '{}')")

    def let_read(self, schema: str, tables: str) -> None:
        for (role,) in self.run(
            "SELECT oid::regrole::text FROM pg_roles WHERE rolname = ANY ($1)", [list(self.readers)]
        ):
            self.run(f"GRANT USAGE ON SCHEMA {quote(schema)} TO {role}; GRANT SELECT ON {tables} TO {role}")

    def copy(self, table: str, columns: Sequence[str], rows: pl.DataFrame) -> None:
        if len(rows):
            # Quotes tell a text from NULL.
            text = pl.DataFrame(map(as_texts, rows)).write_csv(include_header=False, quote_style="non_numeric")
            with self.connection.cursor().copy(f"COPY {table} ({', '.join(columns)}) FROM STDIN (FORMAT csv)") as copy:
                copy.write(text)

    @contextmanager
    def scanning(self) -> Iterator[None]:
        """For statements on whole tables."""
        self.run(_JOINS.format("on"))
        yield
        self.run(_JOINS.format("off"))
