"""What drills found."""

from typing import TYPE_CHECKING

from cdcctl.cli.screens.console import emit, show, table

if TYPE_CHECKING:
    from cdcctl.demo.drills.chaos import Outcome
    from cdcctl.demo.drills.steps import Step


def _verdict(passed: bool) -> str:
    return "passed" if passed else "FAILED"


def show_steps(steps: "list[Step]", *, as_json: bool) -> bool:
    passed = all(step.passed for step in steps)
    rows = [
        ("", "", line) if place else (step.name, _verdict(step.passed), line)
        for step in steps
        for place, line in enumerate(step.detail.split("\n"))
    ]
    emit({"passed": passed, "steps": steps}) if as_json else show(table(["STEP", "RESULT", ""], rows, state=1))
    return passed


def show_outcomes(outcomes: "list[Outcome]", seed: int, *, as_json: bool) -> bool:
    passed = all(outcome.passed for outcome in outcomes)
    rows = [
        (
            item.drill,
            _verdict(item.passed),
            item.written,
            item.lost,
            item.doubled,
            item.torn_reads,
            item.new_copies,
            item.seconds_to_recover,
            item.detail,
        )
        for item in outcomes
    ]
    headers = ["DRILL", "RESULT", "WRITTEN", "LOST", "DOUBLED", "TORN READS", "NEW COPIES", "SECONDS TO RECOVER", ""]
    emit({"passed": passed, "seed": seed, "drills": outcomes}) if as_json else show(
        table(headers, rows, right=(2, 3, 4, 5, 6, 7), state=1)
    )
    return passed
