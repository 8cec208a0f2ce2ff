"""SQL as tokens that know their lines. It is enough to split and respell a file; Flink does the parsing."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from cdcctl.errors import UsageError

_TOKEN = re.compile(
    r"""(?P<hint>/\*\+.*?\*/)|(?P<comment>--[^\n]*|/\*.*?\*/)|(?P<string>'(?:[^']++|'')*+')"""
    r"""|(?P<quoted>`(?:[^`]++|``)*+`|"(?:[^"]++|"")*+")|(?P<open>['`"]|/\*)|(?P<word>[\w$]+)"""
    r"|(?P<sign>[^\s\ufeff\u200b])",
    re.DOTALL,
)
NO_CLOCK = "Keep the time in the result, and compare it with the clock when you query that."


def changes_by_itself(what: str) -> str:
    return f"{what} changes by itself, and a row of the result is worked out only when its inputs change"


class Mistake(UsageError):
    """In a job's file."""

    # Whether Flink could not even parse the text, or find what it names.
    is_about_names = False

    def __init__(self, file: str, line: int | None, cause: str, fix: str = "") -> None:
        self.cause = cause
        super().__init__(f"{file}{f', line {line}' if line else ''}: {cause}", fix)


@dataclass(frozen=True)
class Token:
    kind: str
    text: str
    line: int
    after_space: bool

    @property
    def keyword(self) -> str:
        """How a word or a sign is compared. Quoted text is never a keyword."""
        return self.text.upper() if self.kind in ("word", "sign") else ""

    @property
    def value(self) -> str:
        """A name or a string, without its quotes."""
        mark = self.text[0]
        return self.text[1:-1].replace(mark * 2, mark) if self.kind in ("string", "quoted") else self.text

    def spelt(self, text: str) -> "Token":
        return replace(self, text=text)


Tokens = Sequence[Token]


def tokenize(sql: str, file: str = "The query") -> list[Token]:
    tokens: list[Token] = []
    line, end = 1, 0
    for found in _TOKEN.finditer(sql):
        line += sql.count("\n", end, found.start())
        if found["open"]:
            raise Mistake(
                file, line, f"the {found[0]} here is never closed.", "Close it. Within quotes, write the quote twice."
            )
        after_comment = bool(tokens) and tokens[-1].kind == "comment"
        tokens.append(Token(found.lastgroup or "", found[0], line, found.start() > end or after_comment))
        line, end = line + found[0].count("\n"), found.end()
    return tokens


def statements(tokens: Tokens) -> list[list[Token]]:
    """Split at semicolons, without comments."""
    found: list[list[Token]] = [[]]
    for token in tokens:
        if token.keyword == ";":
            found.append([])
        elif token.kind != "comment":
            found[-1].append(token)
    return [statement for statement in found if statement]


def render(tokens: Iterable[Token]) -> str:
    """Each token is on its own line again, so that Flink's line numbers are the file's."""
    parts, line = [], 1
    for token in tokens:
        parts += ["\n" * (token.line - line) or " " * token.after_space, token.text]
        line = max(line, token.line) + token.text.count("\n")
    return "".join(parts)


def keyword_at(tokens: Tokens, place: int) -> str:
    return tokens[place].keyword if 0 <= place < len(tokens) else ""


def closing(tokens: Tokens, opening: int) -> int:
    """The place of the parenthesis that closes this one; without one, the last place."""
    depth = 0
    for place in range(opening, len(tokens)):
        depth += {"(": 1, ")": -1}.get(tokens[place].keyword, 0)
        if depth == 0:
            return place
    return len(tokens) - 1


def outside_parentheses(tokens: Tokens, start: int = 0, *, only_subqueries: bool = False) -> Iterator[int]:
    """The places from `start` on, but for those in parentheses that open after it."""
    place = start
    while place < len(tokens):
        yield place
        subquery = keyword_at(tokens, place + 1) in ("SELECT", "WITH")
        if tokens[place].keyword == "(" and (subquery or not only_subqueries):
            place = closing(tokens, place)
        place += 1
