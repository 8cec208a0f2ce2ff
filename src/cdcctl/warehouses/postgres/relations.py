"""Makes, alters and drops cdcctl's tables, and leaves alone what people have built on them."""

import json
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from cdcctl.tables.patterns import exactly, literal, quote
from cdcctl.warehouses.loading.faults import Blocked, Diverged
from cdcctl.warehouses.postgres.names import Name
from cdcctl.warehouses.postgres.session import Session, text_of

_KEY_PREFIX = "_cdc_key_"
_DESCRIBED = """
    SELECT c.oid, r.origin, (
        SELECT json_agg(json_build_array(
            (r.numbers -> attname), attname, format_type(atttypid, atttypmod),
            CASE WHEN typtype = 'b' AND typcategory <> 'A' THEN typnamespace::regnamespace::text END) ORDER BY attnum)
        FROM pg_attribute JOIN pg_type t ON t.oid = atttypid WHERE attrelid = c.oid AND r.numbers ? attname)
    FROM pg_class c LEFT JOIN {relations} r ON r.relation = c.oid WHERE c.oid = to_regclass($1)"""
_VIEWS = """
    SELECT DISTINCT ev_class::regclass::text FROM pg_depend JOIN pg_rewrite w ON w.oid = objid
    LEFT JOIN pg_attribute ON (attrelid, attnum) = (refobjid, refobjsubid)
    WHERE classid = 'pg_rewrite'::regclass AND refobjid = $1::oid AND coalesce(attname::text = $2, $2 IS NULL)
    ORDER BY 1"""
# The columns of an index, those in its expressions too.
_KEY = """
    SELECT relname, indisprimary, ARRAY(
        SELECT attname::text FROM pg_attribute WHERE attrelid = indrelid AND (attnum = ANY (indkey) OR attnum IN (
            SELECT refobjsubid FROM pg_depend WHERE objid = indexrelid AND refobjid = indrelid)))
    FROM pg_index JOIN pg_class c ON c.oid = indexrelid WHERE indrelid = $1::oid AND starts_with(relname, $2)"""


@dataclass(frozen=True)
class StoredColumn:
    # It tells the column through a rename.
    number: int
    name: str
    type: str
    # Where its type's operators are, if it is no array or enum.
    operator_schema: str | None = None
    # What the rows that are older than the column hold.
    missing: str | None = None

    @property
    def sql(self) -> str:
        return quote(self.name)

    def equals(self, left: str, right: str) -> str:
        return f"{left} OPERATOR({self.operator_schema or 'pg_catalog'}.=) {right}"


@dataclass(frozen=True)
class _Described:
    oid: int
    origin: int
    columns: list[StoredColumn]


class Relation:
    """It is good for one transaction."""

    def __init__(self, session: Session, name: Name) -> None:
        self._session = session
        self.schema, self.name = name
        self.sql, self.label = quote(*name), exactly(*name)
        self._registry = session.names.own("relations")
        self._described: _Described | None = None

    def exists(self) -> bool:
        """It refuses a table that cdcctl did not make."""
        described = _DESCRIBED.format(relations=self._registry)
        if self._described is None and (found := self._session.run(described, [self.sql]).fetchone()):
            oid, origin, columns = found
            if origin is None:
                raise Blocked(
                    f"The warehouse has a {self.label} that cdcctl did not make.",
                    "rename or drop it; or have cdcctl use other schemas, with CDCCTL_SCHEMA_PREFIX.",
                    lambda: self._session.ask_aside("SELECT to_regclass($1)::oid", self.sql) != [(oid,)],
                )
            self._described = _Described(oid, origin, [StoredColumn(*column) for column in columns or []])
        return self._described is not None

    def is_ours(self) -> bool:
        try:
            return self.exists()
        except Blocked:
            return False

    def require(self) -> _Described:
        if not self.exists():
            raise Diverged(f"its table {self.label} is gone from the warehouse")
        assert self._described is not None
        return self._described

    @property
    def columns(self) -> list[StoredColumn]:
        """Those that cdcctl made."""
        return self.require().columns

    def column(self, number: int) -> StoredColumn:
        for column in self.columns:
            if column.number == number:
                return column
        raise Diverged(f"a column of {self.label} was dropped or renamed in the warehouse")

    def _record(self, origin: int, columns: Sequence[StoredColumn]) -> None:
        self._session.run(
            f"INSERT INTO {self._registry} VALUES ($1::regclass, $2, $3) "
            "ON CONFLICT (relation) DO UPDATE SET origin = excluded.origin, numbers = excluded.numbers",
            [self.sql, origin, json.dumps({column.name: column.number for column in columns})],
        )
        self._described = None

    def create(self, origin: int, columns: Sequence[StoredColumn], more: str = "") -> None:
        self._session.ensure_schema(self.schema)
        self._session.run(f"CREATE TABLE {self.sql} ({', '.join(f'{c.sql} {c.type}' for c in columns)}{more})")
        self._record(origin, columns)

    def let_read(self) -> None:
        self._session.let_read(self.schema, self.sql)

    def rename(self, name: str) -> None:
        self._session.run(f"ALTER TABLE {self.sql} RENAME TO {quote(name)}")
        self._described = None

    def drop(self) -> None:
        if self.is_ours():
            self._require_no_view(None, "is to be dropped")
            self._session.run(f"DELETE FROM {self._registry} WHERE relation = $1::regclass", [self.sql])
            self._session.run(f"DROP TABLE {self.sql}")
            self._described = None

    def views(self, column: str | None) -> Callable[[], list[str]]:
        """Finds those that depend on the column, or without one on the table."""
        oid = self.require().oid
        return lambda: [view for (view,) in self._session.ask_aside(_VIEWS, oid, column)]

    def _require_no_view(self, column: str | None, fate: str) -> None:
        find = self.views(column)
        if views := find():
            what = f"{self.label}.{exactly(column)}" if column else self.label
            raise Blocked(
                f"{what} {fate}, and the view {', '.join(views)} in the warehouse depends on it.",
                "drop that view, or make it anew without this. The table then goes on by itself.",
                lambda: not find(),
            )

    def matched(self, origin: int, wanted: Sequence[StoredColumn]) -> dict[int, StoredColumn]:
        """By its number, the stored column that each wanted one is: of the same name, or else renamed."""
        by_name = {column.name: column for column in self.columns}
        matched = {column.number: by_name.pop(column.name) for column in wanted if column.name in by_name}
        by_number = {column.number: column for column in by_name.values() if origin == self.require().origin}
        return {column.number: by_number[column.number] for column in wanted if column.number in by_number} | matched

    def conform(self, origin: int, wanted: Sequence[StoredColumn], *, by_number: bool = False) -> None:
        """Gives it these columns. With `by_number`, a name that passes to another column does not take its values."""
        found = self.require()
        matched = {c.number: c for c in found.columns} if by_number else self.matched(origin, wanted)
        kept = [(matched[column.number], column) for column in wanted if column.number in matched]
        dropped = [column for column in found.columns if all(column is not old for old, _ in kept)]
        retyped = [(old, new) for old, new in kept if old.type != new.type]
        renamed = [(old, new) for old, new in kept if old.name != new.name]
        for column in dropped:
            self._require_no_view(column.name, "is to be dropped")
        for old, new in retyped:
            self._require_no_view(old.name, f"is to become {new.type}")
        changes = [f"DROP {column.sql}" for column in dropped]
        changes += [f"ALTER {old.sql} TYPE {new.type} USING ({text_of(old.sql)})::{new.type}" for old, new in retyped]
        # By way of names that no column has, since one may take another's.
        changes += [f"RENAME {old.sql} TO _cdc_renaming_{new.number}" for old, new in renamed]
        changes += [f"RENAME _cdc_renaming_{new.number} TO {new.sql}" for _, new in renamed]
        for column in (column for column in wanted if column.number not in matched):
            default = "NULL" if column.missing is None else literal(column.missing)
            changes += [f"ADD {column.sql} {column.type} DEFAULT {default}", f"ALTER {column.sql} DROP DEFAULT"]
        if changes:
            self._session.run("; ".join(f"ALTER TABLE {self.sql} {change}" for change in changes))
        if changes or origin != found.origin or any(old.number != new.number for old, new in kept):
            self._record(origin, wanted)

    def key(self) -> set[str]:
        """The columns of the primary key or the index by which cdcctl finds its rows."""
        found = self._session.run(_KEY, [self.require().oid, _KEY_PREFIX]).fetchone()
        return set(found[2]) if found else set()

    def drop_key(self) -> None:
        for index, is_primary, columns in self._session.run(_KEY, [self.require().oid, _KEY_PREFIX]).fetchall():
            if is_primary:
                self._session.run(f"ALTER TABLE {self.sql} DROP CONSTRAINT {quote(index)}")
                self._session.run(
                    f"ALTER TABLE {self.sql} {', '.join(f'ALTER {quote(c)} DROP NOT NULL' for c in columns)}"
                )
            else:
                self._session.run(f"DROP INDEX {quote(self.schema, index)}")

    def add_key(self, parts: Sequence[str], *, primary: bool) -> None:
        """`parts` are columns; or, for an index that is not primary, expressions."""
        name = f"{_KEY_PREFIX}{self.require().oid}"
        if parts and primary:
            self._session.run(f"ALTER TABLE {self.sql} ADD CONSTRAINT {name} PRIMARY KEY ({', '.join(parts)})")
        elif parts:
            self._session.run(f"CREATE INDEX {name} ON {self.sql} ({', '.join(f'({part})' for part in parts)})")

    def purge(self, names: Collection[str]) -> None:
        """Drops these columns, or with none left the table. What a view depends on stays, with nothing in it."""
        if len(names) == len(self.columns):
            self._session.run(f"DELETE FROM {self.sql}") if self.views(None)() else self.drop()
            return
        if not self.key().isdisjoint(names):
            self.drop_key()
        for column in [column for column in self.columns if column.name in names]:
            if self.views(column.name)():
                self._session.run(f"UPDATE {self.sql} SET {column.sql} = NULL WHERE num_nulls({column.sql}) = 0")
            else:
                self.conform(self.require().origin, [other for other in self.columns if other.name != column.name])


def is_own_key(constraint: str | None) -> bool:
    return (constraint or "").startswith(_KEY_PREFIX)


class Relations:
    """Each is looked up once in a transaction."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._known: dict[Name, Relation] = {}

    def __getitem__(self, name: Name) -> Relation:
        return self._known.setdefault(name, Relation(self._session, name))

    def forget(self) -> None:
        self._known = {}
