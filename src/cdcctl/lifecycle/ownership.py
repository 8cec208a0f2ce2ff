"""Keeps a copy of a pipeline's folder from acting on what belongs to the folder that runs the pipeline.

On a team's clusters the lease decides that instead.
"""

from contextlib import suppress

import psycopg

from cdcctl.errors import CdcctlError
from cdcctl.folder import origin
from cdcctl.folder.files import write
from cdcctl.lifecycle.pipeline import Pipeline
from cdcctl.runtimes.external.lease import Fenced
from cdcctl.runtimes.supervisor import Supervisor
from cdcctl.source import replication


def is_copy(pipeline: Pipeline) -> bool:
    """Or was moved to another disk, and has not run since: nothing here tells the two apart."""
    return not pipeline.clusters and origin.has_run_elsewhere(pipeline.home)


def _is_read_by_another(pipeline: Pipeline) -> bool:
    if pipeline.config.demo is False:
        with suppress(CdcctlError, psycopg.Error), pipeline.source() as connection:
            slot = replication.slot(connection, pipeline.slot)
            return bool(slot and slot.active_pid)
    return False


def claim(pipeline: Pipeline, *, take_over: bool) -> None:
    """For `up`. A folder that was moved or restored goes on as the pipeline's; a copy does only if it is told to."""
    if not is_copy(pipeline):
        return
    other = origin.original(pipeline.home)
    if (other and Supervisor(other).is_running()) or _is_read_by_another(pipeline):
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
    if is_copy(pipeline):
        other = origin.original(pipeline.home)
        raise CdcctlError(
            "This folder is a copy, or was moved, and does not run the pipeline. Nothing was changed.",
            f"Run this in {other.path.parent}." if other else "If it was moved, run `cdcctl up` here first.",
        )
