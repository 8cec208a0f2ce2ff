"""Errors that users meet. Each says what happened and what to do next, and carries its exit code."""


class CdcctlError(Exception):
    exit_code = 1

    def __init__(self, message: str, fix: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.fix = fix


class UsageError(CdcctlError):
    exit_code = 2


class Unreachable(CdcctlError):
    exit_code = 3


class Unhealthy(CdcctlError):
    """Also for a copy that differs, and for a wait that timed out."""

    exit_code = 4


class Fenced(CdcctlError):
    def __init__(self, place: str) -> None:
        self.place = place
        super().__init__(
            f"This pipeline is run from {place}, so this folder is fenced off.",
            "To run it from here instead, run `cdcctl up --take-over`, which stops it there.",
        )
