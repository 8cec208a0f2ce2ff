"""The source's checks, and the plan of a first `up`."""

from typing import Any

from cdcctl.checks import Check
from cdcctl.cli.screens.console import counted, say, show, size, table, visible
from cdcctl.clients import postgres
from cdcctl.lifecycle.changes import Change
from cdcctl.lifecycle.pipeline import runtime_class
from cdcctl.lifecycle.plans import Plan
from cdcctl.tables.patterns import some_of

_MOST_TABLES = 30
_ACTIONS = {"copy": "copy again"}


def show_checks(checks: list[Check], *, stderr: bool = False) -> None:
    show(
        table(["CHECK", "RESULT", ""], [(check.name, check.status, check.detail) for check in checks], state=1),
        stderr=stderr,
    )
    for check in (check for check in checks if check.fix):
        say(f"\n-- {visible(check.name)}", style="bold", stderr=stderr)
        say(check.fix, stderr=stderr)


def plan_document(plan: Plan) -> dict[str, Any]:
    return {
        "source": postgres.describe(plan.source) if plan.source else "demo",
        "runtime": plan.settings.runtime,
        "first": plan.first,
        "warehouses": plan.settings.warehouse,
        "differs": plan.first or bool(plan.changes),
        "changes": plan.changes,
        "tables": plan.tables,
        "disk_needed_bytes": plan.disk_needed,
        "creates": plan.creates,
        "exposes": [{"column": column, "hashed": how == "hash"} for column, how in plan.exposes.items()],
        "checks": plan.checks,
        "monthly_cost": plan.estimate,
    }


def exposure(plan: Plan) -> str:
    named = [f"{column} {'as a hash' if how == 'hash' else 'in the clear'}" for column, how in plan.exposes.items()]
    return f"These settings no longer hide all that was hidden: they copy {', '.join(named)}."


def show_namesakes(plan: Plan, *, stderr: bool) -> None:
    if plan.namesakes:
        named = ", ".join(plan.namesakes)
        say(f"These have the name of a hidden column, and are not hidden: {named}.", style="yellow", stderr=stderr)


def show_changes(plan: Plan, *, stderr: bool) -> None:
    def sized(change: Change) -> str:
        return "" if change.rows is None else f"about {counted(change.rows, 'row')}, {size(change.bytes)}"

    for change in plan.changes:
        notes = "; ".join(filter(None, [change.detail, sized(change)]))
        line = f"  {_ACTIONS.get(change.action, change.action)} {_named(change)}{': ' * bool(notes)}{notes}"
        say(line, style="yellow" if change.action in ("remove", "expose", "purge") else None, stderr=stderr)


def _named(change: Change) -> str:
    return f"the {change.kind}{' of' * (change.kind in ('rows', 'history'))} {change.name}"


def taking_away(changes: list[Change]) -> str:
    return f"This would {some_of([f'{change.action} {_named(change)}' for change in changes])}."


def show_cost(plan: Plan, *, stderr: bool) -> None:
    if plan.estimate:
        say(plan.estimate.description, stderr=stderr)


def show_plan(plan: Plan, *, stderr: bool) -> None:
    source = postgres.describe(plan.source) if plan.source else "the demo shop"
    if not plan.first:
        say(
            f"Plan: go on copying {source}, {'with these changes' if plan.changes else 'with no change'}.",
            stderr=stderr,
        )
        show_changes(plan, stderr=stderr)
        show_cost(plan, stderr=stderr)
        show_namesakes(plan, stderr=stderr)
        return
    say(f"Plan: copy {source} into {' and '.join(plan.settings.warehouse)}", style="bold", stderr=stderr)
    say(f"The services will run {runtime_class(plan.settings.runtime).description}.", stderr=stderr)
    show_cost(plan, stderr=stderr)
    followed = [item for item in plan.tables if not item.stopped]
    if plan.source:
        largest = sorted(followed, key=lambda item: -item.bytes)[:_MOST_TABLES]
        show(
            table(
                ["TABLE", "ROWS", "SIZE"],
                [(item.name, f"{item.rows:,}", size(item.bytes)) for item in largest],
                right=(1, 2),
            ),
            stderr=stderr,
        )
        rows = sum(item.rows for item in followed)
        say(
            f"{counted(len(followed), 'table')}, about {counted(rows, 'row')}, {size(plan.source_bytes)}.",
            stderr=stderr,
        )
    say(f"It needs about {size(plan.disk_needed)} of disk in {plan.home.path}.", stderr=stderr)
    say(f"It will create: {'; '.join(plan.creates)}.", stderr=stderr)
    if jobs := plan.named("add", "job"):
        say(f"It will start the jobs {', '.join(jobs)}.", stderr=stderr)
    for item in (item for item in plan.tables if item.stopped):
        say(f"{item.name} will be stopped. {item.stopped}", style="yellow", stderr=stderr)
    show_namesakes(plan, stderr=stderr)
    for check in (check for check in plan.checks if check.status in ("warning", "unknown")):
        say(f"Warning, {check.name}: {check.detail}", style="yellow", stderr=stderr)
