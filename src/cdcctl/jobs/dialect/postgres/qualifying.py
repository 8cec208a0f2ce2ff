"""Rewrites a query's names, so that it means the same under any search path, and reads tables alone.

The rest of the text stays as the user wrote it, on the same lines.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from pglast import ast, parse_sql
from pglast.parser import scan
from pglast.stream import RawStream

from cdcctl.jobs.dialect.postgres.catalog import Catalog
from cdcctl.jobs.dialect.postgres.refusal import Refusal, unsupported, walk
from cdcctl.source.hashing import hashed_text
from cdcctl.tables.names import JOBS_SCHEMA
from cdcctl.tables.patterns import exactly, quote
from cdcctl.tables.schema import TableSchema


def statement(sql: str) -> Any:
    return parse_sql(sql)[0].stmt


def _tables(root: Any) -> Iterator[Any]:
    """The names in FROM clauses that no WITH defines."""
    defined: set[int] = set()
    for select in (node for node in walk(root) if isinstance(node, ast.SelectStmt) and node.withClause):
        queries = select.withClause.ctes
        for at, query in enumerate(queries):
            unaware = {id(node) for node in walk(() if select.withClause.recursive else queries[: at + 1])}
            names = (node for node in walk(select) if isinstance(node, ast.RangeVar) and id(node) not in unaware)
            defined |= {id(node) for node in names if (node.schemaname, node.relname) == (None, query.ctename)}
    return (node for node in walk(root) if isinstance(node, ast.RangeVar) and id(node) not in defined)


def _replaced(sql: str, replacement: Callable[[Any], str | None]) -> str:
    """`replacement` is asked for each name of a table or a type."""
    root, tokens = statement(sql), [token for token in scan(sql) if "COMMENT" not in token.name]
    index = {token.start: at for at, token in enumerate(tokens)}
    types = [node for node in walk(root) if isinstance(node, ast.TypeName) and len(node.names or ()) == 1]
    for node in sorted([*_tables(root), *types], key=lambda node: -node.location):
        try:
            new = replacement(node)
        except Refusal as refusal:
            refusal.location = node.location
            raise
        if new:
            first = index[node.location]
            parts = 1 + sum(bool(getattr(node, part, None)) for part in ("catalogname", "schemaname"))
            end = tokens[first + 2 * parts - 2].end + 1
            before = tokens[first - 1]
            start = before.start if new.startswith("(") and before.name == "ONLY" else node.location
            # TABLE takes nothing but a name.
            start, new = (before.start, f"SELECT * FROM {new}") if before.name == "TABLE" else (start, new)
            sql = sql[:start] + new + "\n" * sql.count("\n", start, end) + sql[end:]
    return sql


def _in_place_of(table: Any, query: str) -> str:
    return f"({RawStream()(statement(query))})" + ("" if table.alias else f" AS {quote(table.relname)}")


@dataclass
class Qualifier:
    catalog: Catalog
    tables: Mapping[tuple[str, str], TableSchema]
    # Tables that the job has read. Such a one keeps its bare name when another schema gains the same.
    former: Collection[int]
    # By name: the query of each other job, or None if that is not in Postgres's SQL.
    jobs: Mapping[str, str | None]
    reads_views: bool = False
    _within: list[tuple[str, str]] = field(default_factory=list)

    def qualified(self, sql: str) -> str:
        """With schemas before its names, and the queries of views and jobs in their places."""
        return _replaced(sql, self._qualified)

    def _schema_of(self, name: str) -> str | None:
        carried = {schema: table for (schema, other), table in self.tables.items() if other == name}
        for schemas in (
            [s for s, table in carried.items() if table.id in self.former],
            [self.catalog.schema_of("class", name)],
            carried,
        ):
            if len(found := list(filter(None, schemas))) == 1:
                return found[0]
        return None

    def _qualified(self, node: Any) -> str | None:
        if isinstance(node, ast.TypeName):
            schema = self.catalog.schema_of("type", node.names[0].sval)
            return quote(schema, node.names[0].sval) if schema and schema != "pg_catalog" else None
        if (schema := node.schemaname or self._schema_of(node.relname)) is None:
            return None
        name = schema, node.relname
        if (query := self._query_of(*name)) is None:
            return None if node.schemaname else quote(*name)
        if name in self._within:
            raise Refusal(f"{exactly(*name)} reads itself", "Change one of the queries.")
        self._within.append(name)
        query = self.qualified(query)
        self._within.pop()
        return _in_place_of(node, query)

    def _query_of(self, schema: str, name: str) -> str | None:
        if schema == JOBS_SCHEMA and name in self.jobs:
            if self.jobs[name] is None:
                raise unsupported(f"the result of {name}, which is in Flink's SQL", "Write that job in Postgres's SQL.")
            return self.jobs[name]
        if (relation := self.catalog.relation(schema, name)) is None:
            return None
        if relation.has_row_security and any(within[0] != JOBS_SCHEMA for within in self._within):
            raise unsupported(
                f"a view of {exactly(schema, name)}, which has row-level security", "Read the table itself."
            )
        self.reads_views |= relation.definition is not None
        return relation.definition  # type: ignore[no-any-return]

    def without_hidden(self, qualified: str) -> str:
        """For Postgres to run: each table is as the pipeline carries it."""

        def carried(node: Any) -> str | None:
            table = self.tables.get((node.schemaname, node.relname)) if isinstance(node, ast.RangeVar) else None
            if table is None or (not table.row_filter and all(column.treatment == "keep" for column in table.columns)):
                return None
            picks = (
                f"{quote(c.name) if c.treatment == 'keep' else hashed_text(quote(c.name))} AS {quote(c.name)}"
                for c in table.copied
            )
            return _in_place_of(node, f"SELECT {', '.join(picks)} FROM {table.relation()}")

        return _replaced(qualified, carried)
