"""Removes values from Snowflake: what is to stay goes to new tables, and the old ones become needless."""

import re
import secrets
from collections.abc import Collection, Mapping
from contextlib import suppress

from cdcctl.tables.purge import Purge
from cdcctl.topics.delivery import Delivery
from cdcctl.warehouses.snowflake import history, types, views
from cdcctl.warehouses.snowflake.account import column_name, literal
from cdcctl.warehouses.snowflake.attachments import NotCarried
from cdcctl.warehouses.snowflake.changes import Changes, listed
from cdcctl.warehouses.snowflake.landings import History, HistoryColumn, Landing
from cdcctl.warehouses.snowflake.merges import ROW
from cdcctl.warehouses.snowflake.owner import Owner
from cdcctl.warehouses.snowflake.sessions import Session


def purge(owner: Owner, session: Session, former: Landing, wanted: Purge) -> None:
    """Until a new copy is whole, the view shows the other columns as they were."""
    kept = {column_name(name) for name in wanted.kept}
    if wanted.whole or (former.shown is None and former.history is None):
        return views.drop(owner, former)
    if wanted.history or (former.history and not any(column.name in kept for column in former.history.present)):
        views.drop_history(owner, former)
    landing = former.model_copy(deep=True)
    if (past := landing.history) and past.logs:
        gone = [column for column in past.present if column.name not in kept]
        _rewrite_history(owner, session, landing, gone, wanted)
    landing.delivery, landing.attached, landing.copying, landing.table_schema = Delivery(), False, None, None
    if (shown := landing.shown) and (columns := [column for column in shown.present if column.name in kept]):
        rows = Changes(shown, owner.names, shown.visible).current_rows()
        shown.columns, shown.key, shown.raw, shown.is_measured = columns, [], "", True
        shown.tables = [owner.make_typed(landing.view, ROW, shown.types)]
        picks = f"serial, {listed(shown.types)}"
        session.run(
            f"INSERT INTO {owner.names.raw(shown.tables[0].name)} ({picks}) SELECT {picks} FROM ({rows}) AS kept"
        )
    else:
        landing.shown = None
    return _adopt(owner, landing)


def drop_history_columns(owner: Owner, session: Session, former: Landing, gone: Collection[HistoryColumn]) -> None:
    """For columns that the source has dropped."""
    landing = former.model_copy(deep=True)
    _rewrite_history(owner, session, landing, gone, None)
    if shown := landing.shown:
        names = {column.name for column in gone}
        shown.columns = [column for column in shown.columns if column.dropped_at is None or column.name not in names]
    _adopt(owner, landing)


def _adopt(owner: Owner, landing: Landing) -> None:
    # A view that cannot be replaced keeps its policies, and fails for want of its tables. The values go all the same.
    with suppress(NotCarried):
        return views.adopt(owner, landing)
    landing.views.applied = ""
    owner.state.topics[landing.topic] = landing
    return None


def _rewrite_history(
    owner: Owner, session: Session, landing: Landing, gone: Collection[HistoryColumn], wanted: Purge | None
) -> None:
    """A purge takes the raw rows too, so their entries go to the new log."""
    past, shown, names = landing.history, landing.shown if wanted else None, owner.names
    assert past is not None
    entries = history.entries(past, names, shown, shown.visible if shown else None)
    forgotten = " OR ".join(_is_row(past, key) for key in (wanted.keys if wanted else ()))
    past.columns = [column for column in past.columns if column not in gone]
    past.logs = [owner.make_typed(landing.view, history.ENTRY, {column.slot: column.type for column in past.columns})]
    # A hidden value could be guessed from its digest. Each row's next version then starts a history of its own.
    row_key = f"MD5(row_key || '{secrets.token_hex()}')" if wanted and wanted.has_key_column else "row_key"
    others = f"{', '.join(list(history.ENTRY)[1:])}, {listed(past.logs[0].types)}"
    session.run(
        f"INSERT INTO {names.raw(past.logs[0].name)} (row_key, {others})\n"
        f"SELECT {row_key}, {others} FROM ({entries}) AS entries"
        + f"\nQUALIFY MAX(IFF({forgotten}, 1, 0)) OVER (PARTITION BY entries.row_key) = 0"
        * bool(forgotten)
    )
    if wanted:
        past.lose_track(landing.stood_at, following=False)


def _is_row(past: History, key: Mapping[str, str]) -> str:
    by_name, conditions = {column.name: column for column in past.columns}, []
    for name, text in key.items():
        if (column := by_name.get(column_name(name))) is None:
            return "FALSE"
        type_, pattern = column.type, types.fitting(column.type)
        if type_.kind in ("text", "bytea") or (pattern and re.fullmatch(pattern, text)):
            value = types.constant(text, type_, type_)
        else:
            value = f"TRY_CAST({literal(text)} AS {types.sql_type(type_)})"
        conditions.append(f"c{column.slot} = {value}")
    return f"({' AND '.join(conditions)})"
