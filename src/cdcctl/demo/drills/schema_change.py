"""`evolve`: changes a column under load, and shows the change at every hop."""

import time
from dataclasses import dataclass
from typing import Literal

import psycopg

from cdcctl.clients import postgres
from cdcctl.demo.drills.steps import PATIENCE, Step, drilling, shop_load, verified
from cdcctl.errors import UsageError
from cdcctl.folder import waiting
from cdcctl.lifecycle.pipeline import Pipeline
from cdcctl.progress import Progress
from cdcctl.source.connecting import connect_to_source
from cdcctl.tables import names
from cdcctl.tables.patterns import exactly, literal, quote
from cdcctl.tables.schema import TableSchema
from cdcctl.tables.state import TableState
from cdcctl.topics import subjects

Action = Literal["add", "rename", "retype", "drop"]
COLUMN, RENAMED = "discount", "discount_amount"
_TABLE = "public.orders"
# The load and the revenue job need these.
_SHOPS_OWN = {"order_id", "customer_id", "product_id", "quantity", "total_amount", "status", "created_at", "updated_at"}
_SECONDS_OF_LOAD = 1.5


@dataclass(frozen=True)
class Change:
    action: Action
    column: str | None
    # The type to add or to change to, or the new name.
    to: str = ""
    default: str | None = None


def statement(pipeline: Pipeline, change: Change) -> str:
    pipeline.home.require_demo("`evolve`")
    with connect_to_source(pipeline.home) as connection:
        listed = "SELECT attname FROM pg_attribute WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped"
        present = {name for (name,) in connection.execute(listed, [_TABLE])}
        column = change.column or (RENAMED if RENAMED in present and COLUMN not in present else COLUMN)
        _check_column(change, column, present)
        name = exactly(column) if column in (COLUMN, RENAMED) else quote(column)
        if change.action == "drop":
            return f"ALTER TABLE {_TABLE} DROP COLUMN {name}"
        if change.action == "rename":
            return f"ALTER TABLE {_TABLE} RENAME COLUMN {name} TO {quote(change.to)}"
        type_ = _checked_type(connection, change.to)
        if change.action == "retype":
            return f"ALTER TABLE {_TABLE} ALTER COLUMN {name} TYPE {type_} USING {name}::{type_}"
        default = "" if change.default is None else f" DEFAULT {literal(change.default)}"
        return f"ALTER TABLE {_TABLE} ADD COLUMN {name} {type_}{default}"


def _check_column(change: Change, column: str, present: set[str]) -> None:
    if column in _SHOPS_OWN:
        raise UsageError(
            f"The demo's traffic needs orders.{column}.", "Add a column with `cdcctl evolve add-column`, and use that."
        )
    if change.action == "add" and column in present:
        raise UsageError(
            f"orders.{column} is there already.", "Go on with `cdcctl evolve rename-column`, or drop it first."
        )
    if change.action != "add" and column not in present:
        raise UsageError(f"orders has no column {column}.", "Add it with `cdcctl evolve add-column`.")
    if change.action == "rename" and change.to in present:
        raise UsageError(f"orders has a column {change.to} already.", "Name another with --to.")


def _checked_type(connection: postgres.Connection, text: str) -> str:
    """Postgres parses it as a type's name and nothing more, so it is safe in a statement."""
    try:
        if ";" not in text and "--" not in text and postgres.value(connection, "SELECT to_regtype(%s)", text):
            return text
    except psycopg.Error:
        pass
    raise UsageError(f"{text} is not a Postgres type.", "Give one such as 'decimal(5,2)' or text.")


def run(pipeline: Pipeline, change: Change, progress: Progress) -> list[Step]:
    with drilling(pipeline, "evolve"):
        sql = statement(pipeline, change)
        before, runs = _orders(pipeline), _job_runs(pipeline)
        subject = names.subject(before.route.topic)
        version = pipeline.runtime.registry.versions(subject)[-1]
        with progress.step("Changing the column under load"), shop_load(pipeline, None):
            time.sleep(_SECONDS_OF_LOAD)
            last_old_row = _alter(pipeline, sql)
            time.sleep(_SECONDS_OF_LOAD)
            waiting.wait(pipeline.home, PATIENCE)
        with progress.step("Following it through the pipeline"):
            waiting.wait(pipeline.home, PATIENCE)
            after, diff = _orders(pipeline), subjects.diff(pipeline.runtime.registry, subject, version, None)
            return [
                Step("source", passed=True, detail=sql),
                Step("registry", diff.to_version > version, "\n".join(diff.lines())),
                _connectors(pipeline),
                _jobs(pipeline, runs),
                _rows(pipeline, before, after, last_old_row),
                verified(pipeline),
            ]


def _alter(pipeline: Pipeline, sql: str) -> int:
    try:
        with connect_to_source(pipeline.home, plain=True) as connection, connection.transaction():
            connection.execute(sql)
            return int(postgres.value(connection, f"SELECT coalesce(max(order_id), 0) FROM {_TABLE}"))
    except (psycopg.DataError, psycopg.ProgrammingError) as error:
        raise UsageError(
            f"Postgres refused the change: {postgres.first_line(error)}.", "Nothing was changed."
        ) from error


def _orders(pipeline: Pipeline) -> TableState:
    return pipeline.home.pipeline_state.read().find([_TABLE])[0]


def _job_runs(pipeline: Pipeline) -> dict[str, str]:
    states = pipeline.home.job_states.read().jobs
    return {name: state.run.id for name, state in states.items() if state.run and state.status == "running"}


def _connectors(pipeline: Pipeline) -> Step:
    statuses = pipeline.runtime.connect.statuses().values()
    detail = "; ".join(
        f"{status.name} is {'running' if status.running else status.cause or status.state}" for status in statuses
    )
    return Step("connectors", all(status.running for status in statuses), detail)


def _jobs(pipeline: Pipeline, before: dict[str, str]) -> Step:
    now = _job_runs(pipeline)
    fates = {
        name: "ran on" if now.get(name) == run else "was rebuilt" if name in now else "stopped"
        for name, run in before.items()
    }
    return Step(
        "jobs",
        before.keys() <= now.keys(),
        "; ".join(f"{name} {fate}" for name, fate in fates.items()) or "there are none",
    )


def _rows(pipeline: Pipeline, before: TableState, after: TableState, last_old_row: int) -> Step:
    table_schema: TableSchema | None = after.table_schema
    if table_schema is None or after.status != "followed":
        return Step("warehouse", passed=False, detail=after.life.reason or "")
    listed = next(table for table in pipeline.home.report.read().tables if table.topic == table_schema.topic)
    shown = [
        listed.columns[column.name]
        for column in table_schema.copied
        if column.name not in _SHOPS_OWN - {"order_id", "status"}
    ]
    lines, found = [], 0
    for label, rows in (("old row", f"<= {last_old_row} ORDER BY 1"), ("new row", f"> {last_old_row} ORDER BY 1 DESC")):
        relation = quote(listed.target_schema, listed.target_name)
        result = pipeline.warehouse().query(
            f"SELECT {', '.join(map(quote, shown))} FROM {relation} WHERE order_id {rows} LIMIT 1"
        )
        for row in result.rows:
            found += 1
            lines.append(f"{label}: " + " ".join(f"{name}={value}" for name, value in zip(shown, row, strict=True)))
    how = (
        "without a new copy"
        if after.life.copies == before.life.copies
        else "by a new copy, since Postgres rewrote the rows"
    )
    return Step("warehouse", found == 2, "\n".join([*lines, how]))
