"""Holds statements to sqlfluff's grammar of Snowflake, which shares nothing with the parser under fakesnow."""

import re

from sqlfluff.core import FluffConfig, Linter

_checked = set()


def _words(statement):
    bare = re.sub(r"""'(?:\\.|[^'\\])*'|"[^"]*"|\b[cn]?[\d_][\w]*""", " ", statement)
    words = re.findall(r"\w+|::|\S", bare)
    return set(zip(words, words[1:], words[2:], strict=False)) or {tuple(words)}


def check(statements):
    """The parser is slow, so it skips a statement whose every three words in a row it has seen in shorter ones."""
    linter = Linter(config=FluffConfig(overrides={"dialect": "snowflake", "templater": "raw"}))
    faults = []
    for statement in sorted(statements, key=lambda text: (len(text), text)):
        if not _words(statement) <= _checked:
            _checked.update(_words(statement))
            faults += [
                f"{fault.desc()[:300]} in {statement[:200]}" for fault in linter.parse_string(statement).violations
            ]
    assert not faults, "\n".join(faults)
