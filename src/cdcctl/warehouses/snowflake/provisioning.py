"""`snowflake bootstrap` and `snowflake teardown`: what an administrator does in the account."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cdcctl.errors import CdcctlError, UsageError
from cdcctl.progress import Progress
from cdcctl.tables.patterns import quote
from cdcctl.templates import render
from cdcctl.warehouses.snowflake.access import Access
from cdcctl.warehouses.snowflake.account import HOLDERS, Holder, Objects
from cdcctl.warehouses.snowflake.sessions import Session, StatementFailed

_BUILT_IN_SCHEMAS = ("INFORMATION_SCHEMA", "PUBLIC")


class Grant(NamedTuple):
    role: str
    privileges: tuple[str, ...]
    kind: str
    name: tuple[str, ...]


def grants(names: Objects) -> list[Grant]:
    """Besides these, the owner grants INSERT on each raw table to the sink, and SELECT on each view to the reader."""
    sink, owner, reader = names.roles.values()
    views, raw, own = ((names.database, schema) for schema in names.schemas)
    return [
        *(Grant(role, ("USAGE",), "DATABASE", (names.database,)) for role in names.roles.values()),
        # Snowflake makes a table's default pipe when the sink first writes to it.
        Grant(sink, ("USAGE", "CREATE PIPE"), "SCHEMA", raw),
        Grant(owner, ("USAGE", "CREATE TABLE", "CREATE VIEW"), "SCHEMA", raw),
        *(Grant(owner, ("USAGE", "CREATE VIEW"), "SCHEMA", schema) for schema in (views, own)),
        Grant(owner, ("USAGE", "OPERATE"), "WAREHOUSE", (names.warehouse,)),
        *(Grant(reader, ("USAGE",), "SCHEMA", schema) for schema in (views, own)),
        Grant(reader, ("USAGE",), "WAREHOUSE", (names.warehouse,)),
    ]


def statements(access: Access, keyless: Collection[Holder] = HOLDERS) -> list[str]:
    names = access.objects
    keys = {names.users[holder]: access.keys.of(holder).public_text for holder in keyless}
    script = render("sql/snowflake/bootstrap.sql", names=names, public_keys=keys, grants=grants(names))
    return [line.removesuffix(";") for line in script.splitlines() if line]


def run_as_admin(session: Session, script: Iterable[str]) -> None:
    for statement in script:
        try:
            session.run(statement)
        except StatementFailed as error:
            raise CdcctlError(
                f"Snowflake refused `{statement[:100]}`: {error.said}",
                "The connection's user needs the roles USERADMIN, SYSADMIN and SECURITYADMIN, and they must be able "
                "to change any of these objects that existed before. Then run the command again.",
            ) from None


def bootstrap(access: Access, progress: Progress, *, replace_keys: bool) -> list[str]:
    """Returns what it ran. Each statement can be run again, so an interrupted bootstrap is simply repeated."""
    fingerprints = {holder: access.keys.of(holder).fingerprint for holder in HOLDERS}
    with access.home.exclusively("snowflake bootstrap"), access.admin() as session:
        run_as_admin(session, ["USE ROLE SECURITYADMIN"])
        keyless: list[Holder] = []
        for holder, user in access.objects.users.items():
            held = set(session.key_slots(user).values()) - {None} if session.find("USER", user) else set()
            if fingerprints[holder] in held:
                continue
            if held and not replace_keys:
                raise CdcctlError(
                    f"{user} has another key, so another pipeline may be using it. Nothing was changed.",
                    "Give this pipeline its own CDCCTL_SNOWFLAKE_USER, _OWNER_USER, _READER_USER and _SCHEMA; "
                    "or, if the other is gone, add --replace-keys.",
                )
            keyless.append(holder)
        script = statements(access, keyless)
        if replace_keys:
            users = (quote(access.objects.users[holder]) for holder in keyless)
            script += [f"ALTER USER {user} UNSET RSA_PUBLIC_KEY_2" for user in users]
        with progress.step("Making the roles, users, database and warehouse"):
            run_as_admin(session, script)
        access.remember()
    with progress.step("Logging in with each key"):
        for holder in HOLDERS:
            access.log_in(holder).close()
    return script


@dataclass
class Teardown:
    statements: list[str] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)

    def drop(self, kind: str, *name: str) -> None:
        self.statements.append(f"DROP {kind} IF EXISTS {quote(*name)}")
        self.dropped.append(f"{kind.lower()} {'.'.join(name)}")

    def decide(self, row: dict[str, Any] | None, stamp: str, kind: str, *name: str, shared: bool = False) -> bool:
        """Drops an object that bootstrap made, unless it holds other people's. Says whether it is gone then."""
        if row and (row["comment"] != stamp or shared):
            why = (
                "it holds objects that cdcctl did not make" if row["comment"] == stamp else "bootstrap did not make it"
            )
            self.kept.append(f"{kind.lower()} {'.'.join(name)}, since {why}")
            return False
        if row:
            self.drop(kind, *name)
        return True


def plan_teardown(access: Access, session: Session) -> Teardown:
    if access.in_use and access.home.is_running():
        raise UsageError("The pipeline is writing to Snowflake.", "Stop it first, with `cdcctl down`.")
    names, plan = access.objects, Teardown(["USE ROLE SYSADMIN"])
    # This role sees every object, where SYSADMIN would overlook those of roles that it does not hold.
    run_as_admin(session, ["USE ROLE SECURITYADMIN"])
    if database := session.find("DATABASE", names.database):
        _plan_database(session, names, database, plan)
    plan.decide(session.find("WAREHOUSE", names.warehouse), names.stamp, "WAREHOUSE", names.warehouse)
    # The roles go last: it is through them that SYSADMIN may drop the tables and views.
    plan.statements.append("USE ROLE SECURITYADMIN")
    for kind, members in (("USER", list(names.users.values())), ("ROLE", list(names.roles.values()))):
        for name in members:
            plan.decide(session.find(kind, name), names.stamp, kind, name)
    return plan


def _plan_database(session: Session, names: Objects, database: dict[str, Any], plan: Teardown) -> None:
    schemas = {row["name"]: row for row in session.rows(f"SHOW SCHEMAS IN DATABASE {quote(names.database)}")}

    def contents(schema: str) -> list[dict[str, Any]]:
        return session.rows(f"SHOW OBJECTS IN SCHEMA {quote(names.database, schema)}") if schema in schemas else []

    shared = bool(schemas.keys() - {*names.schemas, *_BUILT_IN_SCHEMAS} or contents("PUBLIC"))
    for schema in names.schemas:
        everything = contents(schema)
        ours = [row for row in everything if row["owner"] == names.roles["owner"]]
        if not plan.decide(
            schemas.get(schema), names.stamp, "SCHEMA", names.database, schema, shared=ours != everything
        ):
            shared = True
            for row in ours:
                plan.drop(
                    "DYNAMIC TABLE" if row.get("is_dynamic") == "Y" else row["kind"],
                    names.database,
                    schema,
                    row["name"],
                )
    plan.decide(database, names.stamp, "DATABASE", names.database, shared=shared)
