"""Checks that a source can be read safely. Every check runs, and each problem comes with its fix."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import psycopg

from cdcctl import hosts
from cdcctl.checks import Check, Finding
from cdcctl.clients import postgres
from cdcctl.clients.postgres import Connection, Parameters, value
from cdcctl.errors import CdcctlError
from cdcctl.source import failover, publications, replication, standbys
from cdcctl.source.catalog import Catalog
from cdcctl.tables.hidden_columns import HiddenColumns
from cdcctl.tables.patterns import exactly
from cdcctl.tables.selection import Selection
from cdcctl.tables.state import PipelineState

WAL_LIMIT = "WAL limit"
SYNCHRONOUS = (
    "By synchronous_standby_names, Postgres would take cdcctl for a synchronous standby: commits could wait for "
    "Kafka, and succeed with no real standby."
)
NAME_THE_STANDBYS = "Set synchronous_standby_names to the standbys' own names, as pg_stat_replication shows them."

_LOGICAL = """ALTER SYSTEM SET wal_level = logical;  -- then restart Postgres
-- RDS, Aurora: set rds.logical_replication = 1 in the parameter group, and reboot
-- Cloud SQL: set the flag cloudsql.logical_decoding = on (AlloyDB: alloydb.logical_decoding)
-- Azure: set the server parameter wal_level = logical, and restart
-- Neon: enable logical replication in the project's settings"""
_REPLICATION = """ALTER ROLE {0} REPLICATION;
-- RDS, Aurora: GRANT rds_replication TO {0};
-- Cloud SQL, Azure: the first statement, as the administrator that the provider made
-- Neon: no SQL can grant it, so use a role that was made in Neon's console"""
_PARAMETER = "ALTER SYSTEM SET {};  -- then {}\n-- On a managed service, set it among the server's parameters"


def _safe_to_paste(fix: str) -> str:
    """What is no SQL becomes a comment."""
    is_sql = fix.startswith(("ALTER ", "GRANT ", "--"))
    return fix if is_sql else "\n".join(f"-- {line}" for line in fix.splitlines())


class Preflight:
    def __init__(
        self,
        connection: Connection,
        parameters: Parameters,
        selection: Selection,
        *,
        publication: str,
        owns_publication: bool,
        slot: str,
        allow_unlimited_wal: bool,
        standby: str | None = None,
    ) -> None:
        self._connection = connection
        self._parameters = parameters
        self._selection = selection
        self._publication = publication
        self._owns_publication = owns_publication
        self._slot = slot
        self._allow_unlimited_wal = allow_unlimited_wal
        self._standby = standby
        self._role = exactly(parameters["user"])

    @cached_property
    def discovery(self) -> publications.Discovery:
        hidden_columns = HiddenColumns(PipelineState(), self._selection)
        return publications.discover(
            self._connection,
            Catalog(),
            self._selection,
            hidden_columns,
            self._publication,
            owned=self._owns_publication,
        )

    def run(self) -> list[Check]:
        checks: dict[str, Callable[[], Finding]] = {
            "version": self._version,
            "pooler": self._pooler,
            "primary": self._primary,
            "wal_level": self._wal_level,
            "synchronous standbys": self._synchronous_standbys,
            "free slots": self._free_slots,
            "free senders": self._free_senders,
            "replication right": self._replication_right,
            "publication": self._publication_right,
            "generated columns": self._generated_columns,
            "functions": self._functions,
            "encoding": self._encoding,
            WAL_LIMIT: self._wal_limit,
            "failover": self._failover,
        }
        if standby := self._standby:
            checks["standby"] = lambda: standbys.check(self._connection, self._parameters, standby)
        found = [Check(name, *self._attempt(check)) for name, check in checks.items()]
        return [replace(check, fix=_safe_to_paste(check.fix)) for check in found + self._tables()]

    def _attempt(self, check: Callable[[], Finding]) -> Finding:
        try:
            return check()
        except psycopg.Error as error:
            return "unknown", f"Could not check: {postgres.first_line(error)}.", ""

    def _setting(self, name: str) -> str:
        return str(value(self._connection, "SELECT current_setting(%s)", name))

    def _version(self) -> Finding:
        major = self._connection.info.server_version // 10000
        if major < 14:
            return "problem", f"Postgres {major} is too old: cdcctl needs 14 or newer.", "Upgrade the source."
        return "ok", f"Postgres {major}", ""

    def _pooler(self) -> Finding:
        # A pooler makes up the process id that it gives its clients.
        if value(self._connection, "SELECT pg_backend_pid()") == self._connection.info.backend_pid:
            return "ok", "The connection is direct.", ""
        try:
            postgres.connect(self._parameters).close()
        except (CdcctlError, psycopg.Error):
            return "problem", "A pooler, such as PgBouncer, is in the way.", postgres.POOLER_FIX
        return "warning", "A proxy is in the way. It must keep each session on one connection.", postgres.POOLER_FIX

    def _primary(self) -> Finding:
        if value(self._connection, "SELECT pg_is_in_recovery()"):
            return (
                "problem",
                "This is a standby, in which no publication or message can be written.",
                "Point --source at the primary.",
            )
        return "ok", "This is a primary.", ""

    def _wal_level(self) -> Finding:
        level = self._setting("wal_level")
        return ("ok", level, "") if level == "logical" else ("problem", f"wal_level is {level}, not logical.", _LOGICAL)

    def _synchronous_standbys(self) -> Finding:
        if replication.would_be_synchronous(self._connection):
            return "problem", SYNCHRONOUS, f"-- {NAME_THE_STANDBYS}"
        return "ok", "No commit will wait for cdcctl.", ""

    def _free(self, what: str, limit: str, in_use: int, *, ours: bool) -> Finding:
        most = int(self._setting(limit))
        if ours or in_use < most:
            return "ok", f"{in_use} of {most} in use", ""
        fix = _PARAMETER.format(f"{limit} = {most + 4}", "restart Postgres")
        return "problem", f"No {what} is free: {in_use} of {most} are in use ({limit}).", fix

    def _free_slots(self) -> Finding:
        in_use = value(self._connection, "SELECT count(*) FROM pg_replication_slots")
        ours = value(self._connection, "SELECT 1 FROM pg_replication_slots WHERE slot_name = %s", self._slot)
        return self._free("replication slot", "max_replication_slots", in_use, ours=bool(ours))

    @cached_property
    def _sending(self) -> bool:
        return bool(value(self._connection, "SELECT active FROM pg_replication_slots WHERE slot_name = %s", self._slot))

    def _free_senders(self) -> Finding:
        in_use = value(self._connection, "SELECT count(*) FROM pg_stat_replication")
        return self._free("WAL sender", "max_wal_senders", in_use, ours=self._sending)

    def _replication_right(self) -> Finding:
        try:
            if not self._sending:
                replication.command(self._parameters, "IDENTIFY_SYSTEM")
        except CdcctlError as error:
            if "max_wal_senders" in error.message or error.fix == postgres.POOLER_FIX:
                return "unknown", f"Could not check. {error.message}", ""
            return (
                "problem",
                f"{self._role} cannot open a replication connection. {error.message}",
                _REPLICATION.format(self._role),
            )
        return "ok", f"{self._role} may replicate.", ""

    def _publication_right(self) -> Finding:
        found = replication.publication(self._connection, self._publication)
        if found and not found.all_operations and not self._owns_publication:
            fix = (
                "First give each of its tables a replica identity, or their UPDATE and DELETE would fail. Then:\n"
                f"ALTER PUBLICATION {exactly(self._publication)} SET (publish = 'insert, update, delete, truncate');"
            )
            return "problem", f"The publication {self._publication} leaves out some operations.", fix
        if found:
            return "ok", f"{self._publication} exists.", ""
        if not self._owns_publication:
            return (
                "problem",
                f"The publication {self._publication} is gone.",
                f"CREATE PUBLICATION {exactly(self._publication)} FOR TABLE ...;",
            )
        if value(self._connection, "SELECT has_database_privilege(current_database(), 'CREATE')"):
            return "ok", f"{self._role} may create one.", ""
        fix = (
            f"GRANT CREATE ON DATABASE {exactly(self._parameters['dbname'])} TO {self._role};\n"
            "-- or have the tables' owner make a publication, and pass --publication NAME"
        )
        return "problem", f"{self._role} may not create a publication.", fix

    def _generated_columns(self) -> Finding:
        lacking = replication.publications_lacking_generated(self._connection)
        if others := [exactly(name) for name in lacking if name != self._publication or not self._owns_publication]:
            return (
                "warning",
                f"The application's UPDATE and DELETE fail on tables in {', '.join(others)}, since a generated column "
                "in their replica identity is not published.",
                "\n".join(f"ALTER PUBLICATION {name} SET (publish_generated_columns = stored);" for name in others),
            )
        return "ok", "No publication lacks one that it needs.", ""

    def _functions(self) -> Finding:
        denied = value(
            self._connection,
            "SELECT string_agg(oid::regprocedure::text, ', "
            "') FROM pg_proc WHERE pronamespace = 'pg_catalog'::regnamespace "
            "AND proname IN ('pg_logical_emit_message', "
            "'pg_control_system') AND NOT has_function_privilege(oid, 'EXECUTE')",
        )
        if denied:
            return (
                "problem",
                f"{self._role} may not call {denied}.",
                f"GRANT EXECUTE ON FUNCTION {denied} TO {self._role};",
            )
        return "ok", f"{self._role} may write logical messages.", ""

    def _encoding(self) -> Finding:
        encoding = self._setting("server_encoding")
        if encoding == "SQL_ASCII":
            return "warning", "The database is SQL_ASCII: text that is not valid UTF-8 stops its table.", ""
        return "ok", encoding, ""

    def _wal_limit(self) -> Finding:
        limit = self._setting("max_slot_wal_keep_size")
        if limit != "-1":
            return "ok", f"A slot may hold {limit} of WAL.", ""
        accepted = self._allow_unlimited_wal or postgres.is_loopback(self._parameters)
        fixes = [_PARAMETER.format("max_slot_wal_keep_size = '20GB'", "SELECT pg_reload_conf();")]
        if value(self._connection, "SELECT to_regrole('azure_pg_admin') IS NOT NULL"):
            fixes = ["-- Azure does not let it be changed, so watch the source's disk"]
        return (
            "warning" if accepted else "problem",
            "max_slot_wal_keep_size is unlimited, so the slot can fill the source's disk while the pipeline is down.",
            "\n".join(fixes if accepted else [*fixes, "-- To accept the risk, pass --allow-unlimited-wal"]),
        )

    def _failover(self) -> Finding:
        here = self._connection.info.host, str(self._connection.info.port)
        named = hosts.addresses(self._parameters)
        others = [hosts.with_addresses(self._parameters, [each]) for each in named if each != here and len(named) > 1]
        return failover.readiness(self._connection, others, self._slot)

    def _tables(self) -> list[Check]:
        try:
            found = self.discovery
        except psycopg.Error as error:
            return [Check("tables", "unknown", f"Could not check: {postgres.first_line(error)}.")]
        stopped = [
            Check(f"table {exactly(*name)}", "problem", *why.partition(" Fix: ")[::2], table=True)
            for name, why in found.obstacles.items()
        ]
        ready = len(found.wanted) - len(stopped)
        return [
            Check(
                "tables", "ok", f"{ready} have a replica identity, the rights, and no row-level security in the way."
            ),
            *stopped,
        ]
