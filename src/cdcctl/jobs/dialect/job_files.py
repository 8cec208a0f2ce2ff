"""Reads a job's file: one SELECT, or a script of Flink's own statements."""

import itertools
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache

import pglast
from pglast.parser import ParseError

from cdcctl.errors import UsageError
from cdcctl.jobs.dialect import dialects
from cdcctl.jobs.dialect.flink_sql import Input
from cdcctl.jobs.dialect.sql_text import (
    NO_CLOCK,
    Mistake,
    Token,
    Tokens,
    changes_by_itself,
    closing,
    keyword_at,
    outside_parentheses,
    statements,
    tokenize,
)

MOST_NAME_LETTERS = 60
_KEY_COMMENT = re.compile(r"--\s*key\s*:(.*)", re.IGNORECASE)
# Web pages and word processors leave these between words, and Postgres would take them for letters.
_PASTED_SPACES = re.compile(
    r"""(?P<kept>--[^\n]*|/\*.*?\*/|\b[eE]'(?:[^'\\]|\\.)*+'|(?P<mark>['"`]|\$\w*\$).*?(?P=mark))"""
    r"""|[^\S\t\n\r ]|[\u200b\ufeff]""",
    re.DOTALL,
)
_QUERY_STARTS = {"SELECT", "WITH", "TABLE", "("}
_SETUP_STARTS = {"CREATE", "SET", "RESET", "USE", "ALTER", "DROP", "ADD", "LOAD", "UNLOAD"}
_SET_WRAPPERS = (["BEGIN", "STATEMENT", "SET"], ["EXECUTE", "STATEMENT", "SET", "BEGIN"], ["END"])
_CLOCKS = {"CURRENT_DATE", "CURRENT_TIME", "CURRENT_TIMESTAMP", "LOCALTIME", "LOCALTIMESTAMP"}
_UNREPEATABLE_CALLS = {"NOW", "RAND", "RAND_INTEGER", "UUID", "PROCTIME", "CURRENT_ROW_TIMESTAMP"}
_KEEPS_ROWS = {"DISTINCT", "GROUP", "JOIN", "OVER", "LIMIT", "FETCH", "OFFSET", "UNION", "INTERSECT", "EXCEPT", "TABLE"}
_ONE_OR_THE_OTHER = "A file holds one SELECT, or else CREATE, SET and INSERT statements."


@dataclass(frozen=True)
class Select:
    sql: str
    file: str
    # Whether Postgres's grammar takes it. Its names and types may still be Flink's alone.
    has_postgres_syntax: bool
    # From a `-- key:` comment.
    key: list[str] | None
    key_line: int | None

    @cached_property
    def tokens(self) -> Tokens:
        """As Flink reads it."""
        tokens = statements(tokenize(self.sql, self.file))[0]
        for place, token in enumerate(tokens):
            if token.keyword in _CLOCKS or (
                token.keyword in _UNREPEATABLE_CALLS and keyword_at(tokens, place + 1) == "("
            ):
                raise Mistake(self.file, token.line, f"{changes_by_itself(token.text)}.", NO_CLOCK)
        return tokens

    def check_names(self, names: Sequence[str]) -> None:
        """Of the result's columns."""
        for place, name in enumerate(names):
            if name.lower().startswith("_cdc") or name.lower() in map(str.lower, names[:place]):
                which = "a" if name.lower().startswith("_cdc") else "a second"
                raise Mistake(
                    self.file, None, f"the warehouse cannot have {which} column named {name}.", "Rename it with AS."
                )

    def choose_key(self, names: Sequence[str], derived: list[str] | None) -> list[str]:
        by_name = {name.lower(): name for name in names}
        for name in (name for name in self.key or () if name.lower() not in by_name):
            cause = f"the key column '{name}' is not in the result."
            raise Mistake(self.file, self.key_line, cause, f"Its columns are {', '.join(names)}.")
        if self.key:
            return list(dict.fromkeys(by_name[name.lower()] for name in self.key))
        if derived is None:
            raise Mistake(
                self.file,
                None,
                "cdcctl cannot tell which columns identify a row of the result.",
                "Select its tables' keys too, or name unique columns in a comment line such as `-- key: order_id`.",
            )
        return derived

    @property
    def is_total(self) -> bool:
        """Whether it aggregates without GROUP BY, and so has no key and at most one row."""
        words = self._own_words()
        aggregates = any(word in dialects.AGGREGATES and after == "(" for word, after in itertools.pairwise(words))
        return aggregates and not {"GROUP", "OVER", "UNION", "INTERSECT", "EXCEPT"} & set(words)

    @property
    def always_has_a_row(self) -> bool:
        return self.is_total and "HAVING" not in self._own_words()

    def compared(self, table: Input) -> set[str]:
        """The columns that Flink may compare: all but those that a plain SELECT from one table only passes on."""
        words, names = self._own_words(), {column.name for column in table.columns}
        source = words[words.index("FROM") :] if "FROM" in words else ["("]
        source = source[: source.index("WHERE")] if "WHERE" in source else source
        selects = sum(token.keyword == "SELECT" for token in self.tokens)
        if self.key or self.is_total or selects != 1 or _KEEPS_ROWS & set(words) or {",", "("} & set(source):
            return names
        listed = {
            place
            for place in outside_parentheses(self.tokens)
            if keyword_at(self.tokens, place - 3 if keyword_at(self.tokens, place - 1) == "." else place - 1)
            in ("SELECT", ",")
            and keyword_at(self.tokens, place + 1) in (",", "AS", "FROM")
        }
        used = {token.value for place, token in enumerate(self.tokens) if place not in listed}
        return names & (used | {column.name for column in table.table_schema.key_columns})

    def _own_words(self) -> list[str]:
        return [self.tokens[place].keyword for place in outside_parentheses(self.tokens, only_subqueries=True)]


@dataclass(frozen=True)
class Definition:
    """A table or view that a script makes. Options keep their tokens, for their lines."""

    name: str
    line: int
    options: dict[str, Token]

    def option(self, key: str) -> str:
        return self.options[key].value if key in self.options else ""


@dataclass(frozen=True)
class Script:
    setup: list[Tokens]
    inserts: list[Tokens]
    definitions: list[Definition]

    @property
    def tokens(self) -> Tokens:
        return [token for statement in (*self.setup, *self.inserts) for token in statement]

    @property
    def sinks(self) -> list[Definition]:
        written = {_name_at(insert, 2) for insert in self.inserts}
        return [table for table in self.definitions if table.name in written]


def job_name(wanted: str) -> str:
    """A name that serves, as it is, for a topic, a table and a slot."""
    name = re.sub(r"[ .()-]+", "_", wanted.lower()).strip("_")
    if not re.fullmatch(rf"[a-z0-9_]{{1,{MOST_NAME_LETTERS}}}", name):
        raise UsageError(
            f"'{wanted}' cannot name a job.",
            f"Give it a --name of at most {MOST_NAME_LETTERS} ASCII letters, digits and underscores.",
        )
    return name


@lru_cache(maxsize=256)
def parse(sql: str, file: str) -> Select | Script:
    sql = _PASTED_SPACES.sub(lambda found: found["kept"] or " ", sql)
    with suppress(ParseError):
        if [type(each.stmt) for each in pglast.parse_sql(sql)] == [pglast.ast.SelectStmt]:
            found = (token for token in pglast.parser.scan(sql) if token.name == "SQL_COMMENT")
            comments = [(sql[token.start : token.end + 1], sql.count("\n", 0, token.start) + 1) for token in found]
            return Select(sql, file, True, *_named_key(comments))
    tokens = tokenize(sql, file)
    every = statements(tokens)
    if not every:
        raise Mistake(file, None, "it holds no statement.", _ONE_OR_THE_OTHER)
    if len(every) == 1 and every[0][0].keyword in _QUERY_STARTS:
        return Select(sql, file, False, *_named_key([(t.text, t.line) for t in tokens if t.kind == "comment"]))
    return _script(every, file)


def _named_key(comments: Sequence[tuple[str, int]]) -> tuple[list[str] | None, int | None]:
    for text, line in comments:
        if given := _KEY_COMMENT.match(text):
            return [name.strip().strip('`"') for name in given[1].strip(" \t\r;").split(",")], line
    return None, None


def _script(found: list[list[Token]], file: str) -> Script:
    script = Script([], [], [])
    for statement in filter(None, map(_unwrapped, found)):
        first = statement[0]
        if first.keyword == "INSERT":
            script.inserts.append(statement)
        elif first.keyword not in _SETUP_STARTS:
            cause = "a query shares the file" if first.keyword in _QUERY_STARTS else f"a job cannot run {first.text}"
            raise Mistake(file, first.line, f"{cause}.", _ONE_OR_THE_OTHER)
        elif script.inserts and first.keyword != "CREATE":
            raise Mistake(
                file, first.line, "a file's INSERTs all start together, at its end.", f"Move this {first.text} up."
            )
        else:
            script.setup.append(statement)
            script.definitions.extend(_definitions(statement, file))
    if not script.inserts:
        raise Mistake(file, None, "it has no INSERT, so there is nothing to run.", _ONE_OR_THE_OTHER)
    return script


def _unwrapped(statement: Tokens) -> Tokens:
    """All INSERTs run as one statement set, whether or not the file says so."""
    for wrapper in _SET_WRAPPERS:
        if [token.keyword for token in statement[: len(wrapper)]] == wrapper:
            return statement[len(wrapper) :]
    return statement


def _definitions(statement: Tokens, file: str) -> list[Definition]:
    own = {place: statement[place].keyword for place in outside_parentheses(statement)}
    kind = next((place for place in list(own)[:5] if own[place] in ("TABLE", "VIEW")), None)
    if statement[0].keyword != "CREATE" or kind is None:
        return []
    options = {}
    if own[kind] == "TABLE":
        if "AS" in own.values():
            raise Mistake(
                file, statement[0].line, "CREATE TABLE AS starts a job of its own.", "Write CREATE TABLE, then INSERT."
            )
        for start in (place + 1 for place, word in own.items() if word == "WITH" and own.get(place + 1) == "("):
            listed = statement[start : closing(statement, start)]
            options = {listed[at - 1].value: listed[at + 1] for at in range(len(listed) - 1) if listed[at].text == "="}
    name = _name_at(statement, kind + (4 if keyword_at(statement, kind + 1) == "IF" else 1))
    return [Definition(name, statement[0].line, options)]


def _name_at(statement: Tokens, place: int) -> str:
    """The last part of the qualified name that starts here."""
    while keyword_at(statement, place + 1) == ".":
        place += 2
    return statement[place].value if place < len(statement) else ""
