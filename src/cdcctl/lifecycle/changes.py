"""How a plan differs from the pipeline as it is."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from cdcctl.folder.config import Config, Secrets
from cdcctl.folder.jobs import Job, JobStates
from cdcctl.settings import SECRETS, TABLE_RULES, Settings, file
from cdcctl.source.catalog import Name, Size
from cdcctl.tables.hidden_columns import HiddenColumns
from cdcctl.tables.patterns import exactly
from cdcctl.tables.selection import Selection, is_stricter
from cdcctl.tables.state import PipelineState, TableState

_SECRETS = {
    "source": "source",
    "postgres_warehouse": "postgres_warehouse_url",
    "iceberg_catalog": "iceberg_catalog",
    "hashing": "hash_key",
    "cluster_passwords": "the clusters' passwords",
}


@dataclass(frozen=True)
class Change:
    action: Literal["add", "remove", "change", "copy", "purge", "rebuild", "expose"]
    kind: Literal["setting", "warehouse", "table", "column", "rows", "history", "job"]
    name: str
    detail: str = ""
    # Of a table that is to be read in full, where the source has told.
    rows: int | None = None
    bytes: int | None = None


def of_settings(former: Settings, settings: Settings) -> Iterator[Change]:
    """Apart from the warehouses, which have changes of their own unless only their order differs."""
    old, new = former.model_dump(mode="json"), settings.model_dump(mode="json")
    for name in new:
        is_told = name == "home" or (name == "warehouse" and set(old[name]) != set(new[name]))
        if old[name] != new[name] and not is_told:
            is_plain = name not in SECRETS and not isinstance(new[name], dict)
            detail = f"from {_spelt(old[name])} to {_spelt(new[name])}" if is_plain else ""
            yield Change("change", "setting", file.TABLE if name == TABLE_RULES else name, detail)


def _spelt(value: object) -> str:
    return "unset" if value in (None, [], "") else ", ".join(value) if isinstance(value, list) else str(value)


def of_secrets(former: Secrets, secrets: Secrets) -> Iterator[Change]:
    for name, setting in _SECRETS.items():
        if getattr(former, name) != getattr(secrets, name):
            yield Change("change", "setting", setting)


def of_warehouses(former: Sequence[str], kinds: Sequence[str]) -> Iterator[Change]:
    filling = "from the topics, or by a new copy where they are trimmed" if former else ""
    yield from (Change("add", "warehouse", kind, filling) for kind in kinds if kind not in former)
    yield from (Change("remove", "warehouse", kind, "what is there stays") for kind in former if kind not in kinds)


def of_tables(
    state: PipelineState,
    before: Selection,
    after: Selection,
    wanted: Sequence[Name],
    size_of: Callable[[Name], Size | None],
) -> Iterator[Change]:
    """`wanted` are the source's tables that would be followed."""

    def read_in_full(action: Literal["add", "copy"], name: Name, detail: str = "") -> Change:
        size = size_of(name)
        return Change(action, "table", exactly(*name), detail, *([size.rows, size.bytes] if size else []))

    present = {(t.route.schema_name, t.route.name): t for t in state.tables if t.status in ("followed", "stopped")}
    hiding = HiddenColumns(state, before), HiddenColumns(state, after)
    for name in (name for name in wanted if name not in present and not (state.tables and before.follows(*name))):
        yield read_in_full("add", name)
    for name, table_state in present.items():
        label = exactly(*name)
        if not after.follows(*name):
            yield Change("remove", "table", label, "its rows stay in the warehouse")
            continue
        if before.keeps_history(*name) != (keeps := after.keeps_history(*name)):
            yield Change("add" if keeps else "remove", "history", label, "" if keeps else "its versions so far stay")
        if table_state.oid in (state.known_tables or {}):
            found = list(_of_columns_and_rows(state, table_state, *hiding))
            yield from (change for change in found if change.action != "copy")
            if reasons := dict.fromkeys(change.detail for change in found if change.action == "copy"):
                yield read_in_full("copy", name, f"its {' and its '.join(reasons)} would change")


def _of_columns_and_rows(
    state: PipelineState, table_state: TableState, before: HiddenColumns, after: HiddenColumns
) -> Iterator[Change]:
    oid, route = table_state.oid, table_state.route
    former, treatments = before.treatments(oid), after.treatments(oid)
    for number, column in (state.known_tables or {})[oid].columns.items():
        if (old := former[number]) != (new := treatments[number]):
            if is_stricter(new, old):
                detail = "it would be hashed" if new == "hash" else "it would be left out"
                yield Change("purge", "column", exactly(route.schema_name, route.name, column.name), detail)
            yield Change("copy", "table", route.label, "columns")
    if (filters := before.row_filters(oid)) != (now := after.row_filters(oid)):
        if lifted := [text for text in filters if text not in now]:
            yield Change("expose", "rows", route.label, f"it may get rows that fail {' AND '.join(lifted)}")
        yield Change("copy", "table", route.label, "row filter")


def differ(job: Job, other: Job) -> bool:
    return (job.sql.strip(), job.variables, job.program) != (other.sql.strip(), other.variables, other.program)


def of_jobs(former: Config, described: Mapping[str, Job] | None) -> Iterator[Change]:
    """`described` are those of the pipeline's file, if there is one."""
    for name, job in (described or {}).items():
        if name not in former.jobs:
            yield Change("add", "job", name)
        elif differ(job, former.jobs[name]):
            yield Change("change" if job.program else "rebuild", "job", name, f"{job.file} has changed")
    for name in former.from_file.jobs if described is not None else ():
        if name in former.jobs and name not in (described or {}):
            yield Change("remove", "job", name, "with its topics and its table")


def after_purges(state: PipelineState, jobs: JobStates, changes: Sequence[Change]) -> Iterator[Change]:
    """A purge erases the state of each job that reads the table."""
    purged = [change.name for change in changes if change.action == "purge"]
    tables = {t.route.id: t.route.label for t in state.tables if any(c.startswith(f"{t.route.label}.") for c in purged)}
    told = {change.name for change in changes if change.kind == "job"}
    for name, job in jobs.jobs.items():
        if name not in told and job.run and (read := tables.keys() & set(job.run.design.tables)):
            yield Change("rebuild", "job", name, f"it reads {tables[min(read)]}")
