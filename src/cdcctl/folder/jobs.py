"""Streaming jobs: what the user asked for, and what the keeper has made of it."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from cdcctl.tables.schema import Column
from cdcctl.tables.types import ColumnType
from cdcctl.value import Value

Dialect = Literal["postgres", "flink", "python", "jar"]
JobStatus = Literal["starting", "running", "restarting", "stopped", "failed"]


class OutputColumn(Value):
    name: str
    # In its job's dialect.
    sql_type: str = Field(alias="flink_type")
    type: ColumnType

    @property
    def compared_type(self) -> ColumnType:
        """A query may give 0 where its table holds 0.00."""
        return (
            ColumnType(kind="text", compared_as="numeric")
            if self.type.kind == "decimal" and not self.type.array
            else self.type
        )


class Output(Value):
    """A SELECT's result: JSON upserts on a topic, and a table in the warehouse."""

    name: str
    topic: str
    topic_id: str = ""
    columns: list[OutputColumn]
    key: list[str]
    # While a rebuilt job catches up, the warehouse goes on showing its former result.
    staged: bool = False
    # Once it has, the offset from which a warehouse shows the new one.
    whole_at: int = 0

    def is_shown_at(self, position: int) -> bool:
        return not self.staged and position >= self.whole_at

    def as_columns(self) -> list[Column]:
        """As if it were a source's table."""
        source_only = {"type_oid": 0, "type_modifier": -1, "collation": None, "expression": None, "missing": None}
        return [
            Column.model_validate(
                dict.fromkeys(("name", "field", "target"), column.name)
                | {"number": at, "type": column.type, "wire": column.type.wire, "sql_type": column.sql_type}
                | {"treatment": "keep", **source_only}
            )
            for at, column in enumerate(self.columns)
        ]


class Design(Value):
    """What was made of a job's file, with its tables as they then were."""

    # Changes with all that the job's state depends on.
    fingerprint: str
    # None if it is older than the choice between the two.
    dialect: Dialect | None = None
    # The captured tables that it reads.
    tables: list[int]
    output: Output | None = None
    # What a query without GROUP BY gives for no rows, as text. Flink itself would give no row.
    empty_row: list[str | None] | None = None
    # What it writes to the pipeline's Kafka: each topic, and whether that is compacted.
    topics: dict[str, bool] = {}
    has_slots: bool = False
    # Whether it tells of failing rows, on a topic of their own.
    reports_failures: bool = False
    # In Postgres's dialect: Flink's steps; a digest of what they were made from; and of the views, if it reads any.
    plan: list[dict[str, Any]] = []
    basis: str = ""
    views: str | None = None
    # Of a Python job: the form of each state, by what people call it; and the topics that it reads, apart from tables'.
    states: dict[str, str] = {}
    read_topics: list[str] = []


class PythonScript(Value):
    file: str
    dependencies: list[str] = []
    has_port: bool = False


class PythonCode(Value):
    main: PythonScript
    # Their texts, by their paths in the job's folder.
    files: dict[str, str]
    services: dict[str, PythonScript] = {}
    commands: dict[str, PythonScript] = {}
    # Made for its services, with whether each is compacted.
    topics: dict[str, bool] = {}


class Jar(Value):
    sha256: str
    main_class: str = ""
    arguments: list[str] = []


class Job(Value):
    name: str
    # Empty for a program.
    sql: str = ""
    program: PythonCode | Jar | None = None
    file: str = "The query"
    # The values of its ${env.NAME} names.
    variables: dict[str, str] = {}
    running: bool = True
    # Raised whenever a command asks for the job, so that one that has ended is tried again.
    attempt: int = 0
    # Raised to have it built anew, though nothing else has changed.
    rebuilds: int = 0
    design: Design | None = None


class JobRun(BaseModel):
    """One build of a job's result. A changed query, or a changed input, starts the next."""

    id: str
    design: Design
    # By table: the generation that the run started reading at.
    inputs: dict[int, int]
    output: Output | None
    rebuilds: int = 0
    # What the names of its replication slots start with.
    slot: str | None = None
    flink_id: str | None = None
    # Stands for the addresses and secrets that Flink was given.
    submitted_with: str = ""
    # When, by Flink's clock, it took a checkpoint: its last, or one a little earlier.
    checkpointed_at: float = 0
    # When it was built, in milliseconds.
    epoch: int = 0

    @property
    def failures_topic(self) -> str | None:
        return f"{self.id}-failures" if self.design.reports_failures else None


class JobState(BaseModel):
    run: JobRun | None = None
    status: JobStatus = "starting"
    reason: str | None = None
    # What the job was when it failed, or finished.
    ended_as: str | None = None
    # The attempt that `status` tells of.
    attempt: int = 0
    # The topics that were made for it, with their ids; empty while one is being made. No other is ever deleted.
    topics: dict[str, str] = {}
    # Why the query fails for some row. The job runs on, and its result is whole again once the row is mended.
    failure: str | None = None
    # Why a program has failed, if dropping its state would mend that.
    misfit: str | None = None
    # Of a Python job: the services that should run, the ports of those that have one, and their topics, as in `topics`.
    services: list[str] = []
    ports: dict[str, int] = {}
    service_topics: dict[str, str] = {}

    @property
    def shown(self) -> tuple[JobStatus, str | None]:
        """Its status and the reason, as users see them."""
        if self.failure and self.status == "running":
            return (
                "failed",
                f"{self.failure[0].upper()}{self.failure[1:]}. Mend such rows in the source, or change the query.",
            )
        return self.status, self.reason


class JobSlot(Value):
    name: str
    active: bool
    lost: bool
    retained_bytes: int


class JobStates(BaseModel):
    jobs: dict[str, JobState] = {}
