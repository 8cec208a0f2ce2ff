"""Keeps a copy of a pipeline's folder from acting on what belongs to the folder that runs the pipeline.

On a team's clusters the lease decides that instead.
"""

from contextlib import suppress

import psycopg

from cdcctl.errors import CdcctlError, Fenced
from cdcctl.folder import origin
from cdcctl.folder.files import write
from cdcctl.lifecycle.pipeline import Pipeline
from cdcctl.source import replication
from cdcctl.source.connecting import connect_to_source


def _is_read_by_another(pipeline: Pipeline) -> bool:
    if pipeline.home.config.read().demo is False:
        with suppress(CdcctlError, psycopg.Error), connect_to_source(pipeline.home) as connection:
            slot = replication.slot(connection, pipeline.home.slot)
            return bool(slot and slot.active_pid)
    return False


def claim(pipeline: Pipeline, *, take_over: bool) -> None:
    """For `up`. A folder that was moved or restored goes on as the pipeline's; a copy does only if it is told to."""
    if not pipeline.runtime.is_copy():
        return
    other = origin.original(pipeline.home)
    if (other and other.is_running()) or _is_read_by_another(pipeline):
        raise CdcctlError(
            f"This folder is a copy, and the pipeline is running from {other.path if other else 'another one'}.",
            "To run it from here instead, run `cdcctl down` there, copy the folder again, and `cdcctl up --take-over`.",
        )
    if other and not take_over:
        raise Fenced(str(other.path))
    if other:
        write(other.fenced, str(pipeline.home.path))
    pipeline.home.fenced.unlink(missing_ok=True)


def require_own(pipeline: Pipeline) -> None:
    if pipeline.runtime.is_copy():
        other = origin.original(pipeline.home)
        raise CdcctlError(
            "This folder is a copy, or was moved, and does not run the pipeline. Nothing was changed.",
            f"Run this in {other.path.parent}." if other else "If it was moved, run `cdcctl up` here first.",
        )
