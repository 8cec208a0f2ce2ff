"""SQL for a generation's rows: the merged ones, and what the unmerged raw rows change in them.

In every query, a column is named c and its number, and each row has the serial of the change that wrote it.
"""

from collections.abc import Iterable, Mapping

from cdcctl.tables.patterns import quote
from cdcctl.tables.types import ColumnType
from cdcctl.warehouses.snowflake import types
from cdcctl.warehouses.snowflake.account import Objects
from cdcctl.warehouses.snowflake.generations import RECORD_KEY, Generation, RawColumn, TypedTable

OFFSET = 'RECORD_METADATA:"offset"::BIGINT'
KEY = 'RECORD_METADATA:"key"::VARCHAR'
JSON = 'RECORD_CONTENT:"json"::VARCHAR'
GENERATION = 'RECORD_CONTENT:"source"."generation"::BIGINT'
SERIAL = 'RECORD_CONTENT:"source"."serial"::BIGINT'
_LAST_TRUNCATE = "(SELECT COALESCE(MAX(serial), 0) FROM events WHERE op = 't')"


def listed(numbers: Iterable[int], relation: str = "") -> str:
    return ", ".join(f"{relation}{'.' * bool(relation)}c{number}" for number in numbers)


def read_as(table: TypedTable, wanted: Mapping[int, ColumnType], missing: Mapping[int, str]) -> str:
    """The table's columns as the wanted ones. `missing` is SQL for those that it lacks."""
    values = (
        types.converted(f"c{number}", table.types[number], type_) if number in table.types else missing[number]
        for number, type_ in wanted.items()
    )
    return ", ".join(f"{value} AS c{number}" for number, value in zip(wanted, values, strict=True))


def merged_rows(generation: Generation, names: Objects, tables: Iterable[TypedTable] | None = None) -> str | None:
    missing = {c.number: types.constant(c.missing, c.source_type, c.type) for c in generation.columns}
    selects = [
        f"SELECT serial, {read_as(table, generation.types, missing)} FROM {names.raw(table.name)}"
        for table in (generation.tables if tables is None else tables)
    ]
    return " UNION ALL ".join(selects) or None


def image_value(column: RawColumn) -> str:
    """From `image`: the value where the topic holds it natively, and else its text."""
    values = [
        (since, types.from_variant(f"image:{quote(field)}", column.source_type)) for since, field in column.fields
    ]
    if values[0][0]:
        values.insert(0, (0, types.from_text(column.missing, column.source_type)))
    if column.dropped_at:
        values.append((column.dropped_at, "NULL"))
    later = " ".join(f"WHEN serial > {since} THEN {value}" for since, value in reversed(values[1:]))
    return f"CASE {later} ELSE {values[0][1]} END" if later else values[0][1]


class Changes:
    def __init__(self, generation: Generation, names: Objects, up_to: int | None = None) -> None:
        """Without a serial, the raw rows count as far as the newest watermark says."""
        self._generation = generation
        self._names = names
        self._merged = merged_rows(generation, names)
        self._columns = listed(generation.types)
        by_watermark = f'SELECT MAX(watermark:"serials"."{generation.id}"::BIGINT) FROM {names.watermark}'
        self._up_to = f"GREATEST({generation.floor}, COALESCE(({by_watermark}), 0))" if up_to is None else up_to

    def same_row(self, one: str, other: str) -> str:
        """Equal rows of a table without a key are told apart by their serials."""
        columns = [f"c{number}" for number in self._generation.key] or ["serial"]
        return " AND ".join(f"{one}.{column} = {other}.{column}" for column in columns)

    def current_rows(self) -> str:
        if not self._generation.raw:
            return self._merged or ""
        selects = [f"SELECT serial, {self._columns} FROM net WHERE NOT gone"]
        if self._merged:
            selects.append(
                f"SELECT serial, {self._columns} FROM ({self._merged}) AS merged WHERE serial > {_LAST_TRUNCATE}\n"
                f"  AND NOT EXISTS (SELECT 1 FROM net WHERE {self.same_row('net', 'merged')})"
            )
        return self.query("\nUNION ALL ".join(selects))

    def last_truncate(self) -> str:
        return f"WITH events AS ({self.events()}) {_LAST_TRUNCATE[1:-1]}"

    def query(self, select: str, **more: str) -> str:
        """It may read `events`; `net`, with each row that is written or `gone`; and with a key, every `version`."""
        steps = {"events": self.events(), **(self._by_key() if self._generation.key else self._as_bag()), **more}
        clauses = ",\n".join(f"{name} AS (\n  {query}\n)" for name, query in steps.items())
        return f"WITH {'RECURSIVE ' * any('(' in name for name in steps)}{clauses}\n{select}"

    def events(self) -> str:
        """The window drops what the sink sent twice, and keeps casts away from rows that are not checked yet."""
        generation = self._generation
        serial = f"{OFFSET} + 1" if generation.is_result else SERIAL
        conditions = [f"{serial} > {generation.merged}", f"{serial} <= {self._up_to}"]
        conditions += [f"{OFFSET} NOT BETWEEN {first} AND {last}" for first, last in generation.ignored]
        if generation.is_result:
            picks = f"IFF({JSON} IS NULL, 'd', 'u') AS op, {KEY} AS record_key, {JSON} AS body"
        else:
            conditions.append(f"{GENERATION} = {generation.number}")
            picks = (
                """RECORD_CONTENT:"op"::VARCHAR AS op, RECORD_CONTENT AS content, """
                """RECORD_METADATA:"headers"."cdcctl.unchanged"::VARCHAR AS unchanged"""
            )
        return (
            f"SELECT {serial} AS serial, {picks}\n  FROM {self._names.raw(generation.raw)}\n"
            f"  WHERE {' AND '.join(conditions)}\n"
            f"  QUALIFY ROW_NUMBER() OVER (PARTITION BY {serial} ORDER BY {OFFSET}) = 1"
        )

    @property
    def _values(self) -> str:
        return ", ".join(f"{types.typed(image_value(c), c.type)} AS c{c.number}" for c in self._generation.columns)

    def _by_key(self) -> dict[str, str]:
        generation = self._generation
        if generation.is_result:
            images, others = "SELECT *, TRY_PARSE_JSON(body) AS image FROM events", f"record_key AS c{RECORD_KEY}"
        else:
            images = """SELECT *, IFF(op = 'd', content:"before", content:"after") AS image FROM events"""
            others = "unchanged"
        cells = f"SELECT serial, op, {others}, {self._values} FROM ({images}) AS images WHERE op <> 't'"
        is_partial = any(column.is_partial for column in generation.columns)
        return ({"cells": cells, **self._filling()} if is_partial else {"version": cells}) | {
            "net": f"SELECT serial, op = 'd' AS gone, {self._columns} FROM version WHERE serial > {_LAST_TRUNCATE}\n"
            f"  QUALIFY ROW_NUMBER() OVER (PARTITION BY {listed(generation.key)} ORDER BY serial DESC) = 1"
        }

    def _filling(self) -> dict[str, str]:
        """A large value that an update left alone is the row's last one, which cannot be NULL."""
        generation, row = self._generation, listed(self._generation.key)
        steps = {"known": f"SELECT serial, op, unchanged, {self._columns} FROM cells"}
        if self._merged:
            steps["known"] += (
                f"\n  UNION ALL SELECT serial, 'm', NULL, {self._columns} FROM ({self._merged}) AS merged WHERE EXISTS "
                f"(SELECT 1 FROM cells WHERE cells.unchanged IS NOT NULL AND {self.same_row('cells', 'merged')})"
            )
        rows = "known"
        if generation.has_moves:
            # A change of key is a delete and a create, so the row is followed back through each of its keys.
            created = f"MAX(IFF(op = 'c', serial, NULL)) OVER (PARTITION BY {row} ORDER BY serial)"
            steps["lives"] = f"SELECT *, COALESCE({created}, MIN(serial) OVER (PARTITION BY {row})) AS life FROM known"
            steps["moves"] = (
                "SELECT life, parent FROM (SELECT life, op, unchanged, LAG(life) OVER (ORDER BY serial) AS parent "
                "FROM lives) AS linked WHERE op = 'c' AND unchanged IS NOT NULL"
            )
            steps["origins (moved, origin)"] = (
                "SELECT life, parent FROM moves WHERE parent NOT IN (SELECT life FROM moves)\n  UNION ALL "
                "SELECT moves.life, origins.origin FROM moves JOIN origins ON moves.parent = origins.moved"
            )
            rows, row = "lives LEFT JOIN origins ON life = moved", "COALESCE(origin, life)"

        def filled(column: RawColumn) -> str:
            name = f"c{column.number}"
            is_left = f"CONTAINS(REPLACE(unchanged, ':', ' ') || ' ', ' {column.number} ')"
            window = f"PARTITION BY {row} ORDER BY serial ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW"
            last = f"LAST_VALUE(IFF({is_left}, NULL, {rows.split()[0]}.{name})) IGNORE NULLS OVER ({window})"
            return f"IFF({is_left}, COALESCE({last}, {name}), {name}) AS {name}" if column.is_partial else name

        values = ", ".join(map(filled, generation.columns))
        return steps | {"version": f"SELECT * FROM (SELECT serial, op, {values} FROM {rows}) AS filled WHERE op <> 'm'"}

    def _as_bag(self) -> dict[str, str]:
        """A row is there as often as it was put in and not taken out. Merged rows are the last to go."""
        columns, equal = self._columns, f"PARTITION BY {self._columns}"
        images = (
            """SELECT serial, 1 AS weight, content:"after" AS image FROM events WHERE op IN ('r', 'c', 'u') """
            """UNION ALL SELECT serial, -1, content:"before" FROM events WHERE op IN ('u', 'd')"""
        )
        candidates = f"SELECT serial, weight, FALSE AS gone, {columns} FROM cells"
        if self._merged:
            same = " AND ".join(f"merged.c{n} IS NOT DISTINCT FROM taken.c{n}" for n in self._generation.types)
            candidates += (
                f"\n  UNION ALL SELECT serial, 1, TRUE, {listed(self._generation.types, 'merged')} "
                f"FROM ({self._merged}) AS merged\n"
                f"  JOIN (SELECT DISTINCT {columns} FROM cells WHERE weight < 0) AS taken ON {same}\n"
                f"  WHERE serial > {_LAST_TRUNCATE}"
            )
        stays = f"ROW_NUMBER() OVER ({equal} ORDER BY weight DESC, serial) <= SUM(weight) OVER ({equal})"
        return {
            "cells": f"SELECT serial, weight, {self._values} FROM ({images}) AS images WHERE serial > {_LAST_TRUNCATE}",
            "candidates": candidates,
            "net": f"SELECT serial, gone, {columns} FROM candidates QUALIFY weight > 0 AND gone <> ({stays})",
        }
