"""`snowflake check`, and the part of it that `up` needs to pass."""

from collections.abc import Callable
from functools import partial

from cdcctl.checks import Check
from cdcctl.errors import CdcctlError, Unhealthy, Unreachable
from cdcctl.tables.patterns import quote
from cdcctl.warehouses.snowflake import objects, provisioning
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


def _logins(access: Access) -> dict[str, Callable[[], Session]]:
    names = access.objects
    return {names.roles[holder]: partial(access.log_in, holder) for holder in HOLDERS} | {
        names.reader_role: access.reader
    }


def require_ready(access: Access) -> None:
    for role, log_in in _logins(access).items():
        with log_in() as session:
            require_grants(access, session, role)


def check(access: Access) -> list[Check]:
    """Every check runs. Only the last wakes the warehouse."""
    account = access.account
    keys = {holder: access.keys.of(holder) for holder in HOLDERS}

    def login(holder: Holder) -> str:
        access.log_in(holder).close()
        return f"{account.host} accepts {keys[holder].fingerprint}."

    def granted(role: str) -> str:
        with _logins(access)[role]() as session:
            require_grants(access, session, role)
        return "It has all that bootstrap grants."

    logins = [_attempt(f"key of {access.objects.users[holder]}", partial(login, holder)) for holder in HOLDERS]
    rest: dict[str, Callable[[], str]] = {f"grants of {role}": partial(granted, role) for role in _logins(access)}
    rest["rejected rows"] = partial(_none_rejected, access)
    if any(found.status != "ok" for found in logins):
        return logins + [Check(name, "unknown", "It needs both logins.") for name in rest]
    return logins + [_attempt(name, probe) for name, probe in rest.items()]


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
    with access.owner() as session:
        found = [
            f"{landing.view}: {landing.delivery.halt or objects.why_rejected(count, landing, access.objects)}."
            for landing in landings
            if (count := objects.newly_rejected(session, landing, access.objects)) > 0 or landing.delivery.halt
        ]
    if found:
        access.ask_for_audit()
        raise Unhealthy(" ".join(found), "Mend or exclude those values in the source, then `cdcctl table resync`.")
    return f"None, in {len(landings)} raw tables."
