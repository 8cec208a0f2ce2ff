"""Whether a program can go on from the state that it has. That state is dropped only on the user's word."""

import re

from cdcctl.errors import CdcctlError
from cdcctl.folder.jobs import Design

RESULT = "its result"
_REFUSALS = {
    "Cannot map checkpoint/savepoint state": "an operator that has state is gone, or has another uid",
    "Max(imum)? parallelism mismatch|maximum parallelism .* has changed": "its maximum parallelism has changed",
    "StateMigrationException": "a state has another type",
}


class StateDoesNotFit(CdcctlError):
    def __init__(self, why: str) -> None:
        self.why = why
        super().__init__(
            f"It cannot go on from its state, since {why}.",
            "The state is kept. Submit code that fits it; or submit the file again, and agree to drop it.",
        )


def misfit(former: Design, design: Design) -> str | None:
    """State that is added fits."""
    for what, form in former.states.items():
        if what not in design.states:
            return f"{what} is gone"
        if design.states[what] != form:
            return f"{what} was {form}, and is {design.states[what]}"
    return "it has gained a result" if design.output and not former.output else None


def refused_by_flink(trace: str) -> StateDoesNotFit | None:
    return next((StateDoesNotFit(why) for sign, why in _REFUSALS.items() if re.search(sign, trace)), None)
