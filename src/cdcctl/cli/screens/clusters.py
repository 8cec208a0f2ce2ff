"""What a pipeline needs of a team's clusters."""

from cdcctl.cli.screens.console import say, show, table
from cdcctl.runtimes.workload import Findings, Needs


def show_needs(needs: Needs) -> None:
    for title, names in (("Topics", needs.topics), ("Subjects", needs.subjects), ("Connectors", needs.connectors)):
        say(f"\n{title}", style="bold")
        say("\n".join(names) or "None.")
    say(f"\nACLs for {needs.principals}", style="bold")
    rows = [(acl.resource, f"{acl.prefix}*", ", ".join(acl.operations)) for acl in needs.acls]
    show(table(["RESOURCE", "NAMES", "OPERATIONS"], rows))


def show_findings(findings: Findings) -> None:
    say()
    show(table(["CHECK", "RESULT", ""], [(c.name, c.status, c.detail) for c in findings.checks], state=1))


def show_warnings(findings: Findings) -> None:
    for check in (check for check in findings.checks if check.status in ("warning", "unknown")):
        say(f"Warning, {check.name}: {check.detail} {check.fix}".strip(), style="yellow", stderr=True)
