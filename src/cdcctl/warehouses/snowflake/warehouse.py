"""The Snowflake warehouse as commands and the keeper's rounds see it."""

import math
import re
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cdcctl.errors import CdcctlError, UsageError
from cdcctl.folder import mailbox
from cdcctl.folder.config import Secrets
from cdcctl.folder.jobs import Output
from cdcctl.folder.report import Duty, TableReport
from cdcctl.progress import Progress
from cdcctl.runtimes.services import Additions
from cdcctl.settings import Settings
from cdcctl.tables.schema import TableSchema
from cdcctl.topics.delivery import Delivery
from cdcctl.topics.traffic import Traffic
from cdcctl.warehouses.base import Estimate, Incomparable, Result, Warehouse
from cdcctl.warehouses.digests import Digest
from cdcctl.warehouses.snowflake import account_checks, audits, cost, positions, sink, types, views
from cdcctl.warehouses.snowflake.access import Access, given_passphrase
from cdcctl.warehouses.snowflake.account import NO_PROBES, Holder, column_name, history_name, view_name
from cdcctl.warehouses.snowflake.landings import Landings
from cdcctl.warehouses.snowflake.plugin import CONNECTOR_CLASS, SnowflakePlugin
from cdcctl.warehouses.snowflake.sessions import Session, StatementFailed
from cdcctl.warehouses.sources import table_sources

if TYPE_CHECKING:
    import pyarrow as pa
    from snowflake.connector.cursor import SnowflakeCursor

# The reader's role is what keeps a query from writing. This only gives the better message.
_READS = re.compile(r"(?is)(?:\s|\(|--[^\n]*+|//[^\n]*+|/\*.*?\*/)*+(select|with|show|desc|describe|explain)\b")
# Outside quotes and comments, it chains statements of any kind.
_CHAINS = re.compile(r"""(?s)'(?:\\.|[^'\\])*+'|"[^"]*+"|\$\$.*?\$\$|--[^\n]*+|//[^\n]*+|/\*.*?\*/|(->>)""")
# The driver's codes for FIXED and REAL.
_NUMERIC = (0, 1)


class Snowflake(Warehouse):
    kind = "snowflake"
    title = "Snowflake"
    writer_title = "Snowflake sink"
    sink_classes = {CONNECTOR_CLASS: "Snowflake's connector"}
    spells_floats_in_hex = False

    @property
    def delay_seconds(self) -> float:
        """A row passes Snowpipe Streaming, and then its watermark does."""
        return 20

    @classmethod
    def additions(cls, secrets: Secrets) -> Additions:
        return Additions(
            connect_plugins={"snowflake-plugin": SnowflakePlugin()},
            # The sink's offsets are how the keeper learns what Snowflake has.
            connect_properties={"offset.flush.interval.ms": "1000"},
            connect_environment=NO_PROBES,
        )

    @cached_property
    def access(self) -> Access:
        return Access(self._home, self._home.settings)

    def _landings(self) -> Landings:
        return self.access.landings.read()

    @classmethod
    def keep_secrets(cls, secrets: Secrets, given: Settings) -> None:
        secrets.snowflake_passphrase = given_passphrase(given) or secrets.snowflake_passphrase

    @classmethod
    def estimate(cls, settings: Settings) -> Estimate:
        return cost.estimate(settings)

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

        reconciler = SnowflakeReconciler(self._home, self._runtime, self.access, is_awaited)
        return {"snowflake": (reconciler.run, lambda: 0.1 if is_awaited() else 0.5)}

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
        state, sources = self._landings(), table_sources(self._home)
        is_awaited = bool(mailbox.waiters(self._home))
        commits = Delivery(topic_id=state.commits.topic_id, position=state.commits.restart[0])
        return {self._home.topics.commits: commits} | {
            topic: positions.visible(landing, state.published, sources.get(topic), audited_only=is_awaited)
            for topic, landing in state.topics.items()
        }

    def purged(self) -> set[str]:
        return set(self._landings().purged)

    def traffic(self) -> dict[str, Traffic]:
        """A change counts as arrived once the keeper has seen the sink commit it."""
        return {topic: landing.traffic for topic, landing in self._landings().topics.items()}

    def with_own_names(self, tables: list[TableReport]) -> list[TableReport]:
        names, objects = (
            {topic: landing.view for topic, landing in self._landings().topics.items()},
            self.access.objects,
        )

        def named(table: TableReport) -> TableReport:
            view = names.get(table.topic) or view_name(table.schema_name, table.name, names.values())
            return table.but(
                target_schema=objects.schema,
                target_name=view,
                columns={name: column_name(target) for name, target in table.columns.items()},
                history=table.history and (objects.own_schema, history_name(view)),
            )

        return list(map(named, tables))

    @property
    def tables_relation(self) -> str:
        return self.access.objects.tables

    def query(self, sql: str, moment: str | None = None) -> Result:
        return self._result(*self._read(sql, moment))

    def query_arrow(self, sql: str, moment: str | None) -> Iterator["pa.Table"]:
        from cdcctl.warehouses.snowflake import arrow_results

        session, cursor = self._read(sql, moment)
        with session, session.explained():
            yield from arrow_results.parts(cursor)

    def query_digest(self, sql: str) -> Result:
        """Past the policies on the views, which would make a right table look wrong."""
        return self._result(*self._run(sql, "owner", "verify"))

    def _read(self, sql: str, moment: str | None) -> tuple[Session, "SnowflakeCursor"]:
        if moment is not None:
            from cdcctl.warehouses.snowflake import as_of

            sql = as_of.rewritten(self.access, sql, moment)
        if not _READS.match(sql) or any(_CHAINS.findall(sql)):
            raise CdcctlError(
                "A query must be one statement that only reads, and on Snowflake it starts with SELECT, WITH or SHOW.",
                "To change the data, change it in the source.",
            )
        return self._run(sql, "reader", "query")

    def _run(self, sql: str, holder: Holder, purpose: str) -> tuple[Session, "SnowflakeCursor"]:
        # Only a session that begins after a commit is sure to see it.
        session = self.access.log_in(holder, purpose)
        try:
            return session, session.run(sql)
        except StatementFailed as error:
            session.close()
            missing = "does not exist" in error.said
            fix = "`cdcctl table list` names the views; one appears when its first copy is whole."
            raise CdcctlError(f"The query failed. {error.said}", fix if missing else error.fix) from None

    def _result(self, session: Session, cursor: "SnowflakeCursor") -> Result:
        def rows() -> Iterator[list[Any]]:
            with session, session.explained():
                yield from ([_for_json(value) for value in row] for row in cursor)

        described = cursor.description
        return Result([column.name for column in described], [c.type_code in _NUMERIC for c in described], rows())

    def export(self, path: Path) -> int:
        names = self.access.objects
        raise UsageError(
            "`export` copies a DuckDB warehouse, and this pipeline's is Snowflake.",
            f"Save a table with `cdcctl query --output`, or all with CREATE DATABASE ... CLONE {names.database}.",
        )

    def digest(self, table: TableSchema | Output) -> Digest:
        names, landing = self.access.objects, self._landings().topics.get(table.topic)
        if landing is None or landing.shown is None or not landing.views.applied:
            raise Incomparable("it has no view in Snowflake yet")
        with self.access.log_in("owner", "verify") as session:
            if (rejected := audits.newly_rejected(session, [landing], names)[0]) > 0:
                self.access.ask_for_audit()
                raise Incomparable(audits.why_rejected(rejected, landing, names))
        cells, by_value = {}, set()
        for column in landing.shown.present:
            value, given = views.inner_name(landing.shown, column), column.source_type
            # A query may give 0 where its table holds 0.00.
            if given.compared_as == "numeric" or (landing.output and given.kind == "decimal" and not given.array):
                by_value.add(column.source_name)
            is_number = column.source_name in by_value
            cells[column.source_name] = types.cell_by_value(value) if is_number else types.cell(value, column.type)
        key = table.key if isinstance(table, Output) else [column.name for column in table.key_columns]
        return Digest(names.raw(landing.views.inner), cells, key, types.NUMBER, by_value=by_value)


def _for_json(value: object) -> object:
    if isinstance(value, bytes | bytearray):
        return "\\x" + value.hex()
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    if value is None or isinstance(value, bool | int | float | str):
        return value
    # A Decimal's own text may have an exponent.
    return format(value, "f") if hasattr(value, "as_tuple") else str(value)
