"""The `flink` commands' results, as documents and as text."""

from typing import Any

from rich.console import RenderableType

from cdcctl.cli.screens.console import size, table
from cdcctl.jobs.job_control import Explanation, Listed, Outcome


def _writes(job: Listed) -> str:
    return job.table or ", ".join(f"topic {topic}" for topic in job.topics)


def listing(jobs: list[Listed]) -> RenderableType:
    def note(job: Listed) -> str:
        slots = [f"slot {slot.name} holds {size(slot.retained_bytes)} of WAL" for slot in job.slots]
        return "; ".join(filter(None, [job.reason, *slots]))

    rows = [(job.name, job.state, job.dialect or "", _writes(job), ", ".join(job.key or []), note(job)) for job in jobs]
    return table(["JOB", "STATE", "DIALECT", "WRITES", "KEY", ""], rows, state=1)


def submitted(job: Listed, outcome: Outcome) -> str:
    how = {"built": "", "resumed": " the new code, from its former state", "unchanged": ", unchanged"}
    state = "has finished" if job.state == "stopped" else f"is running{how[outcome]}"
    if job.table:
        state += ", with Flink's meaning, since Postgres does not take its query" if job.dialect == "flink" else ""
        return f'{job.name} {state}. Try: cdcctl wait && cdcctl query "FROM {job.table}"'
    return f"{job.name} {state}." + (f" Try: cdcctl tail {job.name} --from-beginning" if len(job.topics) == 1 else "")


def explanation_document(explanation: Explanation) -> dict[str, Any]:
    output = explanation.design.output
    return {
        "name": explanation.name,
        "dialect": explanation.design.dialect,
        "reads": explanation.reads,
        "columns": {column.name: column.sql_type for column in output.columns} if output else None,
        "key": output.key if output else None,
        "topics": list(explanation.design.topics),
        "states": explanation.design.states,
        "plan": explanation.plan,
    }


def explanation_text(explanation: Explanation) -> str:
    output = explanation.design.output
    facts: dict[str, list[str]] = {
        "Dialect": [explanation.design.dialect or ""],
        "Reads": explanation.reads,
        "Topics": list(explanation.design.topics),
        "Keeps": list(explanation.design.states),
    }
    if output:
        facts["Columns"] = [f"{column.name} {column.sql_type}" for column in output.columns]
        facts["Key"] = output.key or ["none: the result is one row"]
    return "\n".join(
        [*(f"{name:8} {', '.join(items)}" for name, items in facts.items() if items), "", explanation.plan]
    )
