"""The result of a check, as `source check`, `doctor` and their like give it."""

from dataclasses import dataclass
from typing import Literal

CheckStatus = Literal["ok", "warning", "problem", "unknown"]
Finding = tuple[CheckStatus, str, str]


@dataclass(frozen=True)
class Check:
    name: str
    status: CheckStatus
    detail: str
    fix: str = ""
    # A problem with one table stops that table, not the pipeline.
    table: bool = False
