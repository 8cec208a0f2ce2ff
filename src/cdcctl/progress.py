"""How slow work tells of itself without printing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from cdcctl.errors import UsageError


class Progress:
    """Silent by itself; the terminal has its own."""

    def say(self, message: str) -> None:
        """A line that stays."""

    def confirm(self, question: str) -> None:
        """Raises unless the user agrees."""
        raise UsageError(f"{question} There is no one to ask.")

    @contextmanager
    def step(self, title: str, total_bytes: int | None = None) -> Iterator[Callable[[int], None]]:
        """Work under way. What it yields adds to the bytes done."""
        yield lambda _: None
