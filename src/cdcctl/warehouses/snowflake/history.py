"""SQL for a table's history: logs that are only added to, the unmerged raw rows, and versions made of both.

An entry has a digest of its row's key, its commit's time, its place among the changes, and whether the row is gone.
"""

from collections.abc import Iterable

from cdcctl.tables.names import free
from cdcctl.tables.patterns import quote
from cdcctl.tables.types import TEXT, ColumnType
from cdcctl.warehouses.snowflake import types
from cdcctl.warehouses.snowflake.account import Objects
from cdcctl.warehouses.snowflake.changes import Changes, listed, merged_rows, read_as
from cdcctl.warehouses.snowflake.generations import Generation, RawColumn, TypedTable
from cdcctl.warehouses.snowflake.landings import History, HistoryColumn
from cdcctl.warehouses.snowflake.types import Digits

ENTRY = {"row_key": "VARCHAR", "micros": "BIGINT", "generation": "BIGINT", "place": "BIGINT", "gone": "BOOLEAN"}
OWN_COLUMNS = ("_CDC_VALID_FROM", "_CDC_VALID_TO", "_CDC_DELETED")
_ENTRY = ", ".join(ENTRY)
_NEWEST_FIRST = "ORDER BY micros DESC, generation DESC, place DESC"


def align(history: History, generation: Generation, micros: int) -> None:
    """Gives the history the table's columns. One that the source has dropped keeps its old values."""
    # A table that was made anew numbers its columns anew.
    is_same = history.oid == generation.oid
    candidates = [column for column in history.columns if column.number] if is_same else history.present
    known = {column.number if is_same else column.name: column for column in candidates}
    fed: dict[int, HistoryColumn] = {}
    for column in generation.columns if history.following else generation.present:
        former = known.get(column.number if is_same else column.name) or _added(history, column)
        dropped_at = column.dropped_at and (former.dropped_at or micros)
        fed[former.slot] = _holding_both(former, column).but(dropped_at=dropped_at)
    others = [c.but(number=0, dropped_at=c.dropped_at or micros) for c in history.columns if c.slot not in fed]
    history.oid, history.columns = generation.oid, []
    for each in [*fed.values(), *others]:
        history.columns.append(each.but(name=free(each.name, [other.name for other in history.columns], str)))


def _added(history: History, column: RawColumn) -> HistoryColumn:
    history.slots_used += 1
    return HistoryColumn(
        slot=history.slots_used,
        number=column.number,
        name=column.name,
        type=column.type,
        digits=_digits(column),
        missing=column.missing,
        first_type=column.source_type,
    )


def _digits(column: RawColumn) -> Digits | None:
    is_counted = column.type.compared_as == "numeric" and column.type.kind == "decimal"
    return column.digits if is_counted else Digits.of_type(column.type)


def _holding_both(former: HistoryColumn, column: RawColumn) -> HistoryColumn:
    digits = former.digits | new if former.digits and (new := _digits(column)) else None
    if types.are_alike(former.type, column.type):
        type_ = column.type
    else:
        type_ = types.holding(digits) if all(map(types.is_number, (former.type, column.type))) else TEXT
    return former.but(number=column.number, name=column.name, type=type_, digits=digits)


def log_types(history: History, generation: Generation) -> dict[int, ColumnType]:
    """Of the log that the table's rows fit as they are."""
    return {column.slot: generation.types[column.number] for column in history.fed}


def _row_key(generation: Generation) -> str:
    spellings = [types.spelling_by_value(f"c{n}", generation.types[n]) for n in sorted(generation.key)]
    return f"MD5({' || CHR(31) || '.join(spellings)})"


def _in_slots(history: History) -> str:
    return ", ".join(f"found.c{column.number} AS c{column.slot}" for column in history.fed)


def unmerged_entries(history: History, generation: Generation, names: Objects, up_to: int | None) -> str:
    """With the columns of `log_types`. A change has twice its serial for a place, which leaves room after it."""
    columns, key = listed(generation.types), _row_key(generation)
    found = f"SELECT {key} AS row_key, serial, op = 'd' AS gone, {columns} FROM version WHERE op <> 'r'"
    more = {}
    if generation.truncated_at > generation.merged:
        merged = merged_rows(generation, names)
        written = " UNION ALL ".join(f"SELECT serial, {key} AS row_key FROM {rows}" for rows in _sources(merged))
        more["truncates"] = (
            "SELECT serial, COALESCE(LAG(serial) OVER (ORDER BY serial), 0) AS earlier FROM events WHERE op = 't'"
        )
        found += (
            f"\n  UNION ALL SELECT DISTINCT row_key, truncates.serial, TRUE{', NULL' * len(generation.types)} "
            f"FROM ({written}) AS written\n"
            "  JOIN truncates ON written.serial > truncates.earlier AND written.serial < truncates.serial"
        )
    # A transaction whose commit record is lost has only its own time.
    micros = """COALESCE(times.micros, events.content:"source"."ts_ms"::BIGINT * 1000)"""
    return Changes(generation, names, up_to).query(
        f"SELECT row_key, {micros} AS micros, {generation.number} AS generation, 2 * found.serial AS place, gone, "
        f"{_in_slots(history)}\nFROM found JOIN events ON found.serial = events.serial\n"
        f"""LEFT JOIN {names.times} AS times ON times.lsn = events.content:"source"."lsn"::BIGINT""",
        **more,
        found=found,
    )


def _sources(merged: str | None) -> list[str]:
    return ["version", *([f"({merged}) AS merged"] if merged else [])]


def entries(history: History, names: Objects, generation: Generation | None = None, up_to: int | None = None) -> str:
    """Those of the logs, and with a generation, those of its unmerged rows. The columns have the history's types."""
    relations = [(log, names.raw(log.name)) for log in history.logs]
    if generation and history.following:
        unmerged = unmerged_entries(history, generation, names, up_to)
        relations.append((TypedTable(name="", types=log_types(history, generation)), f"({unmerged}) AS unmerged"))
    wanted = {column.slot: column.type for column in history.columns}
    missing = {c.slot: types.constant(c.missing, c.first_type, c.type) for c in history.columns}
    return "\nUNION ALL ".join(
        f"SELECT {_ENTRY}, {read_as(table, wanted, missing)} FROM {relation}" for table, relation in relations
    )


def versions(history: History, names: Objects, generation: Generation | None) -> str:
    """Of several entries of a row in one transaction, only the last was ever committed."""
    later = "OVER (PARTITION BY row_key ORDER BY micros)"
    valid_from, valid_to, deleted = OWN_COLUMNS
    return f"""SELECT {listed(column.slot for column in history.columns)}, {types.moment("micros")} AS {valid_from},
  {types.moment("ended")} AS {valid_to}, COALESCE(is_deleted, FALSE) AS {deleted}
FROM (
  SELECT *, LEAD(micros) {later} AS ended, LEAD(gone) {later} AS is_deleted
  FROM (
    SELECT * FROM ({entries(history, names, generation)}) AS entries
    QUALIFY ROW_NUMBER() OVER (PARTITION BY row_key, micros {_NEWEST_FIRST}) = 1
  ) AS committed_entries
) AS linked
WHERE NOT gone"""


def insert(history: History, names: Objects, query: str) -> str:
    slots = listed(column.slot for column in history.fed)
    return f"INSERT INTO {names.raw(history.logs[-1].name)} ({_ENTRY}, {slots})\n{query}"


def catch_up(history: History, generation: Generation, names: Objects, serial: int, micros: int) -> str:
    """Adds an entry for each merged row that differs from its newest version, and for each row that is gone."""
    table = names.raw(generation.tables[-1].name)
    newest = (
        f"SELECT * FROM ({entries(history, names)}) AS entries "
        f"QUALIFY ROW_NUMBER() OVER (PARTITION BY row_key {_NEWEST_FIRST}) = 1 AND NOT gone"
    )
    differs = " OR ".join(
        f"newest.c{c.slot} IS DISTINCT FROM {types.converted(f'found.c{c.number}', generation.types[c.number], c.type)}"
        for c in history.present
    )
    return insert(
        history,
        names,
        f"SELECT COALESCE(found.row_key, newest.row_key), {micros}, {generation.number}, {2 * serial + 1}, "
        f"found.row_key IS NULL, {_in_slots(history)}\n"
        f"FROM (SELECT {_row_key(generation)} AS row_key, {listed(generation.types)} FROM {table}) AS found\n"
        f"FULL JOIN ({newest}) AS newest ON found.row_key = newest.row_key\n"
        f"WHERE found.row_key IS NULL OR newest.row_key IS NULL OR {differs}",
    )


def expiry(history: History, names: Objects, before: int) -> Iterable[str]:
    """Deletes the versions that had ended by then. The oldest log comes first, since an entry is ended by a later."""
    everything = " UNION ALL ".join(f"SELECT {_ENTRY} FROM {names.raw(log.name)}" for log in history.logs)
    ended = (
        f"SELECT * FROM ({everything}) AS entries WHERE micros <= {before} "
        f"QUALIFY ROW_NUMBER() OVER (PARTITION BY row_key {_NEWEST_FIRST}) > 1 OR gone"
    )
    for log in history.logs:
        same = " AND ".join(f"{quote(log.name)}.{name} = ended.{name}" for name in ENTRY if name != "gone")
        yield f"DELETE FROM {names.raw(log.name)} USING ({ended}) AS ended WHERE {same}"
