"""Rewrites a query to read each table's history, as of a moment."""

import json
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from cdcctl.errors import UsageError
from cdcctl.tables.names import history_schema
from cdcctl.tables.patterns import exactly, quote
from cdcctl.tables.schema import TableRoute
from cdcctl.warehouses import history_errors
from cdcctl.warehouses.duckdb_sql.queries import Connection
from cdcctl.warehouses.loading.layouts import HistoryLayout

_TABLES = """
    SELECT table_schema, table_name FROM information_schema.tables WHERE NOT starts_with(table_schema, '_cdc')"""
_HISTORY = """
    SELECT layout -> 'history' FROM _cdc.layouts
    WHERE (layout ->> '$.history.route.target_schema', layout ->> '$.history.route.target_name') = (?, ?)"""
_UNOBSERVED = """
    SELECT starts_after::VARCHAR, ends_at::VARCHAR FROM _cdc.history_gaps
    WHERE (table_schema, table_name) = ($1, $2)
        AND epoch_us(ends_at) > $3 AND coalesce(epoch_us(starts_after) < $3, true)"""
_STANDS_AT = """
    SELECT epoch_us(reached), reached::VARCHAR FROM (
        SELECT coalesce(make_timestamptz($3::BIGINT), committed_at) FROM _cdc.tables
        WHERE (table_schema, table_name) = ($1, $2)
    ) AS found (reached)"""


def view_name(route: TableRoute) -> str:
    return quote(history_schema(route.target_schema), route.target_name)


def _tree(cursor: Connection, sql: str) -> Any:
    tree = json.loads(cursor.execute("SELECT json_serialize_sql(?)", [sql]).fetchall()[0][0])
    if tree["error"]:
        raise UsageError(f"--as-of takes a plain SELECT: {tree['error_message']}.", "Query the history table itself.")
    return tree


class _Rewriter:
    def __init__(self, cursor: Connection, micros: int) -> None:
        self._cursor = cursor
        self._micros = micros
        ((self._path,),) = cursor.execute("SELECT current_schemas(false)").fetchall()
        tables = cursor.execute(_TABLES)
        self._tables = {(schema.lower(), name.lower()): (schema, name) for schema, name in tables.fetchall()}

    def rewritten(self, node: Any, defined: Collection[str] = ()) -> Any:
        """`defined` are the names of the WITH clauses in force."""
        if isinstance(node, list):
            return [self.rewritten(item, defined) for item in node]
        if not isinstance(node, dict):
            return node
        if node.get("type") == "BASE_TABLE":
            return node if not node["schema_name"] and node["table_name"].lower() in defined else self._table(node)
        if node.get("function_name") in ("query", "query_table"):
            raise UsageError(
                f"--as-of cannot see into {node['function_name']}().", "Name the tables in the query itself."
            )
        defined, named = [*defined, node.get("cte_name", "").lower()], []
        for each in node.get("cte_map", {}).get("map", []):
            named.append(self.rewritten(each, defined))
            defined.append(each["key"].lower())
        return {
            name: {"map": named} if name == "cte_map" else self.rewritten(part, defined) for name, part in node.items()
        }

    def _table(self, node: dict[str, Any]) -> Any:
        # DuckDB takes a database's name for a schema's too.
        given = "" if node["schema_name"].lower() == "cdcctl" else node["schema_name"].lower()
        names = ((schema, node["table_name"].lower()) for schema in ([given] if given else self._path))
        if (name := next(filter(None, map(self._tables.get, names)), None)) is None:
            return node
        past = _tree(self._cursor, f"FROM ({self._past(*name)})")["statements"][0]["node"]["from_table"]
        return past | {
            "alias": node["alias"] or node["table_name"],
            "column_name_alias": node["column_name_alias"],
            "sample": node["sample"],
        }

    def _past(self, *name: str) -> str:
        label, cursor = exactly(*name), self._cursor
        if not (found := cursor.execute(_HISTORY, name).fetchall()):
            raise history_errors.no_history(label)
        layout = HistoryLayout.model_validate_json(found[0][0])
        for after, until in cursor.execute(_UNOBSERVED, [*name, self._micros]).fetchall():
            raise history_errors.unobserved(label, after, until)
        ((reached, shown),) = cursor.execute(_STANDS_AT, [*name, layout.unobserved_after]).fetchall()
        if self._micros > (reached or 0):
            raise history_errors.not_reached(label, shown)
        columns = [quote(column.name) for column in layout.columns_at(self._micros)]
        moment = f"make_timestamptz({self._micros})"
        valid = f"_cdc_valid_from <= {moment} AND coalesce(_cdc_valid_to > {moment}, true)"
        return f"SELECT {', '.join(columns)} FROM {view_name(layout.route)} WHERE {valid}"


def rewrite(moment: str | None) -> Callable[[Connection, str], str] | None:
    """Without a moment, a query is run as it is."""
    return None if moment is None else partial(_rewritten, moment)


def _rewritten(moment: str, cursor: Connection, sql: str) -> str:
    ((micros,),) = cursor.execute("SELECT epoch_us(TRY_CAST(? AS TIMESTAMPTZ))", [moment]).fetchall()
    if micros is None:
        raise history_errors.no_timestamp(moment)
    tree = _Rewriter(cursor, micros).rewritten(_tree(cursor, sql))
    return str(cursor.execute("SELECT json_deserialize_sql(?)", [json.dumps(tree)]).fetchall()[0][0])
