"""A view with what is attached to it. As in Snowflake, one that replaces it has only what its statement says."""

import re
from dataclasses import dataclass

_HEAD = r'CREATE (?:OR REPLACE )?(SECURE )?VIEW ((?:"[^"]+"\.?)+)'
_ATTACHED = r"(POLICY |TAG \()([\w.]+)(='[^']*')?"


@dataclass
class View:
    name: str
    is_secure: bool
    # By name, the clauses of each.
    columns: dict[str, str]
    clauses: str
    query: str

    @classmethod
    def of(cls, sql):
        secure, name, header, query = re.fullmatch(rf"(?s){_HEAD}(.*?) AS\s((?:SELECT|WITH) .*)", sql).groups()
        text = r"""(?:'[^']*'|"[^"]*"|\((?:"[^"]*"|'[^']*'|[^)])*\)|[^(),'"])*"""
        listed = re.match(rf" \(({text}(?:, {text})*)\)", header)
        found = re.findall(rf'"((?:""|[^"])+)"({text})', listed[1]) if listed else []
        clauses = header[listed.end() if listed else 0 :].replace(" COPY GRANTS", "")
        return cls(name, bool(secure), {column.replace('""', '"'): its for column, its in found}, clauses, query)

    def attached_names(self):
        return {name for _, name, _ in re.findall(_ATTACHED, "".join([*self.columns.values(), self.clauses]))}

    @property
    def bare_statement(self):
        columns = ", ".join(map(_quoted, self.columns))
        return f"CREATE OR REPLACE VIEW {self.name} {f'({columns}) ' * bool(columns)}AS {self.query}"

    def ddl(self, visible):
        """As GET_DDL lays it out, and hides what the role may not see."""

        def hidden(found):
            unknown = "#unknown_policy" if found[1] == "POLICY " else "UNKNOWN_TAG='#UNKNOWN_VALUE'"
            return found[0] if found[2] in visible else found[1] + unknown

        # A view without a list of columns has those of its query.
        named = self.columns or dict.fromkeys(re.findall(r' AS "([^"]+)"', self.query.rpartition("\n")[2]), "")
        columns = ",\n".join(
            f"\t{name if re.fullmatch('[A-Z_][A-Z0-9_]*', name) else _quoted(name)}{its}" for name, its in named.items()
        )
        header = f"{self.name.split('.')[-1]}(\n{columns}\n){self.clauses}"
        return (
            f"create or replace {'secure ' * self.is_secure}view {re.sub(_ATTACHED, hidden, header)} as {self.query};"
        )


def _quoted(name):
    return '"' + name.replace('"', '""') + '"'
