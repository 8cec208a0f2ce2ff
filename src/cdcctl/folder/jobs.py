"""Streaming SQL jobs: what the user asked for, and what the keeper has made of it."""

from typing import Literal

from pydantic import BaseModel

from cdcctl.tables.types import ColumnType
from cdcctl.value import Value


class OutputColumn(Value):
    name: str
    flink_type: str
    type: ColumnType


class Output(Value):
    """A SELECT's result: JSON upserts on a topic, and a table in the warehouse."""

    name: str
    topic: str
    topic_id: str = ""
    columns: list[OutputColumn]
    key: list[str]


class Design(Value):
    """What Flink made of a job's file, with its tables as they then were."""

    fingerprint: str
    # The captured tables that it reads.
    tables: list[int]
    output: Output | None = None
    # What a query without GROUP BY gives for no rows, as text. Flink itself would give no row.
    empty_row: list[str | None] | None = None
    # What it writes to the pipeline's Kafka: each topic, and whether that is compacted.
    topics: dict[str, bool] = {}
    has_slots: bool = False


class Job(Value):
    name: str
    sql: str
    file: str = "The query"
    # The values of its ${env.NAME} names.
    variables: dict[str, str] = {}
    running: bool = True
    # Raised whenever a command asks for the job, so that one that has ended is tried again.
    attempt: int = 0
    design: Design | None = None


class JobRun(BaseModel):
    """One build of a job's result. A changed query, or a changed input, starts the next."""

    id: str
    design: Design
    # By table: the generation that the run started reading at.
    inputs: dict[int, int]
    output: Output | None
    # What the names of its replication slots start with.
    slot: str | None = None
    flink_id: str | None = None
    # Stands for the addresses and secrets that Flink was given.
    submitted_with: str = ""
    # When, by Flink's clock, it took a checkpoint: its last, or one a little earlier.
    checkpointed_at: float = 0


class JobState(BaseModel):
    run: JobRun | None = None
    status: Literal["starting", "running", "restarting", "stopped", "failed"] = "starting"
    reason: str | None = None
    # What the job was when it failed, or finished.
    ended_as: str | None = None
    # The attempt that `status` tells of.
    attempt: int = 0
    # The topics that were made for it, with their ids; empty while one is being made. No other is ever deleted.
    topics: dict[str, str] = {}


class JobSlot(Value):
    name: str
    active: bool
    lost: bool
    retained_bytes: int


class JobStates(BaseModel):
    jobs: dict[str, JobState] = {}
