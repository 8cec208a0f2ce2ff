"""`source check` and `source shell`."""

import os
import shutil

from psycopg.conninfo import make_conninfo

from cdcctl.errors import UsageError
from cdcctl.folder.home import Home
from cdcctl.lifecycle import plans
from cdcctl.lifecycle.pipeline import Pipeline
from cdcctl.progress import Progress
from cdcctl.runtimes import programs
from cdcctl.settings import Settings
from cdcctl.source.preflight import Check


def check(given: Settings) -> list[Check]:
    """Of the source that is given, or else of this folder's."""
    try:
        plan = plans.make(given)
    except plans.AnotherSource:
        plan = plans.make(given, Home(given.home / "none"))
    if plan.source:
        return plan.checks
    if plan.first:
        raise UsageError("There is no source to check.", "Name one with --source.")
    pipeline = Pipeline(plan.home)
    with pipeline.source() as connection:
        return plans.preflight(plan, connection, pipeline.source_parameters).run()


def shell(pipeline: Pipeline) -> tuple[list[str], dict[str, str]]:
    """psql's command and environment. The password is in the second, where other users cannot read it."""
    if pipeline.config.demo:
        pipeline.require_running()
    source = dict(pipeline.source_parameters)
    password = source.pop("password", "")
    source.pop("sslpassword", None)
    psql = shutil.which("psql") or str(programs.postgres_bin(pipeline.settings, Progress(), None) / "psql")
    return [psql, "--dbname", make_conninfo("", **source)], {**os.environ, "PGPASSWORD": password}
