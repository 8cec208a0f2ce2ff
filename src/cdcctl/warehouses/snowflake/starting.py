"""What `up` does for Snowflake."""

from cdcctl import settings as configuration
from cdcctl.lifecycle.pipeline import Pipeline
from cdcctl.lifecycle.plans import Plan
from cdcctl.progress import Progress
from cdcctl.runtimes.downloads import Packages
from cdcctl.warehouses.snowflake import account_checks, sink
from cdcctl.warehouses.snowflake.access import Access, given_passphrase
from cdcctl.warehouses.snowflake.plugin import SnowflakePlugin


def prepare(plan: Plan, progress: Progress) -> None:
    """Comes before the plan is remembered, so that a pipeline that cannot move to Snowflake stays as it was."""
    if plan.settings.warehouse != "snowflake":
        return
    access = Access(plan.home, plan.settings, given_passphrase(configuration.load()))
    with progress.step("Logging in to Snowflake"):
        account_checks.require_ready(access)
    if not plan.secrets.clusters:
        SnowflakePlugin().build(Packages(plan.settings), plan.settings, progress)
    # The keeper has no one to ask for it.
    secrets = plan.home.secrets.load()
    secrets.snowflake_passphrase = access.keys.passphrase
    plan.home.secrets.save(secrets)


def leave_other_warehouse(pipeline: Pipeline) -> None:
    """Stops what wrote to the warehouse that the pipeline had before. Its data is kept."""
    if pipeline.settings.warehouse != "snowflake":
        sink.unregister(pipeline)
    elif pipeline.runtime.supervisor.has("loader"):
        pipeline.runtime.stop(["loader"])


def sink_is_running(pipeline: Pipeline) -> bool:
    """Also true where no sink is needed. The connector makes most of its checks only as it starts."""
    if pipeline.settings.warehouse != "snowflake" or not pipeline.home.ledger.read().followed:
        return True
    status = pipeline.connect.statuses().get(sink.SINKS[0].name(pipeline))
    return status is not None and status.running
