"""Where the warehouse is, and the roles that write and read it."""

from collections.abc import Sequence

import psycopg

from cdcctl.clients import postgres
from cdcctl.clients.postgres import Connection, Parameters, value
from cdcctl.errors import CdcctlError, UsageError
from cdcctl.folder.generated_logins import Purpose
from cdcctl.folder.home import Home
from cdcctl.runtimes.services import WAREHOUSE_SERVER
from cdcctl.tables.patterns import literal, quote
from cdcctl.warehouses.base import Rights
from cdcctl.warehouses.postgres.names import Names

DATABASE = "warehouse"
_WRITER = "cdcctl"
_PURPOSES: dict[str, Purpose] = {
    _WRITER: "warehouse-writer",
    "reader": "warehouse-reader",
    "builder": "warehouse-builder",
}
_SHOWN_PASSWORD = "'********'"


def connect(parameters: Parameters) -> Connection:
    return postgres.connect(parameters, server="warehouse")


class Logins:
    def __init__(self, home: Home) -> None:
        self._home = home
        self.names = Names(home.settings.schema_prefix)
        self._given = home.secrets.read().postgres_warehouse
        # Whether cdcctl runs the server.
        self.is_own = not self._given

    @property
    def readers(self) -> list[str]:
        return ["reader", "builder"] if self.is_own else [f"cdcctl_reader_{self._home.config.read().id}"]

    def _own(self, role: str) -> Parameters:
        password = self._home.secrets.read().logins.password(_PURPOSES[role])
        return self._home.server_parameters(WAREHOUSE_SERVER) | {"dbname": DATABASE, "user": role, "password": password}

    @property
    def writer(self) -> Parameters:
        return self._given or self._own(_WRITER)

    @property
    def for_queries(self) -> Parameters:
        return self._given or self._own("reader")

    def of(self, rights: Rights) -> Parameters:
        if self.is_own:
            return (
                self._home.server_parameters(WAREHOUSE_SERVER) | {"dbname": DATABASE}
                if rights == "admin"
                else self._own(rights)
            )
        if rights != "reader":
            raise UsageError(
                "The warehouse is your own Postgres, where cdcctl makes only a role that reads.",
                f"Run `cdcctl warehouse url postgres`, make a role there, and GRANT {self.readers[0]} TO that role.",
            )
        # A certificate, and its key's password, are the writer's own.
        shared = {name: text for name, text in self._given.items() if name not in ("sslcert", "sslkey", "sslpassword")}
        return shared | {
            "user": self.readers[0],
            "password": self._home.secrets.read().logins.password("warehouse-reader"),
        }

    def _role_statements(self, role: str, password: str, *, reads_only: bool) -> list[str]:
        return [
            f"CREATE ROLE {role} LOGIN PASSWORD {password}",
            f"ALTER ROLE {role} SET search_path = {self.names.search_path}",
            *[f"ALTER ROLE {role} SET default_transaction_read_only = on"] * reads_only,
        ]

    def set_up_own(self) -> None:
        """Each step is safe to do again."""
        with connect(self._home.server_parameters(WAREHOUSE_SERVER)) as server, server.transaction():
            for role in (_WRITER, *self.readers):
                create, *settings = self._role_statements(
                    role, _encrypted(server, self._own(role)), reads_only=role == "reader"
                )
                server.execute("; ".join([create, *settings] if not _has_role(server, role) else settings))
            # Sooner than the loader gives up on a lock, so that autovacuum gives way to it.
            server.execute(f"ALTER ROLE {_WRITER} SET deadlock_timeout = '100ms'")
        with connect(self._home.server_parameters(WAREHOUSE_SERVER)) as server:
            if not value(server, "SELECT 1 FROM pg_database WHERE datname = %s", DATABASE):
                server.execute(f"CREATE DATABASE {DATABASE} OWNER {_WRITER}")
        with connect(self.of("admin")) as database:
            database.execute(f"""
                ALTER SCHEMA public OWNER TO {_WRITER}; REVOKE CREATE ON SCHEMA public FROM PUBLIC;
                GRANT CREATE ON DATABASE {DATABASE} TO builder;
                ALTER DEFAULT PRIVILEGES FOR ROLE builder GRANT USAGE ON SCHEMAS TO reader;
                ALTER DEFAULT PRIVILEGES FOR ROLE builder GRANT SELECT ON TABLES TO reader""")

    def clear_own_logs(self) -> None:
        """Old values are in the planner's statistics, and in the WAL until a checkpoint removes its files."""
        with connect(self.of("admin")) as database:
            for statement in (
                "SET lock_timeout = '30s'",
                "VACUUM FULL pg_statistic, pg_attribute",
                "SELECT pg_switch_wal()",
                "CHECKPOINT",
            ):
                database.execute(statement)

    def admit_reader(self, *, dry_run: bool) -> Sequence[str]:
        """On the user's server. Returns the statements, without the password; none if the role is there."""
        role = self.readers[0]
        with connect(self.writer) as connection:
            if _has_role(connection, role):
                return []
            grants = [f"GRANT {what} TO {role}" for what in self._readable(connection)]
            shown = [*self._role_statements(role, _SHOWN_PASSWORD, reads_only=True), *grants]
            try:
                with connection.transaction(force_rollback=dry_run):
                    password = _encrypted(connection, self.of("reader"))
                    connection.execute("; ".join([*self._role_statements(role, password, reads_only=True), *grants]))
            except psycopg.errors.InsufficientPrivilege as error:
                raise CdcctlError(
                    f"The role {self.writer['user']} may not make a role that reads: {postgres.first_line(error)}.",
                    f"Use a role of your own, or run there: ALTER ROLE {quote(self.writer['user'])} CREATEROLE;",
                ) from error
        return shown

    def dismiss_reader(self, connection: Connection) -> None:
        if _has_role(connection, role := self.readers[0]):
            revokes = [f"REVOKE {what} FROM {role}" for what in self._readable(connection)]
            connection.execute("; ".join([*revokes, f"DROP ROLE {role}"]))

    def _readable(self, connection: Connection) -> list[str]:
        own = quote(self.names.own_schema)
        tables = connection.execute(
            f"SELECT relnamespace::regnamespace::text, relation::text FROM {self.names.own('relations')} "
            "JOIN pg_class c ON c.oid = relation ORDER BY 2"
        ).fetchall()
        schemas = dict.fromkeys([own, *(schema for schema, _ in tables)])
        readable = [f"USAGE ON SCHEMA {', '.join(schemas)}", f"SELECT ON ALL TABLES IN SCHEMA {own}"]
        return readable + [f"SELECT ON {', '.join(table for _, table in tables)}"] * bool(tables)


def _has_role(connection: Connection, role: str) -> bool:
    return bool(value(connection, "SELECT 1 FROM pg_roles WHERE rolname = %s", role))


def _encrypted(connection: Connection, login: Parameters) -> str:
    """So that the server's log cannot hold the password."""
    return literal(connection.pgconn.encrypt_password(login["password"].encode(), login["user"].encode()).decode())
