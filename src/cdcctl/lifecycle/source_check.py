"""`source check`, which plans as `up` does."""

from cdcctl.checks import Check
from cdcctl.errors import UsageError
from cdcctl.folder.home import Home
from cdcctl.lifecycle import plans
from cdcctl.lifecycle.pipeline import Pipeline
from cdcctl.settings import Settings
from cdcctl.source.connecting import connect_to_source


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
    with connect_to_source(pipeline.home) as connection:
        return plans.preflight(plan, connection, pipeline.home.source_parameters).run()
