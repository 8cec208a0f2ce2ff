"""A Postgres warehouse, while the loader holds it."""

import json
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

import psycopg

from cdcctl.clients.postgres import first_line
from cdcctl.tables.patterns import literal
from cdcctl.tables.schema import TableRoute
from cdcctl.topics.commits import CommitPosition
from cdcctl.topics.delivery import Delivery
from cdcctl.value import Value
from cdcctl.warehouses.loading.faults import Blocked, Diverged, Locked, Outage
from cdcctl.warehouses.loading.layouts import HistoryLayout, Layout
from cdcctl.warehouses.loading.standings import Standing
from cdcctl.warehouses.loading.store import Store, Stored, Update
from cdcctl.warehouses.loading.table import Target
from cdcctl.warehouses.postgres import ownership
from cdcctl.warehouses.postgres.history import PostgresHistory
from cdcctl.warehouses.postgres.relations import Relations, is_own_key
from cdcctl.warehouses.postgres.session import Session
from cdcctl.warehouses.postgres.table import PostgresTable, Workspace
from cdcctl.warehouses.postgres.types import Types

log = logging.getLogger(__name__)
# By SQLSTATE: the server's own trouble; a lock; and what the user has put in the way.
_OUTAGES = ("08", "53", "57P", "58", "XX", "25006")
_LOCKS = ("55P03", "40", "57014")
_OBSTACLES = ("23", "27", "2B", "0A", "P0", "42501", "42701", "42P07", "42710", "54")


@contextmanager
def explaining() -> Iterator[None]:
    """No message quotes a detail that may hold a row's values."""
    try:
        yield
    except psycopg.Error as error:
        state, said = error.sqlstate or "08", (error.diag.message_primary or first_line(error)).rstrip(".")
        if state.startswith(_OUTAGES):
            fix = (
                "Make room on its server." if state.startswith("53") else "See that its server is up, and takes writes."
            )
            raise Outage(
                f"The Postgres warehouse cannot be written: {said}.", f"{fix} The loader goes on by itself."
            ) from error
        if state.startswith(_LOCKS):
            raise Locked("a query in the warehouse holds a lock on it") from error
        if state.startswith(_OBSTACLES) and not is_own_key(error.diag.constraint_name):
            dependents = f" ({error.diag.message_detail})" if state.startswith(("2B", "0A")) else ""
            cause = f"Postgres refuses a change: {said}{dependents if error.diag.message_detail else ''}."
            raise Blocked(
                cause, "remove the cause in the warehouse. The table then goes on by itself.", lambda: True
            ) from error
        raise Diverged("the warehouse refused one of its values" if state.startswith("22") else said) from error


class PostgresStore(Store):
    def __init__(self, session: Session, pipeline: str, *, clear_logs: Callable[[], None] | None) -> None:
        """`clear_logs` is given for a server that cdcctl runs."""
        self._session = session
        self._clear_logs = clear_logs
        self._own = session.names.own
        self._workspace = Workspace(session, Relations(session), Types(session, installs_extensions=bool(clear_logs)))
        session.connection.autocommit = False
        with explaining():
            ownership.claim(session, pipeline)
            session.connection.commit()

    def load(self) -> Stored:
        run, own = self._session.run, self._own
        positions, layouts, standings = (
            run(f"SELECT topic, {value}::text FROM {own(table)} AS stored").fetchall()
            for table, value in (("positions", "delivery"), ("layouts", "layout"), ("standings", "to_json(stored)"))
        )
        ((position,),) = run(f"SELECT position::text FROM {own('commit_position')}")
        self._session.connection.commit()
        return Stored(
            {topic: Delivery.model_validate_json(text) for topic, text in positions},
            {topic: Layout.model_validate_json(text) for topic, text in layouts},
            {topic: Standing.model_validate_json(text) for topic, text in standings},
            CommitPosition.model_validate_json(position),
        )

    explaining = staticmethod(explaining)

    def name(self, route: TableRoute) -> tuple[str, str]:
        return self._session.names.table(route)

    def table(self, target: Target) -> PostgresTable:
        return PostgresTable(self._workspace, target)

    def history(self, layout: HistoryLayout) -> PostgresHistory:
        return PostgresHistory(self._workspace, layout)

    def _upsert(self, table: str, column: str, values: Mapping[str, Value]) -> list[str]:
        rows = ", ".join(f"({literal(topic)}, {literal(value.model_dump_json())})" for topic, value in values.items())
        conflict = f"ON CONFLICT (topic) DO UPDATE SET {column} = excluded.{column}"
        statement = f"INSERT INTO {self._own(table)} VALUES {rows} {conflict}"
        return [statement] if values else []

    def commit(self, update: Update) -> None:
        own, position = self._own, update.position
        statements = [
            *self._upsert("positions", "delivery", update.deliveries),
            *self._upsert("layouts", "layout", update.layouts),
            f"UPDATE {own('commit_position')} "
            f"SET position = {literal(position.model_dump_json())}, micros = nullif({position.micros}, 0)",
        ]
        for table, topics in (
            ("positions", update.forgotten),
            ("layouts", update.forgotten),
            ("standings", update.standings),
        ):
            statements += [f"DELETE FROM {own(table)} WHERE topic IN ({', '.join(map(literal, topics))})"] * bool(
                topics
            )
        if rows := [{"topic": topic, **each.model_dump()} for topic, each in update.standings.items() if each]:
            given = f"json_populate_recordset(NULL::{own('standings')}, {literal(json.dumps(rows))})"
            statements.append(f"INSERT INTO {own('standings')} SELECT * FROM {given}")
        self._session.run("; ".join(statements))
        self._session.connection.commit()
        self._workspace.relations.forget()
        for topic in update.layouts:
            self._workspace.misfits.pop(topic, None)

    def roll_back(self) -> None:
        with suppress(psycopg.Error):  # The next statement finds that the connection is lost.
            self._session.connection.rollback()
        self._workspace.relations.forget()

    def purged(self) -> set[str]:
        return {purge for (purge,) in self._session.ask_aside(f"SELECT id FROM {self._own('purges')}")}

    def erase(self, routes: Sequence[TableRoute], ids: Sequence[str]) -> None:
        names = self._session.names
        relations = (
            self._workspace.relations[name(route)] for route in routes for name in (names.table, names.history)
        )
        tables = [self._own("layouts"), *(relation.sql for relation in relations if relation.is_ours())]
        self.roll_back()
        # Dropped columns and deleted rows stay in a table's file until it is written anew.
        self._session.aside.execute("SET lock_timeout = '5s'")
        self._session.aside.execute(f"VACUUM (FULL, ANALYZE) {', '.join(tables)}")
        if self._clear_logs:
            self._clear_logs()
        self._session.run(f"DELETE FROM {self._own('purges')}")
        self._session.run(f"INSERT INTO {self._own('purges')} SELECT unnest($1::text[])", [list(ids)])
        self._session.connection.commit()

    def close(self) -> None:
        self._session.connection.close()
        self._session.aside.close()
