"""Reads tables from the source's catalog."""

import itertools
import json
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import psycopg
from psycopg.rows import class_row

from cdcctl import assets
from cdcctl.clients.postgres import Connection, value
from cdcctl.source.restrictions import Restrictions
from cdcctl.tables import bounds
from cdcctl.tables.patterns import literal
from cdcctl.tables.source_table import SourcePart, SourceTable
from cdcctl.tables.types import TEXT, TEXT_OIDS, BaseType, ColumnType, column_type

Name = tuple[str, str]

_TABLES = """
    SELECT n.nspname, c.relname, c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p') AND NOT c.relispartition AND n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'
    ORDER BY 1, 2"""
_SUPABASE_SCHEMAS = """
    SELECT nspname FROM pg_namespace
    WHERE to_regrole('supabase_admin') IS NOT NULL AND nspname <> 'public' AND (
        pg_get_userbyid(nspowner) ~ '^(supabase_|pgbouncer$)'
        OR nspname IN ('auth', 'storage', 'realtime', 'vault', 'extensions', 'supabase_migrations'))"""
_CASTS_OF_OTHERS = """
    SELECT p.oid::regprocedure::text FROM pg_cast JOIN pg_proc p ON p.oid = castfunc
    WHERE NOT p.prosecdef AND NOT pg_has_role(p.proowner, current_user, 'USAGE')"""
# Text in the database's encoding that UTF-8 has no equivalent for.
_UNCONVERTIBLE = (psycopg.errors.UntranslatableCharacter, psycopg.errors.CharacterNotInRepertoire)
_ROWS_LOOKED_AT = 1000


@dataclass
class _Type:
    oid: int
    builtin: str | None
    name: str
    schema_name: str
    extension: str | None
    base: int
    base_sql: str
    ordered_labels: list[str] | None
    modifier: int
    element: int
    operator_schema: str | None
    delimiter: str
    made_of: list[int]
    fields: list[str]
    spellings: dict[str, str] | None
    versions: dict[str, str] | None
    labels: dict[str, int | None] | None


@dataclass(frozen=True)
class Size:
    rows: int
    bytes: int


def list_tables(connection: Connection) -> dict[Name, int]:
    """Without those whose names cannot be written in UTF-8."""
    try:
        return {(schema, name): oid for schema, name, oid in connection.execute(_TABLES)}
    except _UNCONVERTIBLE:
        found: dict[Name, int] = {}
        for (oid,) in connection.execute(f"SELECT oid FROM ({_TABLES}) t").fetchall():
            with suppress(*_UNCONVERTIBLE):
                named = connection.execute(f"SELECT nspname, relname FROM ({_TABLES}) t WHERE oid = %s::oid", [oid])
                found |= dict.fromkeys(named, oid)
        return found


def providers_schemas(connection: Connection) -> set[str]:
    """Those that a managed service keeps for itself."""
    return {name for (name,) in connection.execute(_SUPABASE_SCHEMAS)}


def list_columns(connection: Connection) -> list[tuple[str, ...]]:
    return connection.execute(
        f"SELECT nspname, relname, attname FROM ({_TABLES}) t JOIN pg_attribute ON attrelid = t.oid "
        "WHERE attnum > 0 AND NOT attisdropped"
    ).fetchall()


def cast_by_other_role(connection: Connection) -> str | None:
    """The function of a cast that would run with more rights than its owner has, if there is one."""
    function: str | None = value(connection, _CASTS_OF_OTHERS)
    return function


def size(connection: Connection, table: SourceTable) -> Size:
    """The planner's estimate of the rows, which needs no ANALYZE, and the bytes on disk."""
    rows = 0
    for part in table.parts:
        if part.readable and not (part.row_security or table.row_security):
            plan = value(connection, f"EXPLAIN (FORMAT JSON) SELECT FROM ONLY {part.sql_name}")[0]["Plan"]
            counted = f"SELECT count(*) FROM ONLY {part.sql_name}"
            rows += value(connection, counted) if plan["Total Cost"] < 1000 else plan["Plan Rows"]
    oids = [part.oid for part in table.parts]
    on_disk = value(connection, "SELECT coalesce(sum(pg_table_size(oid)), 0) FROM unnest(%s::oid[]) AS oid", oids)
    return Size(int(rows), int(on_disk))


def lock(connection: Connection, table: SourceTable) -> None:
    """Against ALTER, until the transaction ends. It does not wait. LOCK would need the right to read all columns."""
    patience = value(connection, "SELECT current_setting('lock_timeout')")
    reads = "".join(f"SELECT FROM ONLY {part.sql_name} LIMIT 0; " for part in table.parts)
    connection.execute(f"SET LOCAL lock_timeout = '1ms'; {reads}SET LOCAL lock_timeout = {literal(patience)}")


def has_row_from_before(connection: Connection, part: SourcePart, xid: int) -> bool:
    """Whether one of its first rows was written before that transaction began."""
    if part.unreadable is not None:
        return False
    # A frozen row may be so old that its number has come round again.
    older = "age(xmin) NOT BETWEEN 0 AND age(%s::text::xid8::xid)"
    rows = f"SELECT xmin FROM ONLY {part.sql_name.replace('%', '%%')} LIMIT {_ROWS_LOOKED_AT}"
    return bool(value(connection, f"SELECT bool_or({older}) FROM ({rows}) first_rows", xid))


def last_change(connection: Connection, part: SourcePart) -> tuple[int, int]:
    """The transaction that last changed the relation's own catalog row, and how many commands it had run by then."""
    query = "SELECT ARRAY[xmin::text, cmin::text]::bigint[] FROM pg_class WHERE oid = %s::oid"
    xid, commands = value(connection, query, part.oid) or (0, 0)
    return xid, commands


class Catalog:
    """Builds a table anew only when the catalog's text for it has changed."""

    def __init__(self) -> None:
        self._types: dict[int, _Type] = {}
        self._built: dict[int, tuple[str, SourceTable]] = {}
        # Tables with a name, a default or a label that cannot be written in UTF-8.
        self.unconvertible: set[int] = set()
        self.restrictions = Restrictions()

    def read(self, connection: Connection, oids: Collection[int]) -> dict[int, SourceTable]:
        """The tables that can be read now: one that is being altered may be left out."""
        self.unconvertible -= set(oids)
        try:
            with connection.transaction():
                return self._read(connection, oids)
        except _UNCONVERTIBLE:
            if len(oids) == 1:
                self.unconvertible |= set(oids)
                return {}
            return self.read(connection, list(oids)[::2]) | self.read(connection, list(oids)[1::2])

    def _read(self, connection: Connection, oids: Collection[int]) -> dict[int, SourceTable]:
        arguments = {"tables": list(oids)}
        texts = connection.execute(assets.text("sql/source/tables.sql"), arguments).fetchall()
        with connection.cursor(row_factory=class_row(_Type)) as cursor:
            types = {row.oid: row for row in cursor.execute(assets.text("sql/source/types.sql"), arguments)}
        if any(self._types.get(oid, found) != found for oid, found in types.items()):
            self._built.clear()
        self._types |= types
        tables = {}
        for oid, text in texts:
            if oid not in self._built or self._built[oid][0] != text:
                try:
                    self._built[oid] = text, self._build(connection, json.loads(text))
                except (psycopg.errors.LockNotAvailable, KeyError):
                    continue  # A KeyError is a type or an expression that went between two queries.
            tables[oid] = self._built[oid][1]
        return tables

    def _build(self, connection: Connection, table: dict[str, Any]) -> SourceTable:
        for column in table["columns"]:
            parts = list(self._made_of(column["type_oid"]))
            column["type"], column["labels"] = self._column_type(column["type_oid"], column["type_modifier"])
            if not parts[0].builtin:
                column["base_type"] = self._base_type(parts[0], column["sql_type"])
            column["spellings"] = {key: text for part in parts for key, text in (part.spellings or {}).items()}
            column["versions"] = {key: text for part in parts for key, text in (part.versions or {}).items()}
            column["operator_schemas"] = sorted({part.operator_schema for part in parts if part.operator_schema})
            column["fields"] = [field for part in parts for field in part.fields]
            column["nests_domain"] = any(part.base for part in itertools.dropwhile(lambda part: part.base, parts))
            if column["expression"]:
                column["expression"], column["reproducible"] = _generated(connection, table["oid"], column["number"])
        columns = {column["name"]: column for column in table["columns"]}
        for part in table["parts"]:
            part["bounds"] = [found for name, text in part["bounds"] if (found := _bound(columns[name], text))]
        return SourceTable.model_validate(table)

    def _made_of(self, oid: int) -> Iterator[_Type]:
        yield self._types[oid]
        for part in self._types[oid].made_of:
            yield from self._made_of(part)

    def _base_type(self, found: _Type, sql: str, array: bool = False) -> BaseType | None:
        if found.base:
            return self._base_type(self._types[found.base], found.base_sql, array)
        if found.element:
            # No other type holds an array of a domain that is an array itself.
            return None if array else self._base_type(self._types[found.element], sql.removesuffix("[]"), array=True)
        if not (found.builtin or found.extension or found.ordered_labels is not None):
            return None
        return BaseType(
            sql=sql,
            array=array,
            schema_name=found.schema_name,
            name=found.name,
            extension=found.extension,
            labels=found.ordered_labels,
        )

    def _column_type(
        self, oid: int, modifier: int, array: bool = False
    ) -> tuple[ColumnType, dict[str, int | None] | None]:
        """Also the labels, if it comes down to an enum."""
        found = self._types[oid]
        if array and found.delimiter != ",":
            return TEXT, None  # Readers split a list's text at commas.
        if found.base:
            return self._column_type(found.base, found.modifier, array)
        if found.element and not array:
            return self._column_type(found.element, modifier, array=True)
        return column_type(found.builtin, modifier, array), found.labels


def _bound(column: dict[str, Any], text: str) -> bounds.Bound | None:
    family = bounds.family(column["type"])
    if family is None or (family == "text" and (column["type_oid"] not in TEXT_OIDS or column["collation"])):
        return None
    return bounds.parse(text, column["number"], family)


def _generated(connection: Connection, table: int, column: int) -> tuple[str, bool]:
    # Spelling an expression locks its table, until the rollback.
    with connection.transaction(force_rollback=True):
        connection.execute("SET LOCAL lock_timeout = '500ms'")
        found = connection.execute(assets.text("sql/source/generated.sql"), [table, column]).fetchone()
    if found is None or found[0] is None:
        raise KeyError(column)
    return found
