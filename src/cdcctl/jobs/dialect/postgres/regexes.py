"""Translates Postgres's regular expressions into Java's. The source says which characters each class stands for."""

import re
from collections.abc import Sequence

from cdcctl.jobs.dialect.postgres import collations
from cdcctl.jobs.dialect.postgres.catalog import Catalog
from cdcctl.jobs.dialect.postgres.expression import Expr, constant
from cdcctl.jobs.dialect.postgres.refusal import unsupported
from cdcctl.tables.patterns import literal

_PARTS = re.compile(
    r"""(?P<set>\[\^?+\]?+(?:\[:\w+:\]|\\[^0-9xuU]|(?!\[[.=:])[^\]\\])*+\]|\\[dDsSwWtnrfv])
      | (?P<repeat>[*+?]|\{\d+(?:,\d*)?\})
      | (?P<group>\((?:\?:|(?![?*]))|\)|\|)
      | (?P<anchor>[$^]|\\[AZ]) | (?P<edge>\\[mMy]) | (?P<any>\.)
      | \\(?P<escaped>[\ -/:-@\[-`{-~]) | (?P<letter>[^\\(\[])""",
    re.VERBOSE | re.DOTALL,
)
_EDGES = {"m": "(?<!{0})(?={0})", "M": "(?<={0})(?!{0})", "y": "(?:(?<!{0})(?={0})|(?<={0})(?!{0}))"}
_RANGES = """
    SELECT min(n), max(n) FROM (SELECT n, n - row_number() OVER (ORDER BY n) AS run FROM {characters} WHERE {test}) t
    GROUP BY run ORDER BY 1"""
_LAST_CHARACTER = 0x10FFFF


def _matched_by(catalog: Catalog, atom: str, collation: str, *, any_case: bool) -> str:
    test = f"chr(n) COLLATE {collation} {'~*' if any_case else '~'} {literal(f'^{atom}$')}"
    ranges = catalog.rows(_RANGES.format(characters=collations.CHARACTERS, test=test))
    spelt = (f"\\x{{{a:x}}}-\\x{{{_LAST_CHARACTER if b == collations.LAST_PROBED else b:x}}}" for a, b in ranges)
    return f"[{''.join(spelt)}]" if ranges else r"[\x00]"


def translate(catalog: Catalog, args: Sequence[Expr], *, any_case: bool, extracts: bool) -> Expr:
    """`args` start with the text and the pattern. Where it `extracts`, it matters which of several matches is found.

    Postgres takes the longest match and Java the first. Those are the same if only single characters repeat.
    """
    pattern, collation = args[1].detail, collations.name_of(args)
    if args[1].op != "constant" or pattern is None:
        raise unsupported("a regular expression that is no constant", "Write the pattern in quotes, or use LIKE.")
    collations.require_utf8(catalog, "a regular expression")
    catalog.evaluate(f"'' ~ {literal(pattern)}")
    java, at, previous = [], 0, ""
    while at < len(pattern):
        part = _PARTS.match(pattern, at)
        kind, text = (part.lastgroup or "", part[0]) if part else ("", pattern[at : at + 3])
        is_lazy = kind == "repeat" and previous in ("repeat", "")
        if not part or is_lazy or max(map(ord, text)) >= collations.LAST_PROBED:
            raise unsupported(f"{text} in a regular expression", "Use classes, groups, anchors and greedy repeats.")
        if extracts and (text == "|" or (kind == "repeat" and previous == ")")):
            raise unsupported(
                "| or a repeated group in a pattern that extracts or replaces",
                "Repeat only single characters and classes, or choose among several patterns with CASE.",
            )
        if kind == "set" or (kind == "letter" and any_case and text.lower() != text.upper()):
            java.append(_matched_by(catalog, text, collation, any_case=any_case))
        elif kind == "edge":
            java.append(_EDGES[text[1]].format(_matched_by(catalog, r"\w", collation, any_case=False)))
        elif kind == "anchor":
            java.append(r"\A" if text in ("^", r"\A") else r"\z")
        else:
            java.append(f"\\x{{{ord(text[-1]):x}}}" if kind in ("letter", "escaped") else text)
        at, previous = part.end(), text if text == ")" else kind
    # A character beyond 16 bits in the pattern makes Java step through the text by code points.
    return constant("(?:" + "".join(java) + ")(?:\U0010ffff){0}")
