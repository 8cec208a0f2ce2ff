"""Progress on stderr: spinners and bars on a terminal, plain lines off it."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from rich import progress as bars
from rich.text import Text

from cdcctl.cli.screens.console import console, say, visible
from cdcctl.progress import Progress


class _Amount(bars.DownloadColumn):
    def render(self, task: bars.Task) -> Text:
        return super().render(task) if task.total else Text()


class _Shown(Progress):
    def __init__(self, display: bars.Progress, *, log_steps: bool, confirm: Callable[[str], None] | None) -> None:
        self._display = display
        self._log_steps = log_steps
        self._confirm = confirm or super().confirm

    def confirm(self, question: str) -> None:
        if is_live := self._display.live.is_started:
            self._display.stop()
        self._confirm(question)
        if is_live:
            self._display.start()

    def say(self, message: str) -> None:
        say(message, stderr=True)

    @contextmanager
    def step(self, title: str, total_bytes: int | None = None) -> Iterator[Callable[[int], None]]:
        started, terminal = time.monotonic(), console(stderr=True).is_terminal
        if self._log_steps and not terminal:
            self.say(f"{title}...")
        task = self._display.add_task(visible(title), total=total_bytes)
        try:
            yield lambda count: self._display.advance(task, count)
        finally:
            self._display.remove_task(task)
        if self._log_steps and terminal:
            say(f"✓ {title} ({time.monotonic() - started:.0f} s)", style="dim", stderr=True)


@contextmanager
def shown(*, log_steps: bool = True, confirm: Callable[[str], None] | None = None) -> Iterator[Progress]:
    screen = console(stderr=True)
    columns = [bars.SpinnerColumn(), bars.TextColumn("{task.description}", markup=False), bars.BarColumn(20), _Amount()]
    display = bars.Progress(*columns, bars.TimeElapsedColumn(), console=screen, transient=True, redirect_stdout=False)
    with display if screen.is_terminal else nullcontext():
        yield _Shown(display, log_steps=log_steps, confirm=confirm)
