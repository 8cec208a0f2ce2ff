"""`cdcctl snowflake`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from cdcctl.cli import options
from cdcctl.cli.options import DryRun, Json, Yes, examples
from cdcctl.cli.screens.console import counted, emit, say, show, table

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
    say(f"{access.objects.database}.{access.objects.schema} is ready in {access.account.host}, and each key logs in.")
    return say("Next: `cdcctl up --warehouse snowflake`.", stderr=True)


@app.command()
def check(as_json: Json = False) -> None:
    """Try the logins, the grants, ingestion and every kind of statement, on scratch objects. Exits 4 on a problem."""
    from cdcctl.cli.screens.source import show_checks
    from cdcctl.warehouses.snowflake import account_checks

    checks = account_checks.check(access_here())
    passed = all(found.status == "ok" for found in checks)
    emit({"ok": passed, "checks": checks}) if as_json else show_checks(checks)
    options.finish(passed=passed)


@app.command(epilog=examples("snowflake compact --dry-run", "snowflake compact --yes"))
def compact(yes: Yes = False, dry_run: DryRun = False, as_json: Json = False) -> None:
    """Merge the raw rows into the typed tables now, and delete them. No view's result changes."""
    from cdcctl.warehouses.snowflake import compaction
    from cdcctl.warehouses.snowflake.access import Access

    home = options.pipeline().home
    access = Access(home, home.settings)
    if not dry_run:
        options.confirm(f"Merge the raw rows in {access.objects.raw_schema}, and delete them?", yes=yes)
    counts = compaction.compact(access, dry_run=dry_run)
    if as_json:
        return emit({"would_delete" if dry_run else "deleted": counts})
    return show(table(["VIEW", "RAW ROWS TO DELETE" if dry_run else "RAW ROWS DELETED"], counts.items(), right=[1]))


@app.command("cost", epilog=examples("snowflake cost --connection admin", "snowflake cost --days 7"))
def show_cost(
    days: Annotated[int, typer.Option(min=1, max=365, help="How far back to look.")] = 30,
    connection: Connection = None,
    as_json: Json = False,
) -> None:
    """Show the credits that the warehouse and ingestion have taken, by query tag."""
    from cdcctl.warehouses.snowflake import cost

    access = access_here(connection)
    spent, estimate = cost.spending(access, days), cost.estimate(access.settings)
    if as_json:
        return emit(asdict(spent) | {"unattributed": spent.unattributed, "monthly_cost": estimate})
    credits = {
        **{f"{spent.warehouse}: {tag}": amount for tag, amount in spent.by_tag.items()},
        f"{spent.warehouse}: idle, and short statements": spent.unattributed,
        "cloud services, before Snowflake's rebate": spent.cloud_services,
        "ingestion": spent.ingestion,
    }
    credits["total"] = sum(credits.values())
    rows = [(name, f"{amount:,.2f}") for name, amount in credits.items()]
    show(table([f"IN {counted(days, 'day').upper()}", "CREDITS"], rows, right=[1]))
    return say(f"Snowflake's figures are up to 12 hours behind. {estimate.description}", stderr=True)


@app.command()
def suspend(dry_run: DryRun = False, as_json: Json = False) -> None:
    """Suspend the warehouse now. The sink needs none, and the next query wakes it."""
    from cdcctl.warehouses.snowflake import cost

    access = access_here()
    awake, name = cost.suspend(access, dry_run=dry_run), access.objects.warehouse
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
            options.confirm(
                f"In {access.account.host}, drop {'; '.join(plan.dropped)}, with all that they hold?", yes=yes
            )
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
