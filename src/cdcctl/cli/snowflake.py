"""`cdcctl snowflake`."""

from typing import TYPE_CHECKING, Annotated

import typer

from cdcctl.cli import options
from cdcctl.cli.options import DryRun, Json, Yes, examples
from cdcctl.cli.screens.console import emit, say, show, table

if TYPE_CHECKING:
    from cdcctl.warehouses.snowflake.access import Access

app = options.group("Set up, check and clean up a Snowflake account.")
Connection = Annotated[
    str | None, typer.Option(metavar="NAME", help="An administrator's connection in Snowflake's connections.toml.")
]


def access_here(connection: str | None = None) -> "Access":
    from cdcctl.warehouses.snowflake.access import Access

    return Access.here({"snowflake_connection": connection})


def sink_preview(name: str) -> dict[str, str] | None:
    """None for the name of another connector."""
    from cdcctl.lifecycle.pipeline import Pipeline
    from cdcctl.warehouses.snowflake import sink

    if name not in (each.alias for each in sink.SINKS):
        return None
    access = access_here()
    return sink.preview(Pipeline(access.home).runtime, access, name)


def _script(statements: list[str]) -> str:
    return "\n".join(f"{statement};" for statement in statements)


@app.command(epilog=examples("snowflake bootstrap --connection admin", "snowflake bootstrap --dry-run"))
def bootstrap(
    connection: Connection = None,
    replace_keys: Annotated[
        bool, typer.Option("--replace-keys", help="Take the service users over from another folder's keys.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print SQL for a worksheet, without logging in.")] = False,
    as_json: Json = False,
) -> None:
    """Make the database, warehouse, roles and service users, and log in with each key."""
    from cdcctl.cli.screens import progress
    from cdcctl.warehouses.snowflake import provisioning

    access = access_here(connection)
    if dry_run:
        statements = provisioning.statements(access)
        return emit({"would_run": statements}) if as_json else say(_script(statements))
    with progress.shown(log_steps=False) as shown:
        statements = provisioning.bootstrap(access, shown, replace_keys=replace_keys)
    if as_json:
        return emit({"account": access.account.host, "ran": statements})
    say(f"{access.objects.database}.{access.objects.schema} is ready in {access.account.host}, and both keys log in.")
    return say("Next: `cdcctl up --warehouse snowflake`.", stderr=True)


@app.command()
def check(as_json: Json = False) -> None:
    """Check the logins, the grants and for rejected rows. Exits 4 on a problem."""
    from cdcctl.cli.screens.source import show_checks
    from cdcctl.warehouses.snowflake import account_checks

    checks = account_checks.check(access_here())
    passed = all(found.status == "ok" for found in checks)
    emit({"ok": passed, "checks": checks}) if as_json else show_checks(checks)
    options.finish(passed=passed)


@app.command(epilog=examples("snowflake compact --dry-run", "snowflake compact --yes"))
def compact(yes: Yes = False, dry_run: DryRun = False, as_json: Json = False) -> None:
    """Delete the raw events that no view needs. No view's result changes."""
    from cdcctl.warehouses.snowflake import upkeep
    from cdcctl.warehouses.snowflake.access import Access

    home = options.pipeline().home
    access = Access(home, home.settings)
    if not dry_run:
        options.confirm(f"Delete the history of changes in {access.objects.raw_schema}?", yes=yes)
    counts = upkeep.compact(access, dry_run=dry_run)
    if as_json:
        return emit({"would_delete" if dry_run else "deleted": counts})
    return show(table(["VIEW", "RAW ROWS TO DELETE" if dry_run else "RAW ROWS DELETED"], counts.items(), right=[1]))


@app.command()
def suspend(dry_run: DryRun = False, as_json: Json = False) -> None:
    """Suspend the warehouse now. The sink needs none, and the next query wakes it."""
    from cdcctl.warehouses.snowflake import upkeep

    access = access_here()
    awake, name = upkeep.suspend(access, dry_run=dry_run), access.objects.warehouse
    if as_json:
        return emit({"warehouse": name, "would_suspend" if dry_run else "suspended": awake})
    return say(f"{'This would suspend' if dry_run else 'Suspended'} {name}." if awake else f"{name} was not running.")


@app.command(epilog=examples("snowflake teardown --dry-run", "snowflake teardown --connection admin --yes"))
def teardown(connection: Connection = None, yes: Yes = False, dry_run: DryRun = False, as_json: Json = False) -> None:
    """Drop what bootstrap made, with the pipeline's tables and views."""
    from cdcctl.warehouses.snowflake import provisioning

    access = access_here(connection)
    with access.admin() as session:
        plan = provisioning.plan_teardown(access, session)
        if plan.dropped and not dry_run:
            options.confirm(f"In {access.account.host}, drop {'; '.join(plan.dropped)}?", yes=yes)
            provisioning.run_as_admin(session, plan.statements)
    if as_json:
        return emit({"would_drop" if dry_run else "dropped": plan.dropped, "kept": plan.kept})
    if not plan.dropped:
        say("There is nothing to drop.", stderr=dry_run)
    else:
        say(_script(plan.statements) if dry_run else f"Dropped {'; '.join(plan.dropped)}.")
    for kept in plan.kept:
        say(f"Kept: {kept}.", stderr=dry_run)
    return None
