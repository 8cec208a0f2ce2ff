"""What `load` prints: a line a change when slow, and a live summary when fast."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from rich.live import Live

from cdcctl.cli.screens.console import console, counted, say
from cdcctl.demo.shop import Traffic

_FAST = 10
_KINDS = ("insert", "update", "delete")


def document(traffic: Traffic) -> dict[str, float]:
    counts = {f"{kind}s": traffic.counts[kind] for kind in _KINDS}
    return {
        "changes": traffic.counts.total(),
        **counts,
        "seconds": round(traffic.seconds, 3),
        "rate": round(traffic.rate, 2),
    }


def summary(traffic: Traffic) -> str:
    kinds = ", ".join(counted(traffic.counts[kind], kind) for kind in _KINDS)
    return (
        f"{counted(traffic.counts.total(), 'change')} in {traffic.seconds:.1f} s, {traffic.rate:,.1f} a second: {kinds}"
    )


@contextmanager
def telling(rate: float, *, quiet: bool) -> Iterator[Callable[[str, str, Traffic], None]]:
    screen = console(stderr=True)
    live = Live(console=screen, transient=True, auto_refresh=False) if screen.is_terminal and rate > _FAST else None
    told_at = 0.0

    def tell(kind: str, line: str, traffic: Traffic) -> None:
        nonlocal told_at
        if rate <= _FAST:
            say(f"{kind:7}{line}", stderr=quiet)
        elif traffic.seconds - told_at >= (0.25 if live else 5):
            told_at = traffic.seconds
            live.update(summary(traffic), refresh=True) if live else say(summary(traffic), stderr=True)

    with live or nullcontext():
        yield tell
