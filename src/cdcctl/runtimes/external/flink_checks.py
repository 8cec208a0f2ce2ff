"""Checks that a team's Flink can run this pipeline's jobs."""

from collections.abc import Iterator
from pathlib import Path

from cdcctl.checks import Finding
from cdcctl.clients.flink import StatementFailed
from cdcctl.errors import Unhealthy, UsageError
from cdcctl.folder.home import Home
from cdcctl.progress import Progress
from cdcctl.runtimes import plugins
from cdcctl.runtimes.base import Runtime

_SERIES = "2.2."
_INSTALL = "Install flink/lib from `cdcctl bundle` on the JobManager, the TaskManagers and the gateway; restart them."
_KAFKA_TABLE = (
    "CREATE TEMPORARY TABLE probe (id STRING, PRIMARY KEY (id) NOT ENFORCED) WITH ('connector' = 'upsert-kafka', "
    "'topic' = 'probe', 'properties.bootstrap.servers' = 'none:1', 'key.format' = 'raw', 'value.format' = 'json')"
)


def findings(home: Home, runtime: Runtime) -> Iterator[Finding]:
    overview, state = runtime.flink.get("/overview"), home.settings.flink_state or ""
    version = str(overview["flink-version"])
    if not version.startswith(_SERIES):
        detail = f"Flink is of version {version}, and the jars are built for {_SERIES}x."
        yield "problem", detail, "Run a session cluster from the Containerfile of `cdcctl bundle`."
        return
    if lack := _lacking_jar(runtime):
        yield "problem", lack, _INSTALL
    else:
        yield "ok", f"Flink {version} has the jars, and {overview['slots-available']} free slots.", ""
    if state.startswith("/") and not Path(state).is_dir():
        detail = f"CDCCTL_FLINK_STATE, {state}, is no folder on this machine."
        yield "problem", detail, f"Mount it here too; or, if only Flink has it, write it as file://{state}."


def _lacking_jar(runtime: Runtime) -> str | None:
    """It only plans, so it takes no slot and reaches no broker."""
    build = plugins.FLINK.build_id(runtime.packages)
    with runtime.gateway.session({}) as session:
        try:
            session.run("CREATE TEMPORARY SYSTEM FUNCTION cdcctl_build AS 'cdcctl.flink.Build'")
            session.run(_KAFKA_TABLE)
            plan = session.run("EXPLAIN SELECT cdcctl_build(), id FROM probe")[0][0]
        except StatementFailed as error:
            if "cdcctl" in error.message:
                return "Flink's gateway lacks cdcctl-flink.jar."
            return f"Flink's gateway cannot plan a job on Kafka: {error.message}"
    return None if build in plan else f"Flink's gateway has another build of cdcctl-flink.jar than {build}."


def require_ready(home: Home, runtime: Runtime, progress: Progress) -> None:
    if not home.settings.flink_url:
        raise UsageError(
            "This pipeline was given no Flink.",
            "Set CDCCTL_FLINK_URL, CDCCTL_FLINK_GATEWAY_URL and CDCCTL_FLINK_STATE, and run `cdcctl up`.",
        )
    with progress.step("Checking Flink"):
        for status, detail, fix in findings(home, runtime):
            if status == "problem":
                raise Unhealthy(detail, fix)
