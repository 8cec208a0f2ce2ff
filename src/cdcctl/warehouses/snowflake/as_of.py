"""Rewrites a query to read each table's history, as of a moment. All else in its text stays as it was written."""

import time
from datetime import UTC, datetime, timedelta

import sqlglot
from sqlglot import exp
from sqlglot.optimizer.normalize_identifiers import normalize_identifiers
from sqlglot.optimizer.scope import traverse_scope

from cdcctl.errors import UsageError
from cdcctl.folder import mailbox
from cdcctl.tables.patterns import quote
from cdcctl.warehouses import history_errors
from cdcctl.warehouses.snowflake import types
from cdcctl.warehouses.snowflake.access import Access
from cdcctl.warehouses.snowflake.history import OWN_COLUMNS
from cdcctl.warehouses.snowflake.landings import Landing

_EPOCH = datetime.fromtimestamp(0, UTC)
_PATIENCE_SECONDS = 45


def rewritten(access: Access, sql: str, moment: str) -> str:
    try:
        parsed = datetime.fromisoformat(moment.strip())
    except ValueError:
        raise history_errors.no_timestamp(moment) from None
    micros = (parsed.replace(tzinfo=parsed.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)
    names, tables = access.objects, _tables(sql)
    _await_watermark(access, micros)
    landings = {landing.view: landing for landing in access.landings.read().topics.values()}
    for table in sorted(tables, key=lambda table: -table.this.meta["start"]):
        if table.catalog in ("", names.database) and table.db in ("", names.schema) and table.name in landings:
            past = f"({_past(access, landings[table.name], micros)})" + f" AS {quote(table.name)}" * (not table.alias)
            sql = sql[: table.parts[0].meta["start"]] + past + sql[table.this.meta["end"] + 1 :]
    return sql


def _tables(sql: str) -> list[exp.Table]:
    """Those that are not the names of its own WITH clauses."""
    try:
        query = normalize_identifiers(sqlglot.parse_one(sql, read="snowflake"), dialect="snowflake")
        scopes = traverse_scope(query)
    except sqlglot.errors.SqlglotError as error:
        why = str(error).splitlines()[0].rstrip(".")
        raise UsageError(f"--as-of takes a plain SELECT: {why}.", "Query the history table itself.") from None
    tables = list(query.find_all(exp.Table))
    if not scopes or query.find(exp.TableFromRows) or not all(isinstance(t.this, exp.Identifier) for t in tables):
        raise UsageError("--as-of takes a SELECT that names its tables.", "Query the history table itself.")
    defined = {id(t) for scope in scopes for t in scope.tables if not t.db and t.name in scope.cte_sources}
    return [table for table in tables if id(table) not in defined]


def _await_watermark(access: Access, micros: int) -> None:
    """While nothing changes, one is sent only each minute, or for someone who waits."""
    deadline, home = time.monotonic() + _PATIENCE_SECONDS, access.home
    if access.landings.read().published.micros < micros <= time.time() * 1e6 and home.is_running():
        with mailbox.waiting(home):
            while access.landings.read().published.micros < micros and time.monotonic() < deadline:
                time.sleep(0.1)


def _shown(micros: int) -> str:
    return (_EPOCH + timedelta(microseconds=micros)).isoformat(" ")


def _past(access: Access, landing: Landing, micros: int) -> str:
    past, published = landing.history, access.landings.read().published
    if past is None or not past.gaps:
        raise history_errors.no_history(landing.view)
    for after, until in past.gaps:
        if micros < until and (after < micros or not after):
            raise history_errors.unobserved(landing.view, _shown(after) if after else None, _shown(until))
    standing = published.tables.get(landing.topic)
    reached = published.micros if published.is_live(landing.topic) else (standing and standing.micros) or 0
    if micros > (reached := min(reached, past.unobserved_after or reached)):
        raise history_errors.not_reached(landing.view, _shown(reached))
    columns = [quote(c.name) for c in past.columns if c.dropped_at is None or micros < c.dropped_at]
    (valid_from, valid_to, _), moment = OWN_COLUMNS, types.moment(str(micros))
    valid = f"{valid_from} <= {moment} AND COALESCE({valid_to} > {moment}, TRUE)"
    return f"SELECT {', '.join(columns)} FROM {access.objects.history(landing.view)} WHERE {valid}"
