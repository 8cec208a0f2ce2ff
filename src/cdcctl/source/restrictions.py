"""The row filters and column lists of a publication that is not cdcctl's."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

import psycopg

from cdcctl.clients.postgres import Connection, value
from cdcctl.tables.source_table import SourceTable

# Postgres passes over a table's own entry where the publication has its whole schema too.
_ENTRIES = """
    SELECT r.prrelid, r.oid, r.prqual IS NOT NULL, r.prattrs::int2[]
    FROM pg_publication p JOIN pg_publication_rel r ON r.prpubid = p.oid JOIN pg_class c ON c.oid = r.prrelid
    WHERE p.pubname = %s AND (r.prqual IS NOT NULL OR r.prattrs IS NOT NULL) AND (c.relkind = 'r' OR p.pubviaroot)
      AND NOT EXISTS (SELECT FROM pg_publication_namespace WHERE (pnpubid, pnnspid) = (p.oid, c.relnamespace))"""
_FILTER = "SELECT pg_get_expr(prqual, prrelid) FROM pg_publication_rel WHERE oid = %s::oid"


@dataclass(frozen=True)
class Restriction:
    row_filter: str | None = None
    # The numbers of the columns that the stream lacks.
    unpublished: frozenset[int] = frozenset()


class Restrictions:
    def __init__(self) -> None:
        # By the entry and its table's columns. Spelling a filter locks its table, so that is done once.
        self._filters: dict[tuple[object, ...], str] = {}

    def read(self, connection: Connection, publication: str, tables: Collection[SourceTable]) -> dict[int, Restriction]:
        """By oid. A table whose filter cannot be read just now is left out."""
        rows = connection.execute(_ENTRIES, [publication]) if connection.info.server_version >= 150000 else ()
        entries, found = {oid: entry for oid, *entry in rows}, {}
        for table in tables:
            entry, has_filter, listed = entries.get(table.oid, (None, False, None))
            key = entry, *((column.name, *column.spellings.values()) for column in table.columns)
            if has_filter and key not in self._filters:
                with suppress(psycopg.errors.LockNotAvailable), connection.transaction(force_rollback=True):
                    connection.execute("SET LOCAL lock_timeout = '500ms'; SET LOCAL search_path = pg_catalog")
                    self._filters[key] = value(connection, _FILTER, entry)
            if not has_filter or self._filters.get(key):
                unpublished = (column.number for column in table.columns if listed and column.number not in listed)
                found[table.oid] = Restriction(self._filters.get(key), frozenset(unpublished))
        return found
