"""Changes one table in Postgres. Rows are deleted by their keys, and put in by COPY."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl
import psycopg

from cdcctl.tables.schema import Column, TableSchema
from cdcctl.topics.envelope import from_text
from cdcctl.topics.texts import as_texts
from cdcctl.warehouses.loading.faults import MISSING_ROW, Diverged, RolledBack
from cdcctl.warehouses.loading.table import Table, Target
from cdcctl.warehouses.postgres.names import name_here
from cdcctl.warehouses.postgres.relations import Relation, Relations, StoredColumn
from cdcctl.warehouses.postgres.session import Session, text_of, unnested
from cdcctl.warehouses.postgres.types import TEXT, Types

# Whose equality is cheap, and never holds for values that are written differently.
_PLAIN_KINDS = ("int2", "int4", "int8", "uuid", "date", "timestamp", "timestamptz")
_REFUSED_VALUE = (psycopg.DataError, psycopg.NotSupportedError)


@dataclass
class Workspace:
    """What the tables of one store share."""

    session: Session
    relations: Relations
    types: Types
    # By topic: columns that have refused a value, and are to become text when it is read again.
    misfits: dict[str, set[int]] = field(default_factory=dict)
    # By topic: the refusal that was last looked into.
    refusals: dict[str, str] = field(default_factory=dict)


def same_values(left: Sequence[str], right: Sequence[str]) -> str:
    """It holds for any type, and only for values that are written alike."""
    return f"record_image_eq(ROW({', '.join(left)}), ROW({', '.join(right)}))"


def _hashed(value: str) -> str:
    """A result's key may be NULL, or too large for an index."""
    return f"hash_array_extended(ARRAY[{value}], 0)"


class PostgresTable(Table):
    def __init__(self, workspace: Workspace, target: Target) -> None:
        super().__init__(target)
        self._workspace = workspace
        self._session = workspace.session
        schema, name = self._session.names.table(target.route)
        self._shown = workspace.relations[schema, name]
        self._staged = workspace.relations[schema, name_here(target.staged_name, target.staged_name)]
        self.relation = self._staged if target.staged else self._shown

    def stored(self, places: Sequence[int] | None = None) -> list[StoredColumn]:
        columns = self.target.columns
        return [self.relation.column(columns[at].number) for at in (range(len(columns)) if places is None else places)]

    def _wanted(self, columns: Sequence[Column]) -> list[StoredColumn]:
        found = []
        for column in columns:
            type_ = None
            if column.number not in self.widened:
                type_ = self._workspace.types.of(column, is_result=self.target.is_result)
            if type_ is None or (
                column.missing is not None and not self._holds(column, pl.Series([column.missing]), type_)
            ):
                self.widened.add(column.number)
                type_ = TEXT
            found.append(
                StoredColumn(column.number, name_here(column.name, column.target), type_, missing=column.missing)
            )
        return found

    def _holds(self, column: Column, values: pl.Series, type_: str) -> bool:
        types = self._workspace.types
        return not types.is_surely_misread(values, type_) and types.holds(column, values, type_)

    def _add_key(self, relation: Relation) -> None:
        key = [relation.column(number).sql for number in self.target.key]
        relation.add_key(list(map(_hashed, key)) if self.target.is_result else key, primary=not self.target.is_result)

    def create(self) -> None:
        self._shown.exists()  # So that another's table is refused before the copy is loaded.
        self._staged.drop()
        self._staged.create(self.target.oid, self._wanted(self.target.columns))
        self._add_key(self._staged)

    def show(self) -> None:
        """A table that is there keeps its identity, and only its rows that differ are changed."""
        shown, staged, wanted = self._shown, self._staged, self.stored()
        if not shown.exists():
            staged.rename(shown.name)
            shown.let_read()
            return
        matched = shown.matched(self.target.oid, wanted)
        key = self.stored(self.target.key_places)
        keeps_key = shown.key() == {matched[column.number].name if column.number in matched else "" for column in key}
        keeps_types = all(matched.get(column.number, column).type == column.type for column in wanted)
        is_by_difference = bool(key) and keeps_key and keeps_types and not self.target.is_result
        if not is_by_difference:
            self._session.run(f"DELETE FROM {shown.sql}")
        if not keeps_key:
            shown.drop_key()
        shown.conform(self.target.oid, wanted)
        names, lacking = ", ".join(column.sql for column in wanted), ""
        with self._session.scanning():
            if is_by_difference:
                same_key = " AND ".join(column.equals(f"t.{column.sql}", f"s.{column.sql}") for column in key)
                same = same_values(*([f"{side}.{column.sql}" for column in wanted] for side in "ts"))
                self._session.run(
                    f"DELETE FROM {shown.sql} t "
                    f"WHERE NOT EXISTS (SELECT FROM {staged.sql} s WHERE {same_key} AND {same})"
                )
                lacking = f"WHERE NOT EXISTS (SELECT FROM {shown.sql} t WHERE {same_key})"
            self._session.run(f"INSERT INTO {shown.sql} ({names}) SELECT {names} FROM {staged.sql} s {lacking}")
        if not keeps_key:
            self._add_key(shown)
        staged.drop()

    def alter(self, table_schema: TableSchema) -> None:
        known = {column.number: (column.sql_type, column.base_type) for column in self.target.columns}
        unchanged = {c.number for c in table_schema.copied if known.get(c.number) == (c.sql_type, c.base_type)}
        self.widened &= unchanged
        self.relation.conform(self.target.oid, self._wanted(table_schema.copied), by_number=True)

    def widen_for(self, rows: pl.DataFrame) -> bool:
        types, columns = self._workspace.types, self.target.columns
        misread = {
            c.number for c, values in zip(self.stored(), rows, strict=False) if types.is_surely_misread(values, c.type)
        }
        if misfits := (misread | self._workspace.misfits.get(self.target.route.topic, set())) - self.widened:
            self.widened |= misfits
            self.relation.conform(self.target.oid, self._wanted(columns), by_number=True)
        return bool(misfits)

    def apply(self, rows: pl.DataFrame) -> None:
        stored, topic = self.stored(), self.target.route.topic
        try:
            if self.target.is_bag:
                added = self._take_out_of_bag(rows)
            else:
                latest = self.target.latest(rows)
                self._delete(latest.select(f"c{place}" for place in self.target.key_places))
                added = latest.filter(~pl.col("gone")).drop("gone")
            self._session.copy(self.relation.sql, [column.sql for column in stored], added)
        except _REFUSED_VALUE as error:
            if self._workspace.refusals.pop(topic, None) == str(error):
                raise
            self._workspace.refusals[topic] = str(error)
            self._session.connection.rollback()
            self._workspace.misfits.setdefault(topic, set()).update(
                column.number
                for column, kept, values in zip(self.target.columns, stored, rows, strict=False)
                if not self._holds(column, values, kept.type)
            )
            raise RolledBack from error

    def _same_key(self) -> str:
        conditions = []
        for place, column in zip(self.target.key_places, self.stored(self.target.key_places), strict=True):
            ours, given = f"t.{column.sql}", f"b.c{place}::{column.type}"
            is_same = f"{_hashed(ours)} = {_hashed(given)} AND {ours} IS NOT DISTINCT FROM {given}"
            conditions.append(is_same if self.target.is_result else column.equals(ours, given))
        return " AND ".join(conditions)

    def _delete(self, keys: pl.DataFrame) -> None:
        if not keys.width:
            return self.truncate()
        batch, parameters = unnested(keys)
        self._session.run(f"DELETE FROM {self.relation.sql} t USING {batch} WHERE {self._same_key()}", parameters)
        return None

    def _take_out_of_bag(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Each distinct row is there some number of times. Returns the rows to add."""
        texts = pl.DataFrame(map(as_texts, rows.drop("gone")))
        if not rows["gone"].any():
            return texts
        counted = texts.with_columns(n=1 - 2 * rows["gone"].cast(pl.Int64)).group_by(texts.columns).agg(pl.sum("n"))
        if len(gone := counted.filter(pl.col("n") < 0)):
            stored, (batch, parameters) = self.stored(), unnested(gone)
            ours, given = (
                f"ROW({', '.join(values)})::text"
                for values in ([c.sql for c in stored], [f"c{at}::{c.type}" for at, c in enumerate(stored)])
            )
            # They spare the scan from writing out each row, and can use an index that the user has made.
            near = "".join(
                f" AND {kept.sql} = ANY (${at + 1}::text[]::{kept.type}[])"
                for at, (column, kept) in enumerate(zip(self.target.columns, stored, strict=True))
                if column.type.kind in _PLAIN_KINDS and not column.type.array and not gone[f"c{at}"].has_nulls()
            )
            with self._session.scanning():
                deleted = self._session.run(
                    f"DELETE FROM {self.relation.sql} WHERE ctid = ANY (ARRAY(SELECT place FROM ("
                    f"SELECT place, n, row_number() OVER (PARTITION BY whole) AS nth "
                    f"FROM (SELECT ctid AS place, {ours} AS whole FROM {self.relation.sql} WHERE true{near}) t "
                    f"JOIN (SELECT {given} AS whole, -n::bigint AS n FROM {batch}) g USING (whole)"
                    ") found WHERE nth <= n))",
                    parameters,
                ).rowcount
            if deleted != -gone["n"].sum():
                raise Diverged(MISSING_ROW)
        added = counted.filter(pl.col("n") > 0)
        return added.drop("n")[added.select(pl.int_range(pl.len()).repeat_by("n").explode()).to_series().drop_nulls()]

    def truncate(self) -> None:
        # TRUNCATE would wait for every reader, and show an empty table to those that began before it.
        self.relation.require()
        self._session.run(f"DELETE FROM {self.relation.sql}")

    def fetch(self, keys: pl.DataFrame, places: Sequence[int]) -> dict[int, Sequence[Any]]:
        batch, parameters = unnested(keys.with_row_index("number"))
        picks = "".join(f", {text_of(f't.{column.sql}')}" for column in self.stored(places))
        found = self._session.run(
            f"SELECT b.number::int{picks} FROM {self.relation.sql} t JOIN {batch} ON {self._same_key()}", parameters
        )
        wires = [self.target.columns[place].wire for place in places]
        return {number: list(map(from_text, texts, wires)) for number, *texts in found}

    def drop(self) -> None:
        self._staged.drop()
        self._shown.drop()

    def keep_only(self, names: Mapping[str, str]) -> None:
        self._staged.drop()
        if self._shown.is_ours():
            kept = {name_here(name, target) for target, name in names.items()}
            self._shown.purge([column.name for column in self._shown.columns if column.name not in kept])
