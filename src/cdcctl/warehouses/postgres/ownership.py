"""Which pipeline fills a warehouse's schemas, and the lock that keeps a second loader out."""

from cdcctl.clients.postgres import Connection, value
from cdcctl.tables.patterns import literal, quote
from cdcctl.templates import render
from cdcctl.warehouses.loading.faults import Outage
from cdcctl.warehouses.loading.layouts import FORMAT
from cdcctl.warehouses.postgres.names import Names
from cdcctl.warehouses.postgres.session import Session


def releasing(names: Names) -> str:
    """After it, another pipeline may take the tables over."""
    return f"UPDATE {names.own('format')} SET pipeline = NULL; UPDATE {names.own('standings')} SET status = 'removed';"


def holder(connection: Connection, names: Names, pipeline: str) -> str | None:
    """It refuses schemas that are another pipeline's. None if they are not made yet, and empty if they are released."""
    if not value(connection, "SELECT to_regclass(%s)", names.own("format")):
        return None
    ((version, found),) = connection.execute(f"SELECT version, coalesce(pipeline, '') FROM {names.own('format')}")
    if version > FORMAT:
        raise Outage(f"The warehouse is of format {version}, newer than this cdcctl reads.", "Upgrade cdcctl.")
    if found not in ("", pipeline):
        raise Outage(
            f"Another pipeline, {found}, fills these schemas of the Postgres warehouse.",
            "Give this one its own, with CDCCTL_SCHEMA_PREFIX. "
            f"If the other is gone for good, run this in the warehouse: {releasing(names)}",
        )
    return str(found)


def claim(session: Session, pipeline: str) -> None:
    """All rows go through the connection that has the lock, so they stop the moment that it is lost."""
    names = session.names
    if not value(session.connection, "SELECT pg_try_advisory_lock(hashtextextended(%s, 0))", f"cdcctl {names.prefix}"):
        raise Outage(
            "Another loader is writing to the Postgres warehouse.",
            "Stop it. One whose machine is gone loses its place within a minute.",
        )
    found = holder(session.connection, names, pipeline)
    if found is None:
        session.run(render("sql/warehouse/postgres.sql", own=quote(names.own_schema)))
        session.run(f"INSERT INTO {names.own('format')} VALUES ({FORMAT}, {literal(pipeline)})")
        session.let_read(names.own_schema, f"ALL TABLES IN SCHEMA {quote(names.own_schema)}")
    elif found != pipeline:
        _take_over(session, pipeline)
    session.run(f"DELETE FROM {names.own('relations')} WHERE NOT EXISTS (SELECT FROM pg_class WHERE oid = relation)")


def _take_over(session: Session, pipeline: str) -> None:
    """The tables stay, with all that is built on them, and are copied anew. A history goes on, after a gap."""
    own = session.names.own
    session.run(f"""
        UPDATE {own("format")} SET pipeline = {literal(pipeline)};
        UPDATE {own("layouts")} l SET layout = json_build_object('history', nullif(layout::jsonb -> 'history', 'null')
            || jsonb_build_object('following', false, 'unobserved_after', coalesce(
                (layout #>> '{{history,unobserved_after}}')::bigint,
                (SELECT micros FROM {own("commit_position")}), 0)));
        UPDATE {own("positions")} SET delivery = '{{}}';
        DELETE FROM {own("standings")}""")
