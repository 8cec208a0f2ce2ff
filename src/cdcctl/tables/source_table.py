"""A table as the source's catalog describes it, and whether it can be followed."""

from collections.abc import Collection

from cdcctl.tables.bounds import Bounds
from cdcctl.tables.patterns import exactly, quote
from cdcctl.tables.types import BaseType, ColumnType
from cdcctl.value import Value


class SourceColumn(Value):
    number: int
    name: str
    type: ColumnType
    type_oid: int
    type_modifier: int
    sql_type: str
    # None for Postgres's own types, and for composites and other types that only the source can have.
    base_type: BaseType | None = None
    # In bytes, or -1. A retype without a rewrite keeps it.
    length: int | None = None
    collation: str | None = None
    expression: str | None = None
    # Whether working the expression out again is sure to give the stored value.
    reproducible: bool = False
    # The numbers of the columns that the expression reads.
    inputs: list[int] = []
    virtual: bool = False
    # Of the composite types that it is made of, at any depth.
    fields: list[str] = []
    # Whether its type has a domain inside an array, a range or a composite, whose checks run when a value is read in.
    nests_domain: bool = False
    operator_schemas: list[str] = []
    # Enum labels and composite types' fields: when one changes, stored values read differently.
    spellings: dict[str, str] = {}
    # Of the same catalog rows. They differ too where a change was undone.
    versions: dict[str, str] = {}
    # Of an enum, or an array of one: each label, with the transaction that named it if that came after the type.
    labels: dict[str, int | None] | None = None


class SourcePart(Value):
    """A relation that holds rows: a table, or a partition of one."""

    oid: int
    sql_schema: str
    sql_name: str
    file: int | None
    toast: int | None = None
    # The versions of the catalog rows that put it under its ancestors, and in its schema.
    attached_in: str | None = None
    moved_in: str | None = None
    bounds: Bounds = []
    full_identity: bool
    unordered_key: bool = False
    identity: list[str]
    identity_id: int | None = None
    unique_indexes: list[str] = []
    logged: bool = True
    owned: bool = True
    owner: str = ""
    owner_is_superuser: bool = False
    # Whether the role may read any of it; and the columns that it may not, unless it may read the whole.
    readable: bool = True
    unreadable: list[str] | None = None
    row_security: bool = False
    # By column, in order: the value in rows older than it, and the transaction that last altered it.
    missing: dict[str, str] = {}
    altered_in: dict[str, str] = {}


class SourceTable(Value):
    oid: int
    schema_name: str
    name: str
    sql_name: str
    columns: list[SourceColumn]
    last_column_number: int
    parts: list[SourcePart]
    full_identity: bool = False
    row_security: bool = False
    primary_key: list[str] = []
    partitioned_by: list[str] = []

    @property
    def label(self) -> str:
        return exactly(self.schema_name, self.name)

    @property
    def key(self) -> list[SourceColumn]:
        """Columns that are unique across the table, and that each update and delete carries."""
        by_name = {column.name: column for column in self.columns}
        identities = [part.identity for part in self.parts]
        for names in [self.primary_key, *identities[:1]]:
            unique = names == self.primary_key or (
                set(self.partitioned_by) <= set(names) and all(set(other) == set(names) for other in identities)
            )
            carried = all(part.full_identity or set(part.identity) >= set(names) for part in self.parts)
            if names and unique and carried:
                return [by_name[name] for name in names]
        return []

    @property
    def identity_is_key(self) -> bool:
        """If so, each Relation message shows that the key was unique at its time."""
        key = {column.name for column in self.key}
        return not self.full_identity and all(not p.full_identity and set(p.identity) == key for p in self.parts)


def obstacle(
    table: SourceTable,
    role: str,
    excluded: Collection[str],
    *,
    filtered_by: Collection[str] = (),
    publishes: bool,
    via_root: bool,
    streams_generated: bool,
    server_version: int,
) -> str | None:
    """Why the table cannot be followed exactly and safely, with the fix; None if it can."""
    if not table.columns:
        return "It has no columns. Fix: add one."
    key = table.key
    needs_whole_rows = not key or any(column.expression for column in key)
    for part in table.parts:
        name = part.sql_name
        if not part.logged:
            return f"{name} is unlogged or foreign, so its changes are in no log. Fix: ALTER TABLE {name} SET LOGGED;"
        if not part.full_identity and (needs_whole_rows or not part.identity):
            return _no_identity(part)
        if part.full_identity and server_version >= 180000 and any(column.virtual for column in table.columns):
            return (
                f"{name} has a virtual column and REPLICA IDENTITY FULL, so publishing it would make UPDATE fail. "
                f"Fix: give it a primary key, then ALTER TABLE {name} REPLICA IDENTITY DEFAULT;"
            )
        needed = [column.name for column in table.columns if column.name not in excluded or column.name in filtered_by]
        if not part.readable or set(needed) & set(part.unreadable or ()):
            return _no_right_to_read(part, role, needed if len(needed) < len(table.columns) else None)
        if part.row_security or table.row_security:
            guarded = table.sql_name if table.row_security else name
            return f"Row-level security would hide rows of {guarded} from the copy. Fix: ALTER ROLE {role} BYPASSRLS;"
        if publishes and not part.owned:
            other_way = "have the owner make a publication, and pass --publication."
            fix = other_way if part.owner_is_superuser else f"GRANT {part.owner} TO {role};  -- or {other_way}"
            return f"Only its owner can publish {name}. Fix: {fix}"
    for column in (column for column in key if column.nests_domain):
        return (
            f"Its key column {column.name} has a domain inside its type, so looking a row up would run that domain's "
            "checks with the rights of cdcctl's role. Fix: give the table another key."
        )
    for column in table.columns if needs_whole_rows and not streams_generated else ():
        if column.expression and not column.reproducible and column.name not in excluded:
            return (
                f"The stream lacks its generated column {column.name}, no key finds the stored value, and working it "
                "out again could give another, or run its owner's code. Fix: give the table a primary key that is not "
                "generated, or leave the column out with CDCCTL_EXCLUDE_COLUMNS. From Postgres 18, the stream has it."
            )
    by_primary_key = not needs_whole_rows and [column.name for column in key] == table.primary_key
    if via_root and table.partitioned_by and not (by_primary_key or table.full_identity):
        return (
            "It is published through its root, whose replica identity does not single out a row. "
            f"Fix: ALTER TABLE {table.sql_name} REPLICA IDENTITY FULL;"
        )
    return None


def _no_right_to_read(part: SourcePart, role: str, columns: list[str] | None) -> str:
    """With some columns left out, it asks for no right to those."""
    listed = f" ({', '.join(map(quote, columns))})" if columns else ""
    fix = f"GRANT USAGE ON SCHEMA {part.sql_schema} TO {role}; GRANT SELECT{listed} ON {part.sql_name} TO {role};"
    if not (columns or part.readable):
        later = f"FOR ROLE {part.owner} IN SCHEMA {part.sql_schema}"
        fix += f" ALTER DEFAULT PRIVILEGES {later} GRANT SELECT ON TABLES TO {role};"
    return f"The role may not read {'all that it needs of ' * part.readable}{part.sql_name}. Fix: {fix}"


def _no_identity(part: SourcePart) -> str:
    how = f"USING INDEX {part.unique_indexes[0]}" if part.unique_indexes and not part.identity else "FULL"
    cause = (
        f"The replica identity of {part.sql_name} does not single out a row in the stream"
        if part.identity
        else f"{part.sql_name} has no replica identity, so publishing it would make UPDATE and DELETE fail"
    )
    return f"{cause}. Fix: ALTER TABLE {part.sql_name} REPLICA IDENTITY {how};"
