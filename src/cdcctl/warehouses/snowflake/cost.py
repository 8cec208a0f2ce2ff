"""What a pipeline will cost in Snowflake, what it has cost, and `snowflake suspend`."""

from dataclasses import dataclass

from cdcctl.errors import Unhealthy
from cdcctl.settings import Settings
from cdcctl.tables.patterns import quote
from cdcctl.warehouses.base import Estimate
from cdcctl.warehouses.snowflake.access import Access
from cdcctl.warehouses.snowflake.account import literal
from cdcctl.warehouses.snowflake.sessions import TAG, StatementFailed

_HOURS_A_MONTH = 720
# A merge of ten seconds, the minute until the warehouse may suspend, and up to 30 s until that is noticed.
_BILLED_SECONDS = (70, 100)
_USAGE = "SNOWFLAKE.ACCOUNT_USAGE"


def estimate(settings: Settings) -> Estimate:
    """An X-Small warehouse of the first generation takes a credit an hour. Each merge includes an audit."""
    merging, auditing = settings.snowflake_compact_hours, settings.snowflake_audit_hours
    hours = min(merging or auditing, auditing)
    least, most = (round(min(1, billed / 3600 / hours) * _HOURS_A_MONTH, 1) for billed in _BILLED_SECONDS)
    every = "hour" if merging == 1 else f"{merging:g} h" if merging >= 1 else f"{merging * 60:g} min"
    work = f"Merging every {every}" if merging else "Never merging, and only looking for rejected rows,"
    return Estimate(
        least,
        most,
        f"{work} will cost about {least:g} to {most:g} credits a month in Snowflake while rows change, and nothing "
        "while none does. Ingestion and your queries come on top. CDCCTL_SNOWFLAKE_COMPACT_HOURS sets how often.",
    )


@dataclass(frozen=True)
class Spending:
    days: int
    warehouse: str
    # All that the warehouse was billed, whoever used it.
    compute: float
    cloud_services: float
    # The shares of `compute` that Snowflake puts down to statements, by their query tags.
    by_tag: dict[str, float]
    ingestion: float

    @property
    def unattributed(self) -> float:
        """Idle time, and statements that were too short to be given a share."""
        return max(0, self.compute - sum(self.by_tag.values()))


def spending(access: Access, days: int) -> Spending:
    """The account's usage views are an administrator's to read, and are some hours behind."""
    names = access.objects
    recent = f"START_TIME >= DATEADD(DAY, -{days}, CURRENT_TIMESTAMP())"
    ours = f"WAREHOUSE_NAME = {literal(names.warehouse)} AND {recent}"
    with access.admin() as session:
        try:
            if not session.value("SELECT CURRENT_WAREHOUSE()"):
                session.run(f"USE WAREHOUSE {quote(names.warehouse)}")
            (metered,) = session.rows(
                "SELECT SUM(CREDITS_USED_COMPUTE) AS compute, SUM(CREDITS_USED_CLOUD_SERVICES) AS cloud_services "
                f"FROM {_USAGE}.WAREHOUSE_METERING_HISTORY WHERE {ours}"
            )
            tags = session.rows(
                f"SELECT IFF(STARTSWITH(QUERY_TAG, '{TAG}'), QUERY_TAG, 'others') AS spender, "
                f"SUM(CREDITS_ATTRIBUTED_COMPUTE) AS credits FROM {_USAGE}.QUERY_ATTRIBUTION_HISTORY WHERE {ours} "
                "GROUP BY 1 ORDER BY 2 DESC"
            )
            ingestion = session.value(
                f"SELECT SUM(CREDITS_USED) FROM {_USAGE}.METERING_HISTORY WHERE SERVICE_TYPE = 'SNOWPIPE_STREAMING' "
                f"AND CONTAINS(NAME, {literal(f'_{names.mark}_')}) AND {recent}"
            )
        except StatementFailed as error:
            raise Unhealthy(
                f"The account's usage cannot be read. Snowflake said: {error.said}",
                "Name a connection whose role is ACCOUNTADMIN, or has the database role SNOWFLAKE.USAGE_VIEWER.",
            ) from None
    compute, cloud_services = (float(credits or 0) for credits in metered.values())
    by_tag = {row["spender"]: float(row["credits"] or 0) for row in tags}
    return Spending(days, names.warehouse, compute, cloud_services, by_tag, float(ingestion or 0))


def suspend(access: Access, *, dry_run: bool) -> bool:
    """Whether the warehouse was awake."""
    name = access.objects.warehouse
    with access.log_in("owner", "upkeep") as session:
        if (found := session.find("WAREHOUSE", name)) is None:
            raise Unhealthy(f"The warehouse {name} is missing, or not granted.", "Run `cdcctl snowflake bootstrap`.")
        awake = not found["state"].startswith("SUSPEND")
        if awake and not dry_run:
            session.run(f"ALTER WAREHOUSE {quote(name)} SUSPEND")
    return awake
