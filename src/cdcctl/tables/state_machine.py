"""A table's life, as one pure state machine. Only `advance` changes it, and only `CopyRequested` starts a copy.

So every copy passes the same guards: the budget for healing, and the stop that protects a warehouse which may hold the
only copy of some rows. docs/architecture.md has the diagram.
"""

from dataclasses import dataclass
from typing import Literal

from cdcctl.tables.patterns import resync_command
from cdcctl.value import Value

TableStatus = Literal["followed", "stopped", "dropped", "removed"]
HEALING_INTERVAL_SECONDS = 3600
MOST_ATTEMPTS = 8
_ASKED = "a new copy was asked for"


class Life(Value):
    status: TableStatus = "followed"
    # Why it is not followed.
    reason: str | None = None
    # A stop that only the user lifts.
    stop_reason: str | None = None
    # Why a copy is due, and whether that mends a fault, and so must keep within the budget.
    copy_reason: str | None = "it is new"
    healing: bool = False
    healed_at: float | None = None
    # Whether it would do to send the rows that differ, in place of that copy.
    mendable: bool = False
    # Copies begun since the table was last whole and current.
    attempts: int = 0
    # Of the last copy that began, and of the last that reached the warehouse whole.
    generation: int = 0
    whole_generation: int = 0
    copies: int = 0

    @property
    def whole(self) -> bool:
        return self.copy_reason is None and 0 < self.generation == self.whole_generation


@dataclass(frozen=True)
class Found:
    """The source has the table, the user wants it, and nothing is in its way."""


@dataclass(frozen=True)
class Left:
    """It has an obstacle, is gone from the source, or is no longer wanted."""

    status: Literal["stopped", "dropped", "removed"]
    reason: str | None


@dataclass(frozen=True)
class Failed:
    """The connector or the warehouse cannot carry its rows, and a new copy would fare no better."""

    reason: str


@dataclass(frozen=True)
class SourceReplaced:
    """The warehouse may now hold the only copy of its rows."""

    reason: str


@dataclass(frozen=True)
class Outdated:
    """It needs a new copy: for a `fault`, or else for a migration or a reader. If `mendable`, less may do."""

    reason: str
    fault: bool = False
    mendable: bool = False


@dataclass(frozen=True)
class ResyncAsked:
    """By the user, and no one else: it lifts a stop."""


@dataclass(frozen=True)
class MendAsked:
    """By the user too, and it lifts a stop too."""


@dataclass(frozen=True)
class MendRequested:
    """The keeper is ready to send the command that goes on after a gap. It may only if no copy is then due."""


@dataclass(frozen=True)
class CopyRequested:
    """The keeper is ready to send the command. It may only if the generation then goes up."""

    label: str
    bytes: int
    budget_gb: float
    now: float
    # Of dropped partitions.
    keeps_rows: bool = False


@dataclass(frozen=True)
class CommandLost:
    """The last command never reached the source's log, so this is what holds."""

    before: Life


@dataclass(frozen=True)
class CopyArrived:
    generation: int


@dataclass(frozen=True)
class Current:
    """A barrier found it live, with all of its records in the warehouse."""


@dataclass(frozen=True)
class Purged:
    whole: bool


@dataclass(frozen=True)
class DrillEnded:
    """A drill's fault must not use up the budget for a real one."""


TableEvent = (
    Found
    | Left
    | Failed
    | SourceReplaced
    | Outdated
    | ResyncAsked
    | MendAsked
    | MendRequested
    | CopyRequested
    | CommandLost
    | CopyArrived
    | Current
    | Purged
    | DrillEnded
)


def advance(life: Life, event: TableEvent) -> Life:
    match event:
        case Found():
            if life.stop_reason:
                return advance(life, Left("stopped", life.stop_reason))
            is_news = (life.status, life.reason) != ("followed", None)
            return life.but(status="followed", reason=None) if is_news else life
        case Left(status, reason):
            copy_reason = life.copy_reason or "it was not followed for a time"
            return life.but(status=status, reason=reason, copy_reason=copy_reason, healing=False)
        case Failed(reason):
            return life.but(stop_reason=reason)
        case SourceReplaced(reason):
            # A table that was dropped or removed may come back, and its rows are as much the only copy.
            stopped = life.but(stop_reason=reason)
            return advance(stopped, Found()) if life.status in ("followed", "stopped") else stopped
        case Outdated(reason, fault, mendable):
            if life.copy_reason:
                return life.but(mendable=life.mendable and mendable)
            return life.but(copy_reason=reason, healing=fault and life.whole, mendable=mendable and life.whole)
        case ResyncAsked():
            return life.but(copy_reason=_ASKED, stop_reason=None, healing=False, mendable=False, attempts=0)
        case MendAsked():
            asked = advance(life, Outdated("mending was asked for", mendable=True))
            return asked.but(stop_reason=None, healing=False, attempts=0)
        case MendRequested():
            if life.status != "followed" or life.stop_reason or not life.mendable or life.attempts >= MOST_ATTEMPTS:
                return life
            return life.but(attempts=life.attempts + 1, copy_reason=None, healing=False, mendable=False)
        case CopyRequested():
            return _begin_copy(life, event)
        case CommandLost(before):
            life = life.but(generation=before.generation, attempts=before.attempts, healed_at=before.healed_at)
            if life.copy_reason:
                return life.but(mendable=life.mendable and (before.mendable or not before.copy_reason))
            return life.but(copy_reason=before.copy_reason, healing=before.healing, mendable=before.mendable)
        case CopyArrived(generation):
            is_news = generation != life.whole_generation
            return life.but(whole_generation=generation, copies=life.copies + 1) if is_news else life
        case Current():
            return life.but(attempts=0) if life.attempts else life
        case Purged(whole):
            life = life.but(copy_reason="its old values were purged", healing=False, mendable=False, attempts=0)
            return life.but(status="removed", reason=None, stop_reason=None) if whole else life
        case DrillEnded():
            return life.but(healed_at=None)


def _begin_copy(life: Life, request: CopyRequested) -> Life:
    if life.status != "followed" or life.stop_reason or life.copy_reason is None:
        return life
    if stop_reason := over_budget(life, request):
        return advance(life.but(stop_reason=stop_reason), Found())
    return life.but(
        generation=life.generation + 1,
        attempts=life.attempts + 1,
        healed_at=request.now if life.healing else life.healed_at,
        copy_reason=None,
        healing=False,
        mendable=False,
    )


def over_budget(life: Life, request: CopyRequested) -> str | None:
    """Why the copy that is due may not begin, with the fix."""
    obstacle, fix = _obstacle(life, request), f"Fix: `{resync_command(request.label)}`."
    return obstacle and f"It needs a new copy, since {life.copy_reason}, but {obstacle}. {fix}"


def _obstacle(life: Life, request: CopyRequested) -> str | None:
    if request.keeps_rows and life.copy_reason != _ASKED:
        return "that would remove the rows that it keeps of dropped partitions, so save those first"
    if life.attempts >= MOST_ATTEMPTS:
        return f"its last {life.attempts} copies did not finish"
    if life.healing and request.bytes > request.budget_gb * 1e9:
        return f"it is larger than CDCCTL_HEAL_MAX_GB, {request.budget_gb:g} GB"
    if life.healing and life.healed_at and request.now - life.healed_at < HEALING_INTERVAL_SECONDS:
        return "it was copied for a fault less than an hour ago"
    return None
