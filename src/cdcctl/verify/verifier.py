"""`verify`: compares tables and job outputs with the source, and mends what differs."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import psycopg

from cdcctl.clients import postgres
from cdcctl.errors import CdcctlError, Unhealthy, Unreachable
from cdcctl.folder import mailbox, waiting
from cdcctl.folder.home import Home
from cdcctl.folder.jobs import Job, JobRun
from cdcctl.folder.report import JobReport
from cdcctl.jobs import designs, job_builder, job_control
from cdcctl.jobs.dialect import dialects
from cdcctl.jobs.dialect.sql_text import Mistake
from cdcctl.progress import Progress
from cdcctl.source import catalog
from cdcctl.tables.names import JOBS_SCHEMA
from cdcctl.tables.patterns import exactly
from cdcctl.tables.schema import TableSchema
from cdcctl.tables.state import TableState
from cdcctl.verify import source_digest, source_reader, table_scans, verify_record
from cdcctl.verify.comparison import MOST_DIFFERENCES, Comparison, Difference, Side, Sums, compare
from cdcctl.warehouses.base import Incomparable, Warehouse
from cdcctl.warehouses.digests import Digest


@dataclass(frozen=True)
class Verdict:
    table: str
    state: Literal["equal", "different", "repaired", "stopped", "skipped"]
    rows: int = 0
    differences: list[Difference] = field(default_factory=list)
    changing: int = 0
    reason: str | None = None
    warehouse: str = ""

    @property
    def passed(self) -> bool:
        return self.state not in ("different", "stopped")

    @property
    def is_skipped_job(self) -> bool:
        return self.state == "skipped" and self.table.startswith(f"{JOBS_SCHEMA}.")


def verify(
    home: Home,
    warehouses: Sequence[Warehouse],
    patterns: list[str],
    timeout: float | None,
    progress: Progress,
    *,
    repair: bool = False,
) -> list[Verdict]:
    verdicts = []
    for warehouse in warehouses:
        found = _Verifier(home, warehouse, timeout, progress).run(patterns, repair=repair)
        verdicts += [replace(verdict, warehouse=warehouse.kind) for verdict in found]
    # A table's last verdict counts, so its worst comes last.
    states = {verdict.table: verdict.state for verdict in sorted(verdicts, key=lambda verdict: not verdict.passed)}
    verify_record.note(home, states, whole=not patterns and len(warehouses) == len(home.settings.warehouse))
    return verdicts


class _Verifier:
    def __init__(self, home: Home, warehouse: Warehouse, timeout: float | None, progress: Progress) -> None:
        self._home = home
        self._warehouse = warehouse
        self._timeout = timeout
        self._progress = progress
        self._hex_floats = warehouse.spells_floats_in_hex

    def run(self, patterns: list[str], *, repair: bool) -> list[Verdict]:
        with self._progress.step("Waiting for the warehouse to catch up"):
            caught_up = waiting.wait(self._home, self._timeout, patterns, [self._warehouse.kind])
        verdicts = []
        with source_reader.reading(self._home) as self._source:
            self._connection = self._source.connection
            self._foreign_cast = catalog.cast_by_other_role(self._connection)
            for table in caught_up.tables:
                with self._progress.step(f"Comparing {table.label}"):
                    stopped = Verdict(table.label, "stopped", reason=table.reason)
                    verdicts.append(stopped if table.state == "stopped" else self._table(table.label, repair=repair))
            for job in caught_up.jobs:
                with self._progress.step(f"Comparing {JOBS_SCHEMA}.{job.name}"):
                    verdicts.append(self._job(job, repair=repair))
        return verdicts

    def _state_of(self, label: str) -> TableState:
        return next(
            table_state for table_state in self._home.pipeline_state.read().tables if table_state.route.label == label
        )

    def _catch_up(self, label: str) -> None:
        waiting.wait(self._home, self._timeout, [label], [self._warehouse.kind])

    def _table(self, label: str, *, repair: bool) -> Verdict:
        table_state = self._state_of(label)
        if table_state.status != "followed" or table_state.table_schema is None:
            return Verdict(
                label, "stopped" if table_state.status == "stopped" else "skipped", reason=table_state.life.reason
            )
        try:
            scans = table_scans.scans(self._source, self._warehouse, table_state.table_schema)
            verdict = _verdict(label, compare(scans, lambda: self._catch_up(label)))
        except (Unreachable, Unhealthy):
            raise
        except psycopg.OperationalError as error:
            raise Unreachable(
                f"The source failed while {label} was read: {postgres.first_line(error)}.", "Run it again."
            ) from error
        except (CdcctlError, psycopg.Error) as error:
            verdict = Verdict(label, "different", reason=f"It could not be compared: {postgres.first_line(error)}.")
        if verdict.state == "equal":
            return verdict
        self._catch_up(label)
        if (self._state_of(label).table_schema, self._state_of(label).status) != (
            table_state.table_schema,
            table_state.status,
        ):
            return self._table(label, repair=repair)  # Its schema changed meanwhile.
        return self._repair(table_state.table_schema, verdict) if repair else verdict

    def _repair(self, table_schema: TableSchema, verdict: Verdict) -> Verdict:
        """Sends the differing rows through the topic again; where that is not enough, the whole table."""
        keys = [[text or "" for text in difference.key.values()] for difference in verdict.differences]
        by_key = table_schema.repairable and 0 < len(keys) < MOST_DIFFERENCES and all(map(all, keys))
        requests = [mailbox.Request(type="repair", tables=[table_schema.id], keys=keys)] if by_key else []
        for request in [*requests, mailbox.Request(type="recopy", tables=[table_schema.id])]:
            mailbox.send(self._home, request)
            self._catch_up(verdict.table)
            if (again := self._table(verdict.table, repair=False)).state == "equal":
                return Verdict(verdict.table, "repaired", again.rows, verdict.differences)
        return again

    def _job(self, job: JobReport, *, repair: bool) -> Verdict:
        label, run = exactly(JOBS_SCHEMA, job.name), self._home.job_states.read().jobs[job.name].run
        if job.state in ("failed", "stopped"):
            return Verdict(
                label, "stopped" if job.state == "failed" else "skipped", reason=job.reason or "The job is stopped."
            )
        if run is None or run.output is None:
            return Verdict(label, "skipped", reason="The job writes no table.")
        wanted = self._home.config.read().jobs[job.name]
        if wanted.program:
            return Verdict(label, "skipped", reason="The job is a program, and has no query to run in Postgres.")
        if any(each.kept for each in job_builder.table_schemas(self._home) if each.id in run.design.tables):
            return Verdict(label, "skipped", reason="The job has read rows of partitions that the source has dropped.")
        if run.design.dialect != "postgres" and (reason := self._why_not_respelt(wanted)):
            return Verdict(label, "skipped", reason=reason)
        try:
            copy = self._warehouse.digest(run.output)
            verdict = _verdict(label, self._compare(label, self._query_digest(wanted, run, copy), copy))
        except (psycopg.ProgrammingError, psycopg.DataError, psycopg.NotSupportedError, Mistake) as error:
            return Verdict(label, "skipped", reason=f"Postgres cannot run its query: {postgres.first_line(error)}.")
        except Incomparable as error:
            verdict = Verdict(label, "different", reason=f"It could not be compared: {error.message}.")
        if verdict.state == "equal" or not repair:
            return verdict
        job_control.rebuild(self._home, job.name)
        self._catch_up(label)
        again = self._job(job, repair=False)
        return Verdict(label, "repaired", again.rows, verdict.differences) if again.state == "equal" else again

    def _why_not_respelt(self, job: Job) -> str | None:
        """Why a query in Flink's SQL is not even tried on the source."""
        if any(column.treatment == "hash" for table in job_builder.inputs(self._home, job) for column in table.columns):
            return "The job is in Flink's SQL, and reads hashed columns."
        if any(table.table_schema.row_filter and not table.bare for table in job_builder.inputs(self._home, job)):
            return "The job is in Flink's SQL, and names a table that has a row filter by its schema."
        if self._foreign_cast:
            return (
                f"Its query could run the cast {self._foreign_cast}, with more rights than that function's owner has."
            )
        return None

    def _query_digest(self, job: Job, run: JobRun, copy: Digest) -> Digest:
        """It leaves the session in the time zone that the query goes by."""
        assert run.output is not None
        if run.design.dialect == "postgres":
            found = designs.translate(self._home, self._connection, job, self._home.config.read().jobs)
            sql, zone, casts = found.sql, found.zone, []
        else:
            sql, zone = dialects.for_postgres(job.sql, job_builder.inputs(self._home, job)), "UTC"
            casts = [dialects.postgres_type(column.type) for column in run.output.columns]
        self._connection.execute(
            "SELECT set_config('TimeZone', %s, false), set_config('lock_timeout', '30s', false)", [zone]
        )
        return source_digest.of_query(sql, run.output, by_value=copy.by_value, hex_floats=self._hex_floats, casts=casts)

    def _compare(self, label: str, source: Digest, copy: Digest) -> Comparison:
        warehouse = Side(copy, lambda sql: self._warehouse.query_digest(sql).rows)
        return compare([Sums(Side(source, self._source.rows), warehouse)], lambda: self._catch_up(label))


def _verdict(label: str, comparison: Comparison) -> Verdict:
    state: Literal["different", "equal"] = "different" if comparison.differences else "equal"
    return Verdict(label, state, comparison.rows, comparison.differences, comparison.changing)
