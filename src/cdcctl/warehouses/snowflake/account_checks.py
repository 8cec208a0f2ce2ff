"""`snowflake check`, and the part of it that `up` needs to pass."""

from collections.abc import Callable
from functools import partial

from cdcctl.checks import Check
from cdcctl.errors import CdcctlError, Unhealthy, Unreachable
from cdcctl.tables.patterns import quote
from cdcctl.warehouses.snowflake import audits, provisioning
from cdcctl.warehouses.snowflake.access import Access
from cdcctl.warehouses.snowflake.account import HOLDERS, Holder
from cdcctl.warehouses.snowflake.sessions import Session


def require_grants(access: Access, session: Session, role: str) -> None:
    held = {
        (row["privilege"], row["granted_on"], row["name"].replace('"', ""))
        for row in session.rows(f"SHOW GRANTS TO ROLE {quote(role)}")
    }
    missing = [
        f"{privilege} on {grant.kind.lower()} {name}"
        for grant in provisioning.grants(access.objects)
        for privilege in grant.privileges
        if grant.role == role
        and not held & {(either, grant.kind, name := ".".join(grant.name)) for either in (privilege, "OWNERSHIP")}
    ]
    if missing:
        raise Unhealthy(f"The role {role} lacks {', '.join(missing)}.", "Run `cdcctl snowflake bootstrap` again.")


def require_ready(access: Access) -> None:
    keys = {holder: access.keys.of(holder) for holder in HOLDERS}
    for holder, role in access.objects.roles.items():
        with access.log_in(holder, key=keys[holder]) as session:
            require_grants(access, session, role)


def check(access: Access) -> list[Check]:
    """The checks after the grants wake the warehouse."""
    from cdcctl.warehouses.snowflake.trial import Trial

    account, names = access.account, access.objects
    keys = {holder: access.keys.of(holder) for holder in HOLDERS}

    def login(holder: Holder) -> str:
        access.log_in(holder).close()
        return f"{account.host} accepts {keys[holder].fingerprint}."

    def granted(holder: Holder) -> str:
        with access.log_in(holder) as session:
            require_grants(access, session, names.roles[holder])
        return "It has all that bootstrap grants."

    trial = Trial(access)
    stages: list[dict[str, Callable[[], str]]] = [
        {f"key of {names.users[holder]}": partial(login, holder) for holder in HOLDERS},
        {f"grants of {names.roles[holder]}": partial(granted, holder) for holder in HOLDERS},
        *({name: step} for name, step in trial.steps.items()),
    ]
    checks: list[Check] = []
    try:
        for stage in stages:
            failed = next((found.name for found in checks if found.status == "problem"), None)
            for name, probe in stage.items():
                checks.append(Check(name, "unknown", f"It needs: {failed}.") if failed else _attempt(name, probe))
    finally:
        trial.clean_up()
    if any(found.status != "ok" for found in checks[: len(HOLDERS)]):
        return [*checks, Check("rejected rows", "unknown", "It needs the logins.")]
    return [*checks, _attempt("rejected rows", partial(_none_rejected, access))]


def _attempt(name: str, probe: Callable[[], str]) -> Check:
    try:
        return Check(name, "ok", probe())
    except Unreachable:
        raise
    except CdcctlError as error:
        return Check(name, "problem", error.message, error.fix)


def _none_rejected(access: Access) -> str:
    left = {
        table_state.route.topic
        for table_state in access.home.pipeline_state.read().tables
        if table_state.status in ("dropped", "removed")
    }
    landings = [each for each in access.landings.read().topics.values() if each.attached and each.topic not in left]
    with access.log_in("owner") as session:
        counts = audits.newly_rejected(session, landings, access.objects)
    found = [
        f"{landing.view}: {landing.delivery.halt or audits.why_rejected(count, landing, access.objects)}."
        for landing, count in zip(landings, counts, strict=True)
        if count > 0 or (landing.rejected and landing.delivery.halt)
    ]
    if found:
        access.ask_for_audit()
        raise Unhealthy(" ".join(found), "Mend or exclude those values in the source, then `cdcctl table resync`.")
    return f"None, in {len(landings)} raw tables."
