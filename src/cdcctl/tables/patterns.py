"""Patterns for tables and columns: `orders`, `sales.*`, `public."Mixed Case"`.

`*` and `?` are wildcards. Unquoted letters match either case; quoted text matches only itself.
Missing leading parts match anything.
"""

import difflib
import re
import shlex
from collections.abc import Iterable, Sequence
from functools import lru_cache

from cdcctl.errors import UsageError

_TOKEN = re.compile(r'"((?:[^"]|"")*)"|(.)', re.DOTALL)
_WILDCARDS = {"*": ".*", "?": "."}


@lru_cache(maxsize=4096)
def _compile(pattern: str, most_parts: int) -> list[re.Pattern[str]]:
    parts = [""]
    for token in _TOKEN.finditer(pattern.strip()):
        quoted, char = token.groups()
        if quoted is not None:
            parts[-1] += re.escape(quoted.replace('""', '"'))
        elif char == '"':
            raise UsageError(f"The pattern {pattern} has an open quote.", 'Close it; write "" for a quote in a name.')
        elif char == ".":
            parts.append("")
        elif char != "*" or not parts[-1].endswith(".*"):
            parts[-1] += _WILDCARDS.get(char) or f"(?i:{re.escape(char)})"
    if len(parts) > most_parts or not all(parts):
        form = ".".join(["schema", "table", "column"][:most_parts])
        raise UsageError(
            f"The pattern '{pattern}' is not of the form {form}.", "Put a name with a dot in double quotes."
        )
    return [re.compile(part, re.DOTALL) for part in parts]


def matches(pattern: str, *names: str) -> bool:
    parts = _compile(pattern, len(names))
    return all(part.fullmatch(name) for part, name in zip(parts, names[-len(parts) :], strict=True))


def names_last_part(pattern: str, column: str) -> bool:
    """Of a pattern for columns. A bare `*` names none."""
    last = _compile(pattern, 3)[-1]
    return last.pattern != _WILDCARDS["*"] and bool(last.fullmatch(column))


def any_matches(patterns: Iterable[str], *names: str) -> bool:
    return any(matches(pattern, *names) for pattern in patterns)


@lru_cache(maxsize=1 << 14)
def exactly(*names: str) -> str:
    """How to write a name for people, such that it is also a pattern for it."""
    return ".".join(name if re.fullmatch(r"[a-z_][a-z0-9_]*", name) else quote(name) for name in names)


def quote(*names: str) -> str:
    """A qualified SQL identifier."""
    return ".".join('"' + name.replace('"', '""') + '"' for name in names)


def literal(text: str) -> str:
    """A standard SQL string."""
    return "'" + text.replace("'", "''") + "'"


def some_of(labels: Sequence[str], most: int = 5) -> str:
    return ", ".join(labels[:most]) + (f" and {len(labels) - most} more" if len(labels) > most else "")


def resync_command(*labels: str) -> str:
    return shlex.join(["cdcctl", "table", "resync", *labels])


def require_match(pattern: str, names: list[tuple[str, ...]], where: str = "the source") -> None:
    if not any(matches(pattern, *name) for name in names):
        labels = [exactly(*name) for name in names]
        near = difflib.get_close_matches(pattern, labels, n=5, cutoff=0.3) or labels[:5]
        raise UsageError(
            f"The pattern {pattern} matches nothing in {where}.",
            f"It has, among others: {', '.join(near)}. A partition is followed through its parent."
            if near
            else "It has no tables.",
        )


def mend_command(label: str) -> str:
    return f"cdcctl table mend {shlex.quote(label)}"
