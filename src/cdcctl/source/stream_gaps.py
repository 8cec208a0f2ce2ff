"""Whether a table's changes may have been missing from the stream for a time, though its publication is as it was.

A publication can cover a relation without listing it: as one of all tables, of a schema, or under a root. Such a
relation can be made unlogged, or moved to another schema, and be put back before the next look.
"""

from dataclasses import dataclass

from cdcctl.clients.postgres import Connection
from cdcctl.source import catalog, replication
from cdcctl.tables import drift
from cdcctl.tables.source_table import SourceTable

# A TRUNCATE, SET UNLOGGED and SET LOGGED take a transaction more commands than this.
_FEW_COMMANDS = 5


@dataclass(frozen=True)
class Gap:
    why_copy: str | None = None
    # There is no gap if the stream shows a truncate in this transaction.
    truncated_in: int | None = None


def find(
    connection: Connection, publication: str, old: SourceTable, new: SourceTable, described_before: int | None
) -> Gap:
    moved, refiled = drift.left_its_schema(old, new), drift.maybe_unlogged(old, new)
    listed = replication.listed_relations(connection, publication) if moved or refiled else {}
    if any(part.oid not in listed for part in moved):
        return Gap("it was in another schema for a time")
    # SET LOGGED writes every row anew, where VACUUM FULL and CLUSTER leave each its transaction.
    changes = {
        catalog.last_change(connection, part)
        for part in refiled
        if part.oid not in listed
        and not (described_before and catalog.has_row_from_before(connection, part, described_before))
    }
    transactions = {xid for xid, _ in changes}
    if len(transactions) > 1 or any(commands > _FEW_COMMANDS for _, commands in changes):
        return Gap("it was rewritten, and may have been unlogged for a time")
    return Gap(truncated_in=next(iter(transactions), None))
