"""Which columns are hidden: those that the settings name, and those that may hold the same values.

The second kind is *held back*: it is excluded until the user allows it. A missing column is mended in a minute, and a
leak never.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from cdcctl.tables.known_tables import KnownTable
from cdcctl.tables.patterns import exactly
from cdcctl.tables.schema import TableSchema
from cdcctl.tables.selection import Selection, Treatment, is_stricter, strictest
from cdcctl.tables.source_table import SourceColumn, SourceTable
from cdcctl.tables.state import PipelineState, TableState


@dataclass(frozen=True)
class _Origin:
    """A table as it was before a look, from which another may have its rows."""

    table: KnownTable
    hidden: set[str]
    visible: set[str]

    @property
    def label(self) -> str:
        return exactly(self.table.schema_name, self.table.name)


class _Origins:
    def __init__(self, by_oid: dict[int, _Origin]) -> None:
        self.by_oid = by_oid
        self.by_name = {(origin.table.schema_name, origin.table.name): origin for origin in by_oid.values()}
        self.with_hidden = [origin for origin in by_oid.values() if origin.hidden]


class HiddenColumns:
    def __init__(self, pipeline_state: PipelineState, selection: Selection) -> None:
        self._pipeline_state = pipeline_state
        self._selection = selection
        # By oid: each table as it was last given, and as it was handed back.
        self._looked_at: dict[int, tuple[SourceTable, SourceTable]] = {}
        self._treatments: dict[int, dict[int, Treatment]] = {}
        self._hidden_names: set[str] = set()
        # By oid, the columns that the user's own publication leaves out.
        self._unpublished: dict[int, frozenset[int]] = {}
        self._may_hide_more = True

    @property
    def _known(self) -> dict[int, KnownTable]:
        if self._pipeline_state.known_tables is None:
            described = (table_state.seen for table_state in self._pipeline_state.tables if table_state.seen)
            self._pipeline_state.known_tables = {table.oid: KnownTable.of(table) for table in described}
        return self._pipeline_state.known_tables

    def leave_out(self, oid: int, unpublished: frozenset[int]) -> None:
        if self._unpublished.get(oid, frozenset()) != unpublished:
            self._unpublished[oid] = unpublished
            self._treatments.pop(oid, None)
            self._looked_at.pop(oid, None)

    def unpublished(self, oid: int) -> frozenset[int]:
        return self._unpublished.get(oid, frozenset())

    def row_filters(self, oid: int) -> list[str]:
        if not self._selection.table_rules:
            return []
        table = self._known[oid]
        names = [*table.filtered_as, (table.schema_name, table.name)]
        return sorted({text for name in names for text in self._selection.row_filters(*name)})

    def look(self, tables: Collection[SourceTable]) -> list[SourceTable]:
        """Decides on all that is new in the tables. Returns them without the defaults of hidden columns."""
        is_first = self._pipeline_state.known_tables is None and not self._pipeline_state.tables
        known = self._known
        if changed := [table for table in tables if self._looked_at.get(table.oid, [None])[0] is not table]:
            if is_first:
                known |= {table.oid: KnownTable.of(table) for table in tables}
            self._decide(changed, tables)
        return [self._looked_at[table.oid][1] for table in tables]

    def _decide(self, changed: list[SourceTable], tables: Collection[SourceTable]) -> None:
        known, former_names = self._known, self._hidden_names
        origins, self._may_hide_more = _Origins({oid: self._as_origin(oid) for oid in known}), True
        # Those that were known come first, since a new table may be made from their new columns.
        for batch in ([t for t in changed if t.oid in known], [t for t in changed if t.oid not in known]):
            for table in batch:
                known[table.oid] = KnownTable.of(table, known.get(table.oid))
                self._note_names(table)
            self._find_hidden_names()
            for table in batch:
                self._hold_new_columns(table, origins)
        self._find_hidden_names()
        for table in changed if self._hidden_names == former_names else tables:
            self._hold_what_contains_hidden(table)
            self._looked_at[table.oid] = table, self.without_defaults(table)
        self._forget_replaced(tables)

    def _note_names(self, table: SourceTable) -> None:
        self._treatments.pop(table.oid, None)
        known, own_name = self._known[table.oid], (table.schema_name, table.name)
        if own_name not in known.filtered_as and self._selection.row_filters(*own_name):
            known.filtered_as = [*known.filtered_as, own_name]
        for column in table.columns:
            identity, name = f"{table.oid}/{column.number}", (table.schema_name, table.name, column.name)
            names = self._pipeline_state.hidden_as.get(identity, [])
            if name not in names and self._selection.treatment(*name) != "keep":
                self._pipeline_state.hidden_as[identity] = [*names, name]

    def _find_hidden_names(self) -> None:
        # A composite is told by its fields, and its own name, such as `row`, says nothing.
        self._hidden_names = {
            column.name.lower()
            for oid, table in self._known.items()
            for number, column in table.columns.items()
            if self.treatments(oid)[number] != "keep"
            and not (column.held_back and column.composite)
            and number not in self.unpublished(oid)
        }

    def _is_hidden_name(self, name: str) -> bool:
        return name.lower() in self._hidden_names or self._selection.hides_namesake(name)

    def _as_origin(self, oid: int) -> _Origin:
        table, treatments = self._known[oid], self.treatments(oid)
        visible = {column.name for number, column in table.columns.items() if treatments[number] == "keep"}
        return _Origin(table, set(table.column_names) - visible, visible)

    def _hold_new_columns(self, table: SourceTable, origins: _Origins) -> None:
        record, own = self._known[table.oid], origins.by_oid.get(table.oid)
        if own and own.table == record:
            return
        # Rows move between tables as partitions.
        gained = set(record.relations) - set(own.table.relations if own else ())
        sharing = [other for other in origins.with_hidden if other is not own and gained & set(other.table.relations)]
        made_from = (
            [] if own else sharing + [other for other in origins.with_hidden if _starts_alike(record, other.table)]
        )
        replaced = None if own else origins.by_name.get((table.schema_name, table.name))
        before = own or replaced
        hides_some = any(self._by_settings(table.oid, column.number) != "keep" for column in table.columns)
        for column in table.columns:
            if source := next((other for other in sharing if column.name in other.hidden), None):
                self._hold(table, column, f"it has rows from {source.label}, where it is hidden")
            elif own and column.number in own.table.columns:
                continue
            elif replaced and column.name in replaced.visible:
                record.columns[column.number].allowed = column.name in replaced.table.allowed
            elif self._is_hidden_name(column.name):
                self._hold(table, column, "it has the name of a hidden column")
            elif before and (before.hidden or hides_some):
                self._hold(table, column, "it was added to a table that has hidden columns")
            elif source := next((other for other in made_from if column.name not in other.visible), None):
                self._hold(table, column, f"its table may be made from {source.label}, which has hidden columns")

    def _hold_what_contains_hidden(self, table: SourceTable) -> None:
        for column in table.columns:
            if field := next(filter(self._is_hidden_name, column.fields), None):
                self._hold(table, column, f"its field {exactly(field)} has the name of a hidden column")
        # After those, since a generated column may be made from a composite.
        for column in table.columns:
            if any(self.treatments(table.oid).get(number, "keep") != "keep" for number in column.inputs):
                self._hold(table, column, "it is generated from a hidden column")

    def _hold(self, table: SourceTable, column: SourceColumn, why: str) -> None:
        known = self._known[table.oid].columns[column.number]
        if not known.allowed and self.treatments(table.oid)[column.number] == "keep":
            known.held_back = why
            del self._treatments[table.oid]

    def _forget_replaced(self, tables: Collection[SourceTable]) -> None:
        """A table that is made anew each night would leave a record each night."""
        present = {(table.schema_name, table.name): table.oid for table in tables}
        for oid, table in list(self._known.items()):
            if present.get((table.schema_name, table.name), oid) != oid and not self._as_origin(oid).hidden:
                del self._known[oid]
                self._looked_at.pop(oid, None)
                self._treatments.pop(oid, None)

    def _by_settings(self, oid: int, number: int) -> Treatment:
        table = self._known[oid]
        names = [(table.schema_name, table.name, table.columns[number].name)]
        names += self._pipeline_state.hidden_as.get(f"{oid}/{number}", [])
        return strictest(self._selection.treatment(*name) for name in names)

    def _why_held_back(self, oid: int, number: int) -> str | None:
        """To list a column, or to hide it, is to decide on it."""
        table = self._known[oid]
        if not (column := table.columns[number]).held_back or self._by_settings(oid, number) != "keep":
            return None
        return None if self._selection.is_listed(table.schema_name, table.name, column.name) else column.held_back

    def _treatment(self, oid: int, number: int) -> Treatment:
        is_left_out = number in self.unpublished(oid) or self._why_held_back(oid, number)
        return "exclude" if is_left_out else self._by_settings(oid, number)

    def treatments(self, oid: int) -> dict[int, Treatment]:
        """By column number, for a table that has been looked at."""
        if oid not in self._treatments:
            self._treatments[oid] = {number: self._treatment(oid, number) for number in self._known[oid].columns}
        return self._treatments[oid]

    def without_defaults(self, table: SourceTable) -> SourceTable:
        """A default is a value of the older rows, as a partition's bound is of its rows. The description is stored."""
        treatments = self.treatments(table.oid)
        hidden = {column.number: column.name for column in table.columns if treatments.get(column.number) != "keep"}
        parts = [
            part.but(
                missing={name: text for name, text in part.missing.items() if name not in hidden.values()},
                bounds=[bound for bound in part.bounds if bound.column not in hidden],
            )
            for part in (table.parts if hidden else ())
        ]
        return table.but(parts=parts) if hidden else table

    def held_back(self, table_state: TableState) -> dict[str, str]:
        """By column, why."""
        if table_state.status not in ("followed", "stopped") or table_state.oid not in (
            self._pipeline_state.known_tables or {}
        ):
            return {}
        return {
            column.name: why
            for number, column in self._known[table_state.oid].columns.items()
            if column.held_back and (why := self._why_held_back(table_state.oid, number))
        }

    def allow(self, table_state: TableState, names: Collection[str]) -> None:
        if table := self._known.get(table_state.oid):
            for column in (column for column in table.columns.values() if column.name in names):
                column.held_back, column.allowed = None, True
            self._treatments.pop(table_state.oid, None)
            self._looked_at.pop(table_state.oid, None)

    def newly_hidden(self) -> list[tuple[TableState, list[int]]]:
        """The columns whose values were written to a topic more plainly than they now may be."""
        table_states, self._may_hide_more = self._pipeline_state.tables if self._may_hide_more else [], False
        return [
            (table_state, numbers)
            for table_state in table_states
            if table_state.table_schema and (numbers := self._written_plainly(table_state.table_schema))
        ]

    def _written_plainly(self, table_schema: TableSchema) -> list[int]:
        now = self.treatments(table_schema.oid) if table_schema.oid in self._known else {}
        return [
            column.number
            for column in table_schema.copied
            if is_stricter(now.get(column.number, "keep"), column.treatment)
            or is_stricter(
                self._selection.treatment(table_schema.schema_name, table_schema.name, column.name), column.treatment
            )
        ]

    def exposed_by(self, selection: Selection, columns: Iterable[tuple[str, ...]]) -> dict[str, Treatment]:
        """What other settings would show more plainly, and how: of the known columns, and of these in the source."""
        after, exposed = HiddenColumns(self._pipeline_state, selection), {}
        for name in (name for name in columns if selection.follows(*name[:2])):
            if is_stricter(self._selection.treatment(*name), now := selection.treatment(*name)):
                exposed[exactly(*name)] = now
        for table_state in (
            table_state for table_state in self._pipeline_state.tables if table_state.status != "dropped"
        ):
            oid = table_state.oid or (table_state.seen.oid if table_state.seen else 0)
            for number, known in self._known[oid].columns.items() if oid in self._known else ():
                label = exactly(table_state.route.schema_name, table_state.route.name, known.name)
                exposed.pop(label, None)
                now = after.treatments(oid)[number]
                if is_stricter(self._by_settings(oid, number), now) or (
                    known.held_back and now == "keep" != self.treatments(oid)[number]
                ):
                    exposed[label] = now
        return exposed


def _starts_alike(table: KnownTable, other: KnownTable) -> bool:
    """As one that is made by LIKE, INHERITS or SELECT * does."""
    return table.column_names[: len(other.columns)] == other.column_names
