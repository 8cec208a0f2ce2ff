"""The record of a purge. cdcctl.keeper.purger carries it out."""

import secrets
from typing import Literal

from pydantic import BaseModel, Field


class Purge(BaseModel):
    id: str = Field(default_factory=lambda: secrets.token_hex(4))
    # Of all that is kept of the table, or else of these columns.
    whole: bool = False
    columns: list[str] = []
    # The columns that the warehouse keeps, by their names there.
    kept: list[str] = []
    has_key_column: bool = False
    # From the table's history: all of it, or the rows with these keys, by the columns' names in the warehouse.
    history: bool = False
    keys: list[dict[str, str]] = []
    # Of the last copy that had the old values.
    generation: int = 0
    # What is being removed.
    stage: Literal["topic", "jobs", "warehouse", "dead letters", "files", "done"] = "topic"
    # The jobs whose state and output may hold the values.
    jobs: list[str] = []
    job_topics: list[str] = []
    # When it came to its last two stages.
    at: float = 0
