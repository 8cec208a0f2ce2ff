"""The keeper's record of Snowflake, with the login that makes and drops what it records."""

import time
from collections.abc import Callable, Mapping

from cdcctl.errors import CdcctlError
from cdcctl.tables.patterns import quote
from cdcctl.tables.types import ColumnType
from cdcctl.warehouses.snowflake import types
from cdcctl.warehouses.snowflake.access import Access
from cdcctl.warehouses.snowflake.account import Objects
from cdcctl.warehouses.snowflake.generations import TypedTable
from cdcctl.warehouses.snowflake.landings import Landings
from cdcctl.warehouses.snowflake.sessions import KEEPER_SECONDS, Session

RETRY_SECONDS = 15


class Owner:
    def __init__(self, access: Access, names: Objects, state: Landings, save: Callable[[Landings], None]) -> None:
        self.access = access
        self.names = names
        self.state = state
        self._save = save
        self._session: Session | None = None
        self._login_failure: tuple[float, CdcctlError] | None = None

    @classmethod
    def of_pipeline(cls, access: Access) -> "Owner":
        state = access.landings.load()
        if state.destination != access.destination:
            now = time.time()
            state = Landings(
                destination=access.destination, tables_made=state.tables_made, audited_at=now, merged_at=now
            )
        return cls(access, access.objects, state, access.landings.save)

    @property
    def session(self) -> Session:
        """Logs in when it is first needed, and does not hammer an account that refuses."""
        if self._login_failure and time.monotonic() < self._login_failure[0]:
            raise self._login_failure[1].with_traceback(None)
        try:
            self._session = self._session or self.access.log_in("owner", "upkeep", seconds=KEEPER_SECONDS)
        except CdcctlError as error:
            self._login_failure = time.monotonic() + RETRY_SECONDS, error
            raise
        return self._session

    def log_out(self) -> None:
        if self._session:
            self._session.close()
            self._session = None

    def run(self, *statements: str) -> None:
        for statement in statements:
            self.session.run(statement)

    def save(self) -> None:
        self._save(self.state)

    def name_table(self, view: str) -> str:
        """The state must be saved before the table is made, or the next keeper would not know of it."""
        self.state.tables_made += 1
        self.state.tables.append(self.names.raw_name(view, str(self.state.tables_made)))
        return self.state.tables[-1]

    def make_raw(self, name: str) -> None:
        self.save()
        raw = self.names.raw(name)
        self.run(
            # Without the error log, a row that Snowflake rejects leaves no trace.
            f"CREATE TABLE IF NOT EXISTS {raw} (RECORD_METADATA VARIANT, RECORD_CONTENT VARIANT) ERROR_LOGGING = TRUE",
            f"GRANT INSERT ON TABLE {raw} TO ROLE {quote(self.names.roles['sink'])}",
        )

    def make_typed(self, view: str, own_columns: Mapping[str, str], held: Mapping[int, ColumnType]) -> TypedTable:
        table = TypedTable(name=self.name_table(view), types=dict(held))
        self.save()
        columns = {**own_columns, **{f"c{number}": types.stored_type(type_) for number, type_ in held.items()}}
        declared = ", ".join(map(" ".join, columns.items()))
        # Under an account's own default, the keys 'a' and 'A' might be one.
        self.run(f"CREATE TABLE {self.names.raw(table.name)} ({declared}) DEFAULT_DDL_COLLATION = ''")
        return table

    def drop_needless(self) -> None:
        """The state that no longer needs them is saved first."""
        state, needed = self.state, self.state.needed_tables
        for name in list(state.dynamic_tables):
            self.run(f"DROP DYNAMIC TABLE IF EXISTS {self.names.view(name)}")
            state.dynamic_tables.remove(name)
        for name in [name for name in state.tables if name not in needed]:
            self.save()
            self.run(f"DROP TABLE IF EXISTS {self.names.raw(name)}")
            state.tables.remove(name)

    def names_in(self, schema: str) -> set[str]:
        return {
            row["name"] for row in self.session.rows(f"SHOW OBJECTS IN SCHEMA {quote(self.names.database, schema)}")
        }
