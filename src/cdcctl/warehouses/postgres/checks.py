"""Whether the user's own Postgres can be the warehouse."""

import secrets
from contextlib import suppress

from cdcctl.clients import postgres
from cdcctl.clients.postgres import Connection, value
from cdcctl.errors import Unreachable, UsageError
from cdcctl.folder.home import Home
from cdcctl.runtimes.programs import OLDEST_POSTGRES
from cdcctl.tables.patterns import quote
from cdcctl.warehouses.loading.faults import Outage
from cdcctl.warehouses.postgres import ownership
from cdcctl.warehouses.postgres.logins import Logins, connect

_FACTS = """
    SELECT pg_is_in_recovery(), current_setting('server_encoding'),
           has_database_privilege(current_database(), 'CREATE'),
           (SELECT has_schema_privilege(oid, 'CREATE') FROM pg_namespace WHERE nspname = %s)"""


def require_usable(home: Home, logins: Logins) -> None:
    database, role, public = quote(logins.writer["dbname"]), quote(logins.writer["user"]), logins.names.schema("public")
    with connect(logins.writer) as connection:
        if connection.info.server_version < OLDEST_POSTGRES * 10_000:
            raise UsageError(f"The warehouse is older than Postgres {OLDEST_POSTGRES}.", "Name a newer server.")
        ((is_standby, encoding, may_create, may_fill_public),) = connection.execute(_FACTS, [public])
        if is_standby:
            raise UsageError("The warehouse's URL names a standby, which takes no writes.", "Name a primary server.")
        if _is_the_source(home, connection):
            raise UsageError(
                "The warehouse's URL names the source's own database.",
                "Name another. It may be on the same server: CREATE DATABASE warehouse;",
            )
        if encoding != "UTF8":
            raise UsageError(
                f"The warehouse's database is in {encoding}, which cannot hold every text.",
                "Make one with: CREATE DATABASE warehouse ENCODING 'UTF8' TEMPLATE template0;",
            )
        if not may_create or may_fill_public is False:
            raise UsageError(
                f"The role {role} may not make the warehouse's schemas and tables.",
                f"Run there: GRANT CREATE ON DATABASE {database} TO {role};"
                + f" GRANT CREATE ON SCHEMA {quote(public)} TO {role};" * (may_fill_public is False),
            )
        try:
            ownership.holder(connection, logins.names, home.config.read().id)
        except Outage as taken:
            raise UsageError(taken.message, taken.fix) from None


def _is_the_source(home: Home, warehouse: Connection) -> bool:
    """By a lock, since addresses can differ for one database, and a clone has its original's identifiers."""
    if home.config.read().demo and not home.is_running():
        return False
    key = secrets.randbits(63)
    with suppress(Unreachable), postgres.connect(home.source_parameters) as source:
        source.execute("SELECT pg_advisory_lock(%s)", [key])
        return not value(warehouse, "SELECT pg_try_advisory_lock(%s)", key)
    return False
