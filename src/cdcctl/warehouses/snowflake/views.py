"""The queries that turn a raw table into current rows, and the statements that delete what they no longer need."""

from collections.abc import Sequence
from dataclasses import dataclass

from cdcctl.folder.jobs import Output
from cdcctl.tables.names import free
from cdcctl.tables.patterns import quote
from cdcctl.tables.schema import Column
from cdcctl.tables.types import TEXT, ColumnType
from cdcctl.topics.markers import MARKER_HEADER
from cdcctl.warehouses.snowflake import types
from cdcctl.warehouses.snowflake.account import Objects, column_name
from cdcctl.warehouses.snowflake.landings import Generation, Landing

OFFSET = 'RECORD_METADATA:"offset"::BIGINT'
_OP = 'RECORD_CONTENT:"op"::VARCHAR'
_SERIAL = 'RECORD_CONTENT:"source":"serial"::BIGINT'
_LAST_OFFSET = 2**63 - 1


@dataclass(frozen=True)
class ViewColumn:
    source_name: str
    name: str
    type: ColumnType


def columns(landing: Landing) -> list[ViewColumn]:
    if landing.output:
        found: list[ViewColumn] = []
        for at, column in enumerate(landing.output.columns):
            name = free(column_name(column.name), (other.name for other in found), str)
            found.append(
                ViewColumn(column.name, name, TEXT if at in landing.widened else types.held_in_result(column.type))
            )
        return found
    shown = landing.shown
    return [
        ViewColumn(
            c.name, column_name(c.target), TEXT if shown and c.number in shown.widened else types.held_as(c.type)
        )
        for c in (shown.table_schema.copied if shown else [])
    ]


def query(landing: Landing, objects: Objects) -> str | None:
    """None until the table's first copy is whole, or a rebuilt job has caught up."""
    if (current := _current(landing, objects, None)) is None:
        return None
    picks = (f"{types.typed(f'c{at}', c.type)} AS {quote(c.name)}" for at, c in enumerate(columns(landing)))
    return f"{current}\nSELECT {', '.join(picks)} FROM kept"


def compaction(landing: Landing, objects: Objects) -> tuple[str, list[str]] | None:
    """The raw rows that the view does not need, as a FROM clause; and what must go with their deletion."""
    shown = landing.shown
    limits = [landing.delivery.position, landing.copying and landing.copying.start, shown and shown.broken_at]
    before = min(limit for limit in limits if isinstance(limit, int))
    if not landing.shows_raw or (current := _current(landing, objects, before)) is None:
        return None
    raw = objects.raw(landing.raw)
    needless = f"FROM {raw} WHERE {OFFSET} < {before} AND {OFFSET} NOT IN ({current}\nSELECT pos FROM kept)"
    if shown is None or shown.table_schema.key:
        return needless, []
    # What an update took out of a keyless table is gone by now, so the update must no longer subtract it.
    insert = """OBJECT_CONSTRUCT('op', 'c', 'after', RECORD_CONTENT:"after", 'source', RECORD_CONTENT:"source")"""
    return needless, [f"UPDATE {raw} SET RECORD_CONTENT = {insert} WHERE {OFFSET} < {before} AND {_OP} = 'u'"]


def _current(landing: Landing, objects: Objects, before: int | None) -> str | None:
    """A WITH clause. Its `kept` has each current row's offset as pos, and its values as c0, c1 and so on."""
    if landing.output:
        return (
            None
            if landing.output.staged
            else _of_output(landing.output, objects.raw(landing.raw), _among(landing.ignored, before))
        )
    return _of_table(landing.shown, objects.raw(landing.shown.raw), before) if landing.shown else None


def _among(ignored: Sequence[tuple[int, int]], before: int | None) -> list[str]:
    conditions = [f"{OFFSET} NOT BETWEEN {first} AND {last}" for first, last in ignored]
    return conditions + ([] if before is None else [f"{OFFSET} < {before}"])


def _of_output(output: Output, raw: str, conditions: list[str]) -> str:
    values = ", ".join(
        f"{types.from_variant(f'fields:{quote(column.name)}', column.type)} AS c{at}"
        for at, column in enumerate(output.columns)
    )
    return f"""WITH events AS (
  SELECT {OFFSET} AS pos, RECORD_METADATA:"key"::VARCHAR AS row_key, RECORD_CONTENT:"json"::VARCHAR AS body
  FROM {raw}
  WHERE {" AND ".join(['RECORD_METADATA:"key"::VARCHAR IS NOT NULL', *conditions])}
), latest AS (
  SELECT pos, TRY_PARSE_JSON(body) AS fields FROM events
  QUALIFY ROW_NUMBER() OVER (PARTITION BY row_key ORDER BY pos DESC) = 1 AND body IS NOT NULL
), kept AS (
  SELECT pos, {values} FROM latest WHERE fields IS NOT NULL
)"""


def _of_table(generation: Generation, raw: str, before: int | None) -> str:
    table_schema = generation.table_schema
    next_marker = (
        f"SELECT COALESCE(MIN({OFFSET}), {_LAST_OFFSET}) FROM {raw} WHERE {OFFSET} > {generation.last_marker} "
        f'AND RECORD_METADATA:"headers":"{MARKER_HEADER}"::VARCHAR IS NOT NULL'
    )
    conditions = [
        f'RECORD_CONTENT:"source":"generation"::BIGINT = {table_schema.generation}',
        # Each serial takes an offset, so a record whose serial is further ahead is not the pipeline's.
        f"{_SERIAL} - {generation.markers[0].serial} <= {OFFSET} - {generation.start}",
        f"{OFFSET} < ({next_marker})",
        *_among(generation.ignored, generation.broken_at if before is None else before),
    ]
    values = ", ".join(f"{_value(generation, column)} AS c{at}" for at, column in enumerate(table_schema.copied))
    if table_schema.key:
        images = """SELECT pos, serial, IFF(op = 'd', -1, 1) AS weight,
    IFF(op = 'd', content:"before", content:"after") AS image FROM untruncated"""
        key = ", ".join(f"c{at}" for at, column in enumerate(table_schema.copied) if column.number in table_schema.key)
        current = f"ROW_NUMBER() OVER (PARTITION BY {key} ORDER BY serial DESC, pos) = 1"
    else:
        # A keyless table is a bag: a row is there as often as it was put in and not taken out.
        images = """SELECT pos, serial, 1 AS weight, content:"after" AS image FROM untruncated WHERE op <> 'd'
  UNION ALL SELECT pos, serial, -1, content:"before" FROM untruncated WHERE op IN ('u', 'd')"""
        equal = f"PARTITION BY {', '.join(f'c{at}' for at in range(len(table_schema.copied)))}"
        current = f"ROW_NUMBER() OVER ({equal} ORDER BY weight DESC, serial DESC) <= SUM(weight) OVER ({equal})"
    return f"""WITH events AS (
  SELECT {OFFSET} AS pos, {_SERIAL} AS serial, {_OP} AS op, RECORD_CONTENT AS content
  FROM {raw}
  WHERE {" AND ".join(conditions)}
), untruncated AS (
  SELECT * FROM events WHERE serial > (SELECT COALESCE(MAX(serial), 0) FROM events WHERE op = 't')
  {"" if table_schema.key else "QUALIFY ROW_NUMBER() OVER (PARTITION BY serial ORDER BY pos) = 1"}
), images AS (
  {images}
), cells AS (
  SELECT pos, serial, weight, {values} FROM images
), kept AS (
  SELECT * FROM cells QUALIFY {current} AND weight = 1
)"""


def _value(generation: Generation, column: Column) -> str:
    """A column is known by its number: its field changes with its name, and older rows have none."""
    since: list[tuple[int, str]] = []
    for marker in generation.markers:
        field = next((other.field for other in marker.table_schema.copied if other.number == column.number), None)
        missing = "NULL" if column.missing is None else types.from_text(column.missing, column.type)
        value = types.from_variant(f'image:"{field}"', column.type) if field else missing
        if not since or since[-1][1] != value:
            since.append((marker.serial, value))
    later = " ".join(f"WHEN serial > {serial} THEN {value}" for serial, value in reversed(since[1:]))
    return f"CASE {later} ELSE {since[0][1]} END" if later else since[0][1]
