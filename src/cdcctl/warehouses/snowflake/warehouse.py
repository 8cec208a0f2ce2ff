"""The Snowflake warehouse as commands and the keeper's rounds see it."""

import math
import re
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from cdcctl.errors import CdcctlError, UsageError
from cdcctl.folder.config import Secrets
from cdcctl.folder.jobs import Output, OutputColumn
from cdcctl.folder.report import Duty, TableReport
from cdcctl.progress import Progress
from cdcctl.runtimes.services import Additions
from cdcctl.settings import Settings
from cdcctl.tables.patterns import quote
from cdcctl.tables.schema import TableSchema
from cdcctl.topics.delivery import Delivery
from cdcctl.topics.traffic import Traffic
from cdcctl.warehouses.base import Incomparable, Result, Warehouse
from cdcctl.warehouses.digests import Digest
from cdcctl.warehouses.snowflake import account_checks, objects, sink, types, upkeep, views
from cdcctl.warehouses.snowflake.access import Access, given_passphrase
from cdcctl.warehouses.snowflake.account import NO_PROBES, column_name, view_name
from cdcctl.warehouses.snowflake.landings import Landings
from cdcctl.warehouses.snowflake.plugin import CONNECTOR_CLASS, SnowflakePlugin
from cdcctl.warehouses.snowflake.sessions import StatementFailed

# The reader's role is what keeps a query from writing. This only gives the better message.
_READS = re.compile(r"(?is)(?:\s|\(|--[^\n]*+|//[^\n]*+|/\*.*?\*/)*+(select|with|show|desc|describe|explain)\b")
# Outside quotes and comments, it chains statements of any kind.
_CHAINS = re.compile(r"""(?s)'(?:\\.|[^'\\])*+'|"[^"]*+"|\$\$.*?\$\$|--[^\n]*+|//[^\n]*+|/\*.*?\*/|(->>)""")
# The driver's codes for FIXED and REAL.
_NUMERIC = (0, 1)
_COMPACTION_LOOK_SECONDS = 300


class Snowflake(Warehouse):
    title = "Snowflake"
    writer_title = "Snowflake sink"
    additions = Additions(
        connect_plugins={"snowflake-plugin": SnowflakePlugin()},
        # The sink's offsets are how the keeper learns what Snowflake has.
        connect_properties={"offset.flush.interval.ms": "2000"},
        connect_environment=NO_PROBES,
    )
    sink_classes = {CONNECTOR_CLASS: "Snowflake's connector"}
    spells_floats_in_hex = False

    @cached_property
    def access(self) -> Access:
        return Access(self._home, self._home.settings)

    def _landings(self) -> Landings:
        return self.access.landings.read()

    @classmethod
    def keep_secrets(cls, secrets: Secrets, given: Settings) -> None:
        secrets.snowflake_passphrase = given_passphrase(given) or secrets.snowflake_passphrase

    def prepare(self, progress: Progress) -> None:
        with progress.step("Logging in to Snowflake"):
            account_checks.require_ready(self.access)
        if self._runtime.owns_services:
            SnowflakePlugin().build(self._runtime.packages, self._home.settings, progress)

    def sinks(self) -> dict[str, str]:
        return {each.alias: each.name(self._home) for each in sink.SINKS}

    def sink_configs(self) -> dict[str, dict[str, str]]:
        return sink.wanted_configs(self._runtime, self.access)

    def secret_files(self) -> dict[str, bytes]:
        return sink.key_files(self.access)

    def apply(self, is_awaited: Callable[[], bool]) -> dict[str, Duty]:
        from cdcctl.warehouses.snowflake.reconciler import SnowflakeReconciler

        reconciler = SnowflakeReconciler(self._home, self._runtime, self.access)
        return {
            "snowflake": (reconciler.run, lambda: 0.2 if is_awaited() else 1),
            "compaction": (lambda: upkeep.compact_if_due(self.access), lambda: _COMPACTION_LOOK_SECONDS),
        }

    def is_applying(self) -> bool:
        """The connector makes most of its checks only as it starts. Without a table, none is needed."""
        if not self._home.pipeline_state.read().followed:
            return True
        status = self._runtime.connect.statuses().get(sink.SINKS[0].name(self._home))
        return status is not None and status.running

    def leave(self) -> None:
        for name in self._runtime.connect.statuses().keys() & self.sinks().values():
            self._runtime.connect.delete(name)

    def destroy(self, *, dry_run: bool) -> list[str]:
        """What is in the account takes an administrator to drop."""
        has_keys = (self._home.path / "keys").exists()
        return ["its Snowflake keys (what is in Snowflake stays, until `cdcctl snowflake teardown`)"] * has_keys

    def positions(self) -> dict[str, Delivery]:
        topics = self._landings().topics
        return {topic: landing.delivery if landing.ready else Delivery() for topic, landing in topics.items()}

    def purged(self) -> set[str]:
        return set(self._landings().purged)

    def traffic(self) -> dict[str, Traffic]:
        """A change counts as arrived once the keeper has seen the sink commit it."""
        return {topic: landing.traffic for topic, landing in self._landings().topics.items()}

    def with_own_names(self, tables: list[TableReport]) -> list[TableReport]:
        names = {topic: landing.view for topic, landing in self._landings().topics.items()}
        return [
            table.but(
                target_schema=self.access.objects.schema,
                target_name=names.get(table.topic) or view_name(table.schema_name, table.name, names.values()),
                columns={name: column_name(target) for name, target in table.columns.items()},
            )
            for table in tables
        ]

    def query(self, sql: str) -> Result:
        if not _READS.match(sql) or any(_CHAINS.findall(sql)):
            raise CdcctlError(
                "A query must be one statement that only reads, and on Snowflake it starts with SELECT, WITH or SHOW.",
                "To change the data, change it in the source.",
            )
        # Only a session that begins after a commit is sure to see it.
        session = self.access.reader()
        try:
            cursor = session.run(sql)
        except StatementFailed as error:
            session.close()
            missing = "does not exist" in error.said
            fix = "`cdcctl table list` names the views; one appears when its first copy is whole."
            raise CdcctlError(f"The query failed. {error.said}", fix if missing else error.fix) from None

        def rows() -> Iterator[list[Any]]:
            with session, session.explained():
                yield from ([_for_json(value) for value in row] for row in cursor)

        described = cursor.description
        return Result([column.name for column in described], [c.type_code in _NUMERIC for c in described], rows())

    def export(self, path: Path) -> int:
        names = self.access.objects
        raise UsageError(
            "`export` copies a DuckDB warehouse, and this pipeline's is Snowflake.",
            f"Save a table with `cdcctl query --csv`, or all of them with CREATE DATABASE ... CLONE {names.database}.",
        )

    def digest(self, table: TableSchema | Output) -> Digest:
        names, landing = self.access.objects, self._landings().topics.get(table.topic)
        if landing is None or not landing.applied:
            raise Incomparable("it has no view in Snowflake yet")
        with self.access.owner() as session:
            if (rejected := objects.newly_rejected(session, landing, names)) > 0:
                self.access.ask_for_audit()
                raise Incomparable(objects.why_rejected(rejected, landing, names))
        cells = {column.source_name: types.cell(quote(column.name), column.type) for column in views.columns(landing)}
        key = table.key if isinstance(table, Output) else [column.name for column in table.key_columns]
        numbers = {
            c.name for c in table.columns if isinstance(c, OutputColumn) and c.compared_type.compared_as == "numeric"
        }
        cells |= {
            c.source_name: types.cell_by_value(quote(c.name))
            for c in views.columns(landing)
            if c.source_name in numbers
        }
        return Digest(names.view(landing.view), cells, key, types.NUMBER, by_value=numbers)


def _for_json(value: object) -> object:
    if isinstance(value, bytes | bytearray):
        return "\\x" + value.hex()
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    if value is None or isinstance(value, bool | int | float | str):
        return value
    # A Decimal's own text may have an exponent.
    return format(value, "f") if hasattr(value, "as_tuple") else str(value)
