"""Respells one query for Flink and for Postgres, so that both give the same answer."""

import re
from collections.abc import Collection, Iterator, Sequence

from cdcctl.jobs.dialect.flink_sql import Input, quote
from cdcctl.jobs.dialect.sql_text import (
    Token,
    Tokens,
    closing,
    keyword_at,
    outside_parentheses,
    render,
    statements,
    tokenize,
)
from cdcctl.tables import patterns
from cdcctl.tables.types import ColumnType

# Flink gives these the type of their argument: a sum of integers would overflow, and their mean lose its fraction.
_WIDENED_BY = {
    "SUM": "CAST(0 AS BIGINT)",
    **dict.fromkeys(("AVG", "STDDEV", "STDDEV_POP", "STDDEV_SAMP", "VARIANCE", "VAR_POP", "VAR_SAMP"), "0.0"),
}
AGGREGATES = {*_WIDENED_BY, "COUNT", "MIN", "MAX", "LISTAGG", "ARRAY_AGG", "COLLECT"}
FLOAT_TOTAL = "_cdc_float_total"
_ENDS_AN_ORDER = {")", "LIMIT", "OFFSET", "FETCH", "ROWS", "RANGE"}
_POSTGRES_TYPES = {"STRING": "text", "DOUBLE": "float8", "TIMESTAMP_LTZ": "timestamptz", "BYTES": "bytea"}


def for_flink(select: Tokens, float_totals: Collection[int] = ()) -> list[Token]:
    """`float_totals` are those of `totals` that are of floats."""
    select = _unsorted(select)
    tokens = [token.spelt(quote(token.value)) if token.kind == "quoted" else token for token in select]
    for place in float_totals:
        tokens[place] = tokens[place].spelt(FLOAT_TOTAL)
    for place, addition in [*_nulls_as_in_postgres(select), *_widenings(select, float_totals)][::-1]:
        tokens[place] = tokens[place].spelt(tokens[place].text + addition)
    return tokens


def totals(select: Tokens) -> list[int]:
    """The places of its sums, means and spreads."""
    select = _unsorted(select)
    return [at for at, token in enumerate(select) if token.keyword in _WIDENED_BY and keyword_at(select, at + 1) == "("]


def _unsorted(select: Tokens) -> Tokens:
    """A table has no order, and Flink refuses to sort a whole stream."""
    own = {select[place].keyword: place for place in outside_parentheses(select)}
    if keyword_at(select, own.get("ORDER", -2) + 1) != "BY":
        return select
    return select if {"LIMIT", "OFFSET", "FETCH"} & own.keys() else select[: own["ORDER"]]


def _widenings(tokens: Tokens, float_totals: Collection[int]) -> Iterator[tuple[int, str]]:
    for place in totals(tokens):
        if place in float_totals:
            yield closing(tokens, place + 1) - 1, f", '{tokens[place].keyword}'"
        else:
            quantified = keyword_at(tokens, place + 2) in ("DISTINCT", "ALL")
            yield place + 1 + quantified, f" {_WIDENED_BY[tokens[place].keyword]} + ("
            yield closing(tokens, place + 1) - 1, ")"


def _nulls_as_in_postgres(tokens: Tokens) -> Iterator[tuple[int, str]]:
    """Flink sorts NULL as the least value, and Postgres as the greatest."""
    for start in (at + 2 for at in range(len(tokens)) if [t.keyword for t in tokens[at : at + 2]] == ["ORDER", "BY"]):
        for place in [*outside_parentheses(tokens, start), len(tokens)]:
            ended = place == len(tokens) or tokens[place].keyword in _ENDS_AN_ORDER
            if (ended or tokens[place].keyword == ",") and keyword_at(tokens, place - 2) != "NULLS":
                yield place - 1, " NULLS FIRST" if tokens[place - 1].keyword == "DESC" else " NULLS LAST"
            if ended:
                break


def postgres_type(type_: ColumnType) -> str:
    return f"numeric({type_.precision}, {type_.scale})" if type_.kind == "decimal" else type_.kind


def for_postgres(sql: str, tables: Sequence[Input]) -> str:
    """The query as Postgres would take it, where the two differ only in spelling."""
    (select,) = statements(tokenize(sql))
    names = {name for table in tables for name in (table.table_schema.schema_name, table.table_schema.name)}
    names |= {column.name for table in tables for column in table.columns}
    names |= {token.value for token in select if token.kind == "quoted"}

    def respelt(place: int, token: Token) -> str:
        # Flink keeps a name's case, where Postgres folds it.
        if token.kind == "quoted" or (token.text in names and token.text != token.text.lower()):
            return patterns.quote(token.value)
        is_type = keyword_at(select, place - 1) == "AS" and keyword_at(select, place + 1) in ("(", ")")
        return _POSTGRES_TYPES.get(token.keyword, token.text) if is_type else token.text

    text = render(token.spelt(respelt(place, token)) for place, token in enumerate(select))
    text = re.sub(r"(?i)\bFLOOR\s*\(([^()']+?)\s+TO\s+(\w+)\s*\)", r"date_trunc('\2', \1)", text)
    bare = [
        f"{patterns.quote(table_schema.name)} AS NOT MATERIALIZED (SELECT * FROM {table_schema.relation()})"
        for table_schema in (table.table_schema for table in tables if table.bare)
    ]
    return f"WITH {', '.join(bare)} SELECT * FROM ({text}\n) AS query" if bare else text
