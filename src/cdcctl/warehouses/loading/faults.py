"""Why the loader cannot write. After each, all since the last commit is undone."""

from collections.abc import Callable

from cdcctl.errors import Unreachable


class RolledBack(Exception):
    """What was undone must be read again."""


class Diverged(Exception):
    """The table cannot be brought to equal its source from the topic, and needs a new copy."""


class Locked(Exception):
    """Someone else holds the table. It is tried again later, and the other tables go on."""


class Blocked(Exception):
    """The user must remove something first, as the text says. The table then goes on from where it was."""

    def __init__(self, cause: str, fix: str, is_over: Callable[[], bool]) -> None:
        super().__init__(f"{cause} Fix: {fix}")
        self.is_over = is_over


class Outage(Unreachable):
    """No table can be written. The warehouse is opened anew, until it can."""


MISSING_ROW = "a row that the source deleted was not in the warehouse"
