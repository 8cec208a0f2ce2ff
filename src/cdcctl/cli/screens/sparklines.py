"""The last minutes of each figure, as a line of blocks."""

from collections.abc import Callable, Sequence

from rich.console import RenderableType

from cdcctl.cli.screens.console import table
from cdcctl.monitoring.trends import Point

_BLOCKS = "▁▂▃▄▅▆▇█"
_CELLS, _CELL_SECONDS = 36, 5
# A point tells of the time since the one before it, which for the keeper's is a few cells.
_REACH_SECONDS = 20


def _duration(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:,.1f} s"


_ROWS: dict[str, tuple[str, Callable[[float], str]]] = {
    "changes": ("changes", lambda rate: f"{rate:,.1f}/s"),
    "copied rows": ("copied", lambda rate: f"{rate:,.0f}/s"),
    "latency": ("latency_mean", _duration),
    "freshness": ("freshness", _duration),
    "lag": ("lag", lambda records: f"{records:,.0f}"),
}


def line(values: Sequence[float | None]) -> str:
    """Scaled from zero to the highest. What is unknown is blank."""
    top = max(filter(None, values), default=1)
    return "".join(" " if value is None else _BLOCKS[round(value / top * (len(_BLOCKS) - 1))] for value in values)


def _cells(points: list[Point]) -> list[Point | None]:
    starts = (points[-1].at - back * _CELL_SECONDS for back in reversed(range(_CELLS)))
    return [next((point for point in points if 0 <= point.at - start < _REACH_SECONDS), None) for start in starts]


def chart(kind: str, points: list[Point]) -> RenderableType:
    cells, rows = _cells(points), []
    for name, (field, spelt) in _ROWS.items():
        values = [getattr(cell, field) if cell else None for cell in cells]
        peak = max((value for value in values if value is not None), default=None)
        idle = name == "latency" and values[-1] is None and points[-1].changes is not None
        now = "no changes" if idle else "unknown" if values[-1] is None else spelt(values[-1])
        if peak or field != "copied":
            rows.append((name, line(values), now, None if peak is None else spelt(peak)))
    return table([kind.upper(), f"LAST {_CELLS * _CELL_SECONDS // 60} MINUTES", "NOW", "PEAK"], rows, right=(2, 3))
