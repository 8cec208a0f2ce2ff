"""Why a query cannot be a job."""

from collections.abc import Iterator
from contextlib import contextmanager

from pglast import ast

from cdcctl.jobs.dialect.sql_text import NO_CLOCK, changes_by_itself

LIST = "docs/streaming-sql.md lists what a job can use"
AFTERWARDS = f"Leave it out of the job, and apply it when you query the result; {LIST}."


class Refusal(Exception):
    def __init__(self, cause: str, fix: str = AFTERWARDS) -> None:
        super().__init__(cause)
        self.cause = cause
        self.fix = fix
        # In the query's text.
        self.location: int | None = None


def unsupported(construct: str, fix: str = AFTERWARDS) -> Refusal:
    return Refusal(f"a job cannot use {construct}", fix)


def unrepeatable(what: str) -> Refusal:
    return Refusal(changes_by_itself(what), NO_CLOCK)


@contextmanager
def located(node: ast.Node) -> Iterator[None]:
    """Places a refusal at the innermost node that has a place."""
    try:
        yield
    except Refusal as refusal:
        if refusal.location is None:
            refusal.location = first_location(node)
        raise


def walk(node: object) -> Iterator[ast.Node]:
    if isinstance(node, ast.Node):
        yield node
    parts = [getattr(node, name) for name in node] if isinstance(node, ast.Node) else node
    for part in parts if isinstance(parts, list | tuple) else ():
        yield from walk(part)


def first_location(node: ast.Node) -> int | None:
    locations = (getattr(part, "location", None) for part in walk(node))
    return next((location for location in locations if location is not None and location >= 0), None)
