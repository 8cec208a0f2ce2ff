"""Keeps each table's views in step with its landing. None of this wakes a warehouse, once the digits are known."""

from collections.abc import Mapping

from cdcctl.tables.patterns import quote
from cdcctl.value import digest
from cdcctl.warehouses.snowflake import attachments, history, types
from cdcctl.warehouses.snowflake.account import literal
from cdcctl.warehouses.snowflake.attachments import Definition, NotCarried
from cdcctl.warehouses.snowflake.changes import Changes, image_value
from cdcctl.warehouses.snowflake.generations import Generation, RawColumn
from cdcctl.warehouses.snowflake.landings import Landing, ViewPair
from cdcctl.warehouses.snowflake.owner import Owner
from cdcctl.warehouses.snowflake.sessions import StatementFailed
from cdcctl.warehouses.snowflake.types import Digits


def inner_name(generation: Generation, column: RawColumn) -> str:
    """It stays through renames and new copies, so the outer view's text tells which column each name stood for."""
    return f"c{generation.oid}_{digest(column.name) if generation.is_result else column.number}"


def adopt(owner: Owner, landing: Landing) -> None:
    """Makes the views show a changed copy of a landing, which then takes its place."""
    try:
        _show(owner, landing)
    except BaseException:
        if former := owner.state.topics.get(landing.topic):
            for pair in (former.views, *([former.history.views] if former.history else ())):
                pair.applied = ""
        raise
    owner.state.topics[landing.topic] = landing


def _show(owner: Owner, landing: Landing) -> None:
    names, shown, past = owner.names, landing.shown, landing.history
    view = names.view(landing.view)
    if shown:
        if not shown.is_measured:
            _measure(owner, shown)
        picks = ", ".join(f"c{column.number} AS {inner_name(shown, column)}" for column in shown.present)
        query = f"SELECT {picks} FROM (\n{Changes(shown, names).current_rows()}\n) AS current_rows"
        origins = {column.name: inner_name(shown, column) for column in shown.present}
        inner = names.raw_name(landing.view, "V" + digest(origins, [types.sql_type(c.type) for c in shown.present]))
        _replace(owner, landing.views, view, origins, inner, query)
    if past and past.logs:
        if shown and past.following:
            history.align(past, shown, landing.stood_at + 1)
        origins = {column.name: f"c{column.slot}" for column in past.columns} | {n: n for n in history.OWN_COLUMNS}
        inner = names.raw_name(landing.view, "H" + digest(origins, [types.sql_type(c.type) for c in past.columns]))
        query = history.versions(past, names, shown)
        _replace(owner, past.views, names.history(landing.view), origins, inner, query, like=view)


def _replace(
    owner: Owner, pair: ViewPair, view: str, origins: Mapping[str, str], inner: str, query: str, like: str = ""
) -> None:
    """A view that is new starts with what is attached to the view that it is `like`."""
    statement = f"CREATE OR REPLACE VIEW {owner.names.raw(inner)} AS\n{query}"
    if (pair.inner, pair.applied) == (inner, digest(statement)):
        return
    owner.run(statement)
    if pair.inner != inner or not pair.applied:
        former = _definition(owner, view)
        if former is None or former.inner != inner:
            model = former or (like and _definition(owner, like)) or Definition()
            try:
                _point(owner, pair, view, model, origins, inner, replacing=former is not None)
            except NotCarried:
                owner.run(f"DROP VIEW IF EXISTS {owner.names.raw(inner)}")
                raise
        # Only for a new view: someone may have revoked it since.
        if former is None or not pair.inner:
            owner.run(f"GRANT SELECT ON VIEW {view} TO ROLE {quote(owner.names.roles['reader'])}")
        if former and former.inner not in ("", inner):
            owner.run(f"DROP VIEW IF EXISTS {owner.names.raw(former.inner)}")
    pair.inner, pair.applied = inner, digest(statement)


def _point(
    owner: Owner, pair: ViewPair, view: str, model: Definition, origins: Mapping[str, str], inner: str, replacing: bool
) -> None:
    # A view that someone has dropped is a fresh start.
    pair.detached = pair.detached if replacing else {}
    wanted = attachments.carried(model, origins, pair.detached)
    query = f"SELECT {', '.join(origins.values())} FROM {owner.names.raw(inner)}"
    try:
        owner.run(attachments.create(view, wanted, query, replacing=replacing))
    except StatementFailed as error:
        if not wanted.has_any:
            raise
        raise NotCarried(f"the policies or tags of its view cannot be carried over: {error.said.rstrip('.')}") from None


def _definition(owner: Owner, view: str) -> Definition | None:
    try:
        return attachments.parse(owner.session.value(f"SELECT GET_DDL('VIEW', {literal(view)})"))
    except StatementFailed as error:
        if "does not exist" not in error.said:
            raise
        return None


def _measure(owner: Owner, generation: Generation) -> None:
    events = Changes(generation, owner.names, generation.landed).events()
    images = " UNION ALL ".join(f'SELECT serial, content:"{side}" AS image FROM events' for side in ("before", "after"))
    for column in (column for column in generation.columns if column.source_type.compared_as == "numeric"):
        texts = f"SELECT {image_value(column)} AS spelt FROM ({images}) AS images"
        (found,) = owner.session.rows(f"WITH events AS ({events}) SELECT {types.MEASURES} FROM ({texts}) AS texts")
        column.has_misfit |= bool(found.pop("misfits"))
        column.digits |= Digits(**{name: count or 0 for name, count in found.items()})
    generation.is_measured = True


def drop_history(owner: Owner, landing: Landing) -> None:
    if landing.history:
        _drop(owner, owner.names.history(landing.view), landing.history.views)
        landing.history = None


def drop(owner: Owner, landing: Landing) -> None:
    """Its tables go once they are found needless."""
    drop_history(owner, landing)
    _drop(owner, owner.names.view(landing.view), landing.views)
    del owner.state.topics[landing.topic]


def _drop(owner: Owner, view: str, pair: ViewPair) -> None:
    owner.run(*(f"DROP VIEW IF EXISTS {name}" for name in (view, pair.inner and owner.names.raw(pair.inner)) if name))
