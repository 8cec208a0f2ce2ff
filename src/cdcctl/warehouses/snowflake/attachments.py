"""The policies, tags and comments that people attach to a view. A statement that replaces it must restate them.

They are read from GET_DDL's text, which shows even the policies that the role may not see.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from cdcctl.errors import Unhealthy
from cdcctl.tables.patterns import quote

_STRING, _QUOTED = r"'(?:\\.|''|[^'\\])*+'", r'"(?:""|[^"])*+"'
_TOKEN = re.compile(rf"(?s){_STRING}|{_QUOTED}|[\w$]+|\S")
_NAME = re.compile(rf"{_QUOTED}|[\w$]+")
# A policy's arguments, and what else names columns.
_COLUMN_LIST = re.compile(rf"""(?is){_STRING}|{_QUOTED}|\b((?:USING|ON|KEYS?)\s*\()((?:{_QUOTED}|[^")])*+)""")
_OUR_QUERY = re.compile(r'(?is)\s*SELECT ((?:[\w, ])+) FROM .*\."(\w+)"\s*;?\s*')


class NotCarried(Unhealthy):
    pass


def _name(token: str) -> str:
    return token[1:-1].replace('""', '"') if token.startswith('"') else token.upper()


@dataclass
class Definition:
    is_secure: bool = False
    # By the name of each column, in order.
    of_columns: dict[str, str] = field(default_factory=dict)
    of_view: str = ""
    # If it only selects from a view of cdcctl's: that view, and by name, the column of it that each shows.
    inner: str = ""
    origins: dict[str, str] = field(default_factory=dict)

    @property
    def has_any(self) -> bool:
        return bool(self.of_view) or any(self.of_columns.values())


def parse(ddl: str) -> Definition:
    found, depth, column, start, listed_until = Definition(), 0, None, 0, None
    for token in _TOKEN.finditer(ddl):
        word, is_in_list = token[0].upper(), depth == 1 and listed_until is None
        if is_in_list and column is None:
            column, start = _name(token[0]), token.end()
        elif is_in_list and column is not None and word in ",)":
            found.of_columns[column], column = ddl[start : token.start()].strip(), None
            listed_until = token.end() if word == ")" else None
        elif depth == 0 and word == "SECURE" and listed_until is None:
            found.is_secure = True
        elif depth == 0 and word == "AS" and listed_until is not None:
            clauses = ddl[listed_until : token.start()]
            found.of_view = re.sub(rf"(?i)({_STRING}|{_QUOTED})|\bCOPY\s+GRANTS\b", r"\1", clauses).strip()
            if query := _OUR_QUERY.fullmatch(ddl[token.end() :]):
                found.inner, found.origins = query[2], dict(zip(found.of_columns, query[1].split(", "), strict=False))
            return found
        depth += (word == "(") - (word == ")")
    raise NotCarried("its view's definition cannot be read, so what is attached to it is not known")


def carried(former: Definition, origins: Mapping[str, str], detached: dict[str, str]) -> Definition:
    """For a view of these columns. What was on a column follows a rename, and else goes to the column of its name.

    What is left without a column is kept in `detached`.
    """
    names = {origin: name for name, origin in origins.items()}
    renamed = {old: names[origin] for old, origin in former.origins.items() if origin in names}

    def new_name(token: re.Match[str]) -> str:
        if (name := renamed.get(_name(token[0]), _name(token[0]))) not in origins:
            raise NotCarried(f"a policy on its view needs the column {name}, which the view no longer has")
        return quote(name)

    def restated(clauses: str) -> str:
        if "#" in _TOKEN.findall(clauses) or "'#UNKNOWN_VALUE'" in clauses:
            raise NotCarried(
                "its view has a policy or a tag that the owner's role may not apply; that takes APPLY MASKING POLICY, "
                "APPLY TAG or their kin ON ACCOUNT, and USAGE on the policy's database and schema"
            )
        return _COLUMN_LIST.sub(lambda m: m[1] + _NAME.sub(new_name, m[2]) if m[1] else m[0], clauses)

    attached = {name: clauses for name, clauses in former.of_columns.items() if clauses}
    detached |= {name: clauses for name, clauses in attached.items() if name not in renamed}
    followed = {renamed[name]: clauses for name, clauses in attached.items() if name in renamed}
    of_columns = {name: followed.get(name) or detached.get(name) or attached.get(name, "") for name in origins}
    for name in origins:
        detached.pop(name, None)
    return Definition(
        former.is_secure, {name: restated(clauses) for name, clauses in of_columns.items()}, restated(former.of_view)
    )


def create(view: str, definition: Definition, query: str, *, replacing: bool) -> str:
    columns = ", ".join(f"{quote(name)} {clauses}".strip() for name, clauses in definition.of_columns.items())
    words = ["CREATE", "OR REPLACE" * replacing, "SECURE" * definition.is_secure, f"VIEW {view} ({columns})"]
    return " ".join(filter(None, [*words, "COPY GRANTS" * replacing, definition.of_view, "AS", query]))
