"""Looks for rows that Snowflake rejected. The sink passes them with only a warning. Each look wakes the warehouse."""

from collections.abc import Sequence

from cdcctl.errors import Unhealthy
from cdcctl.warehouses.snowflake.account import Objects
from cdcctl.warehouses.snowflake.landings import Landing
from cdcctl.warehouses.snowflake.owner import Owner
from cdcctl.warehouses.snowflake.sessions import Session, StatementFailed


def _error_table(landing: Landing, names: Objects) -> str:
    return f"ERROR_TABLE({names.raw(landing.raw)})"


def newly_rejected(session: Session, landings: Sequence[Landing], names: Objects) -> list[int]:
    """For each, the rejected rows beyond those that stopped the table before."""
    counts = (f"(SELECT COUNT(*) FROM {_error_table(each, names)}) AS n{at}" for at, each in enumerate(landings))
    try:
        (found,) = session.rows(f"SELECT {', '.join(counts)}") if landings else [{}]
    except StatementFailed as error:
        raise Unhealthy(
            f"Rejected rows cannot be counted. {error.message}",
            f"If a raw table has a policy, grant READ UNREDACTED ERROR TABLE to {names.roles['owner']}. {error.fix}",
        ) from None
    return [int(count) - landing.rejected for landing, count in zip(landings, found.values(), strict=True)]


def why_rejected(count: int, landing: Landing, names: Objects) -> str:
    return f"Snowflake rejected {count} of its rows; SELECT * FROM {_error_table(landing, names)} says why"


def unaudited(owner: Owner) -> list[Landing]:
    """Those that show rows which have come since the last look."""
    return [
        landing
        for landing in owner.state.topics.values()
        if (shown := landing.shown) and shown is landing.written and shown.audited < owner.state.published.serial(shown)
    ]


def audit(owner: Owner, landings: Sequence[Landing]) -> None:
    for landing, count in zip(landings, newly_rejected(owner.session, landings, owner.names), strict=True):
        if count > 0:
            landing.rejected += count
            landing.halt(why_rejected(count, landing, owner.names))
        if landing.shown:
            landing.shown.audited = owner.state.published.serial(landing.shown)
