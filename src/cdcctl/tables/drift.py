"""Whether the stream can carry a table from one description to the next, or it must be copied again.

Anything may have been done, and undone, between the two. So the versions of catalog rows are compared, and not only
what the rows say, and a table goes on without a copy only where all that can have happened is harmless.
"""

import itertools

from cdcctl.tables.source_table import SourceColumn, SourcePart, SourceTable
from cdcctl.tables.types import TEXT_OIDS


def why_copy_again(old: SourceTable, new: SourceTable) -> str | None:
    """None if the changes have a plain meaning: renames, drops, constant defaults, partitions that come and go."""
    if old.oid != new.oid:
        return "it was re-created, or another table took its name"
    if [column.number for column in old.key] != [column.number for column in new.key]:
        return "its key changed"
    parts = {part.oid: part for part in new.parts}
    before = {column.number: column for column in old.columns}
    added = [column for column in new.columns if column.number not in before]
    if len(added) != new.last_column_number - old.last_column_number:
        return "a column was added and dropped unseen"
    old_numbers = {column.name: column.number for column in old.columns}
    for column in new.columns:
        if old_numbers.get(column.name, column.number) != column.number:
            return f"the name {column.name} passed from one column to another"
        if column.number in before and (why := _why_values_changed(before[column.number], column)):
            return why
    for column in added:
        if column.expression or len({part.missing.get(column.name) for part in new.parts}) > 1:
            return f"the new column {column.name} differs from row to row"
    # Where the identity is wider than the key, the stream would not show a time without the key.
    key_unwatched = bool(new.key) and not (old.identity_is_key and new.identity_is_key)
    for part in (part for part in old.parts if part.oid in parts):
        if _was_altered_and_rewritten(part, parts[part.oid]):
            return "an ALTER TABLE rewrote its rows"
        if key_unwatched and part.identity_id != parts[part.oid].identity_id:
            return "its key was made anew"
    return None


def gone_parts(old: SourceTable, new: SourceTable) -> list[SourcePart]:
    """Those that were detached or dropped."""
    present = {part.oid for part in new.parts}
    return [part for part in old.parts if part.oid not in present]


def reattached_parts(old: SourceTable, new: SourceTable) -> list[SourcePart]:
    """Each as it was, and as it is."""
    parts = {part.oid: part for part in new.parts}
    pairs = ((part, parts[part.oid]) for part in old.parts if part.oid in parts)
    return [part for then, now in pairs if _differ(then.attached_in, now.attached_in) for part in (then, now)]


def _differ(old: object, new: object) -> bool:
    """A description that was stored by an earlier release may not say."""
    return old is not None and old != new


def _why_values_changed(old: SourceColumn, new: SourceColumn) -> str | None:
    if old.type_oid != new.type_oid and not {old.type_oid, new.type_oid} <= TEXT_OIDS:
        return f"the type of {new.name} changed"
    if not (old.spellings.items() <= new.spellings.items() and old.versions.items() <= new.versions.items()):
        return f"the type of {new.name} was altered"
    # The connector checks that each new label was written under its present name, but not inside a composite.
    if new.labels is None and old.spellings != new.spellings:
        return f"an enum inside the type of {new.name} got a label"
    if bool(old.expression) != bool(new.expression) or (new.virtual and old.expression != new.expression):
        return f"how {new.name} is generated changed"
    return None


def _was_altered_and_rewritten(old: SourcePart, new: SourcePart) -> bool:
    # TRUNCATE and VACUUM FULL make a new file too, but alter no column.
    return old.file != new.file and any(old.altered_in.get(name) != xid for name, xid in new.altered_in.items())


def ambiguous_columns(old: SourceTable, new: SourceTable) -> list[int]:
    """The columns that the stream may confuse with one that was dropped.

    The stream gives names and an order. A column that was added or altered may have had any name meanwhile, so
    only the unaltered columns around it tell it from a dropped neighbour of the same length.
    """
    before, now = ({column.name: column for column in table.columns} for table in (old, new))
    kept = {column.number: column for column in new.columns}
    parts, found = {part.oid: part for part in new.parts}, set()
    for part in (part for part in old.parts if part.oid in parts):
        versions = parts[part.oid].altered_in
        unaltered = {before[name].number for name, xid in part.altered_in.items() if versions.get(name) == xid}
        columns = [before[name] for name in part.altered_in] + [now[name] for name in versions]
        in_order = {column.number: column for column in columns}.values()
        for _, group in itertools.groupby(in_order, key=lambda column: column.number in unaltered):
            neighbours = list(group)
            dropped = {column.length for column in neighbours if column.number not in kept}
            altered = [column for column in neighbours if column.number in kept]
            if None in dropped or any(column.length in dropped for column in altered):
                found |= {column.number for column in altered}
    return sorted(found)


def columns_of_unwatched_types(old: SourceTable, new: SourceTable) -> list[int]:
    """New columns of composite types, which may have been altered since rows were written."""
    known = {column.number for column in old.columns}
    return [c.number for c in new.columns if c.number not in known and c.versions and c.labels is None]


def maybe_unlogged(old: SourceTable, new: SourceTable) -> list[SourcePart]:
    """The parts whose new file may come from SET UNLOGGED and SET LOGGED. Those make a new TOAST table too."""
    before = {part.oid: part for part in old.parts}
    refiled = [part for part in new.parts if part.oid in before and before[part.oid].file != part.file]
    return [part for part in refiled if not part.toast or part.toast != before[part.oid].toast]


def left_its_schema(old: SourceTable, new: SourceTable) -> list[SourcePart]:
    before = {part.oid: part.moved_in for part in old.parts}
    return [part for part in new.parts if _differ(before.get(part.oid), part.moved_in)]
