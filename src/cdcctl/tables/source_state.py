"""What tells the source from another one, and from an earlier self."""

from pydantic import BaseModel

from cdcctl.hosts import Address
from cdcctl.value import Value


class SourceState(Value):
    system_id: str
    database_oid: int
    timeline: int
    started_at: str
    lsn: int
    slot_restart_lsn: int | None

    @property
    def identity(self) -> str:
        """Of the log that it writes."""
        return f"{self.system_id}/{self.timeline}"


def has_failed_over(before: SourceState, now: SourceState) -> bool:
    """Or was restored: either begins a timeline."""
    return (before.system_id, before.database_oid) == (
        now.system_id,
        now.database_oid,
    ) and before.timeline != now.timeline


def why_not_the_same(before: SourceState, now: SourceState) -> str | None:
    if (before.system_id, before.database_oid) != (now.system_id, now.database_oid):
        return "the source was replaced by another database"
    slot_went_back = now.slot_restart_lsn is not None and now.slot_restart_lsn < (before.slot_restart_lsn or 0)
    restarted = before.started_at != now.started_at
    if now.lsn < before.lsn or (restarted and slot_went_back):
        return "the source was restored to an earlier point"
    return None


def may_be_restored(before: SourceState, now: SourceState) -> bool:
    """Backups hold no slots, so a server that comes back without its slot may come from one."""
    return before.started_at != now.started_at and before.slot_restart_lsn is not None


class LastSeen(BaseModel):
    """Apart from the pipeline's state, which is large, since this changes in every round."""

    source: SourceState | None = None
    address: Address | None = None
    # The pipeline's state's descriptions take in all that transactions before this one did.
    described_before: int | None = None
