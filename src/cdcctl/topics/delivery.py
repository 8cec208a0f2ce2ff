"""A reader's place in a topic."""

from cdcctl.value import Value


class Delivery(Value):
    """How much of one topic is in the warehouse."""

    topic_id: str = ""
    # The next offset to read, and the one after the last record that was read.
    position: int = 0
    past_last_record: int = 0
    generation: int = 0
    serial: int = 0
    # Later serials that it has read too, and does not show yet.
    unshown: int = 0
    # Why this generation cannot be completed.
    fault: str | None = None
    # Why the table must stop, since a new copy would fare no better.
    halt: str | None = None
    # Columns that were turned into text for a value that their type could not hold.
    widened: list[str] = []
    # Whether a new copy, or a rebuilt job's result, is still filled out of sight.
    staged: bool = False
    # Why its consumer cannot read just now.
    error: str | None = None
    # Why its records wait in the topic: for a while, or until the user acts. It then goes on from there.
    waits_for: str | None = None
    blocked: str | None = None
