"""The Flink SQL that cdcctl writes around a user's SELECT."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cdcctl.folder.jobs import JobRun, Output, OutputColumn
from cdcctl.jobs.dialect.sql_text import Tokens, keyword_at, render
from cdcctl.tables.patterns import literal
from cdcctl.tables.schema import Column, TableSchema
from cdcctl.tables.types import TEXT, ColumnType, Kind

_RESULT = "_cdc_result"
_SINK = "_cdc_output"
_FAILURES = "_cdc_failures"
_KEY = "_cdc_key"
_TYPES: dict[Kind, str] = {
    "bool": "BOOLEAN",
    "int2": "SMALLINT",
    "int4": "INT",
    "int8": "BIGINT",
    "float4": "FLOAT",
    "float8": "DOUBLE",
    "bytea": "BYTES",
    "date": "DATE",
    "timestamp": "TIMESTAMP(6)",
    "timestamptz": "TIMESTAMP_LTZ(6)",
}
_KINDS: dict[str, Kind] = {name.partition("(")[0]: kind for kind, name in _TYPES.items()} | {
    "TINYINT": "int2",
    "VARBINARY": "bytea",
    "BINARY": "bytea",
    "TIME": "time",
    "ARRAY": "json",
    "MAP": "json",
    "MULTISET": "json",
    "ROW": "json",
}


def quote(*names: str) -> str:
    return ".".join("`" + name.replace("`", "``") + "`" for name in names)


def flink_type(type_: ColumnType) -> str:
    name = f"DECIMAL({type_.precision}, {type_.scale})" if type_.kind == "decimal" else _TYPES.get(type_.kind, "STRING")
    return f"ARRAY<{name}>" if type_.array else name


def output_column(name: str, described: str) -> OutputColumn:
    base = re.match(r"\w*", described)[0]  # type: ignore[index]
    type_ = ColumnType(kind=_KINDS[base]) if base in _KINDS else TEXT
    if digits := re.match(r"DECIMAL\((\d+), *(\d+)\)", described):
        type_ = ColumnType(kind="decimal", precision=int(digits[1]), scale=int(digits[2]))
    return OutputColumn(name=name, sql_type=described, type=type_)


@dataclass(frozen=True)
class Input:
    """A captured table, with the columns that a query may read."""

    table_schema: TableSchema
    columns: list[Column]
    bare: bool

    def signature(self) -> object:
        """What a job's state depends on. Other schema changes leave the job running."""
        columns = [(column.number, column.name, flink_type(column.type), column.treatment) for column in self.columns]
        return self.table_schema.id, self.table_schema.oid, self.table_schema.key, columns


def all_inputs(table_schemas: Iterable[TableSchema], former: Collection[int] = ()) -> list[Input]:
    """A table that a job has read, one of `former`, keeps its bare name when another schema gains the same."""
    table_schemas = list(table_schemas)
    names = Counter(table_schema.name for table_schema in table_schemas)
    former_names = Counter(table_schema.name for table_schema in table_schemas if table_schema.id in former)
    return [
        Input(
            table_schema,
            table_schema.copied,
            bare=(former_names if table_schema.id in former else names)[table_schema.name] == 1,
        )
        for table_schema in table_schemas
    ]


def inputs_of(tokens: Tokens, tables: Iterable[Input], defined: Collection[str] = ()) -> list[Input]:
    """The tables and columns whose names the text holds: perhaps too many, and never too few.

    A name that a script has `defined` is no captured table's bare name.
    """
    tokens = [token for token in tokens if token.kind != "hint"]
    names = {token.value for token in tokens if token.kind in ("word", "quoted")}
    every_column = any(
        token.keyword == "NATURAL"
        or (token.keyword == "*" and keyword_at(tokens, place - 1) in ("SELECT", "DISTINCT", "ALL", ",", "."))
        or (token.keyword == "TABLE" and keyword_at(tokens, place - 1) not in ("CREATE", "TEMPORARY"))
        for place, token in enumerate(tokens)
    )
    found = []
    for whole in tables:
        table_schema, bare = whole.table_schema, whole.bare and whole.table_schema.name not in defined
        if table_schema.name in names and (bare or table_schema.schema_name in names):
            columns = [
                c for c in table_schema.copied if every_column or c.name in names or c.number in table_schema.key
            ]
            found.append(Input(table_schema, columns or table_schema.copied[:1], bare))
    return found


def is_scanned(table: Input, plan: str) -> bool:
    """Whether an optimized plan reads the table."""
    scan = f"table=[[default_catalog, {table.table_schema.schema_name}, {table.table_schema.name}"
    return any(scan + following in plan for following in "],")


def optimized(plan: str) -> str:
    return plan.rpartition("== Optimized Execution Plan ==")[2]


def _with(options: Mapping[str, object]) -> str:
    return "WITH (" + ", ".join(f"{literal(key)} = {literal(str(value))}" for key, value in options.items()) + ")"


def _kafka_options(properties: Mapping[str, str]) -> dict[str, str]:
    return {f"properties.{key}": value for key, value in properties.items()}


def _declared(columns: Iterable[Column], compared: Collection[str] = ()) -> list[dict[str, object]]:
    return [{"number": c.number, "missing": c.missing, "compared": c.name in compared} for c in columns]


def declare(table: Input, generation: int, kafka: Mapping[str, str], compared: Collection[str] = ()) -> list[str]:
    """Makes it a Flink table, as `schema.table` and, where that is unambiguous, by its bare name.

    A NaN in one of the `compared` columns fails the job, since Flink would give a wrong result.
    """
    table_schema = table.table_schema
    parts = [f"{quote(column.name)} {flink_type(column.type)}" for column in table.columns]
    if table_schema.key:
        parts.append(
            f"PRIMARY KEY ({', '.join(quote(column.name) for column in table_schema.key_columns)}) NOT ENFORCED"
        )
    options = {
        "connector": "cdcctl",
        "topic": table_schema.topic,
        "generation": generation,
        "columns": json.dumps(_declared(table.columns, compared)),
        **_kafka_options(kafka),
    }
    return _named(table, "TABLE", f"({', '.join(parts)}) {_with(options)}")


def declare_empty(table: Input) -> list[str]:
    picks = ", ".join(f"CAST(NULL AS {flink_type(column.type)}) AS {quote(column.name)}" for column in table.columns)
    return _named(table, "VIEW", f"AS SELECT {picks} FROM (VALUES (1)) WHERE FALSE")


def _named(table: Input, kind: str, definition: str) -> list[str]:
    table_schema = table.table_schema
    name = quote(table_schema.schema_name, table_schema.name)
    return [
        f"CREATE DATABASE IF NOT EXISTS {quote(table_schema.schema_name)}",
        f"CREATE {kind} {name} {definition}",
        *([f"CREATE VIEW IF NOT EXISTS {quote(table_schema.name)} AS SELECT * FROM {name}"] if table.bare else []),
    ]


def describe(select: Tokens) -> list[str]:
    """The view serves for nothing else: Flink cannot read back every query that it has stored, such as USING."""
    # The query starts on the first line, so that Flink's line numbers are the file's.
    return [f"CREATE TEMPORARY VIEW {_RESULT} AS {render(select)}", f"DESCRIBE {_RESULT}"]


def select_from(select: Tokens, picks: str) -> str:
    return f"SELECT {picks} FROM ({render(select)})"


def result_as_text(select: Tokens, columns: Sequence[OutputColumn]) -> str:
    return select_from(select, ", ".join(f"CAST({quote(column.name)} AS STRING)" for column in columns))


def _result(select: Tokens, output: Output, empty_row: Sequence[str | None] | None) -> str:
    if empty_row is None:
        return render(select)
    picks = ", ".join(
        quote(column.name)
        if text is None
        else f"CASE WHEN _cdc_found THEN {quote(column.name)} ELSE CAST({literal(text)} AS {column.sql_type}) END"
        for column, text in zip(output.columns, empty_row, strict=True)
    )
    return f"SELECT {picks} FROM (VALUES (1)) LEFT JOIN ({select_from(select, '*, TRUE AS _cdc_found')}) ON TRUE"


@dataclass(frozen=True)
class Sinks:
    """Where a run writes: its result, and why the query fails, if it can tell."""

    run: JobRun
    kafka: Mapping[str, str]

    def _declare(self, name: str, topic: str, columns: str, options: Mapping[str, object]) -> str:
        """The key is one JSON text, since Flink allows no NULL in a key's columns."""
        shared = {
            "connector": "upsert-kafka",
            "topic": topic,
            "key.format": "raw",
            "value.fields-include": "EXCEPT_KEY",
            "sink.delivery-guarantee": "exactly-once",
            "sink.transactional-id-prefix": self.run.id if name == _SINK else topic,
            "sink.transaction-naming-strategy": "POOLING",
            **options,
            **_kafka_options(self.kafka),
        }
        key = f"{_KEY} STRING, PRIMARY KEY ({_KEY}) NOT ENFORCED"
        return f"CREATE TEMPORARY TABLE {name} ({columns}, {key}) {_with(shared)}"

    def _of_text(self, name: str, topic: str) -> str:
        """A NULL text is a tombstone."""
        return self._declare(name, topic, "message STRING", {"value.format": "raw"})

    def of_select(self, select: Tokens) -> list[str]:
        """The statements that run a query in Flink's SQL. The last one starts the job."""
        output, failures = self.run.output, self.run.failures_topic
        assert output is not None
        columns = ", ".join(f"{quote(column.name)} {column.sql_type}" for column in output.columns)
        # JSON_OBJECT takes no date and no time of day.
        as_text = {column.name for column in output.columns if column.type.kind in ("date", "time")}
        values = {name: f"CAST({quote(name)} AS STRING)" if name in as_text else quote(name) for name in output.key}
        key = f"JSON_OBJECT({', '.join(f'KEY {literal(name)} VALUE {value}' for name, value in values.items())})"
        options = {
            "value.format": "json",
            "value.json.encode.decimal-as-plain-number": "true",
            "sink.buffer-flush.max-rows": 10_000,
            "sink.buffer-flush.interval": "1s",
        }
        sink = self._declare(_SINK, output.topic, columns, options)
        insert = f"INSERT INTO {_SINK} SELECT *, {key} FROM ({_result(select, output, self.run.design.empty_row)})"
        if failures is None:
            return [sink, insert]
        shared = f"SELECT {_KEY} FROM ({select_from(select, f'{key} AS {_KEY}')}) GROUP BY {_KEY} HAVING COUNT(*) > 1"
        message = f"'more than one row of the result has the key ' || MIN({_KEY})"
        check = f"INSERT INTO {_FAILURES} SELECT {message}, 'failure' FROM ({shared})"
        return [sink, self._of_text(_FAILURES, failures), statement_set([insert, check])]

    def of_plan(self, tables: Mapping[int, TableSchema], reader: Mapping[str, str]) -> list[str]:
        """The same, for a query in Postgres's SQL."""

        def filled(step: dict[str, Any]) -> dict[str, Any]:
            table = tables[step["table"]]
            columns = _declared(next(c for c in table.columns if c.number == number) for number in step["columns"])
            return step | {"topic": table.topic, "generation": self.run.inputs[table.id], "columns": columns}

        assert self.run.output and self.run.failures_topic
        plan = [filled(step) if step["op"] == "table" else step for step in self.run.design.plan]
        options = {
            "connector": "cdcctl-query",
            "plan": json.dumps(plan, separators=(",", ":")),
            **_kafka_options(reader),
        }
        messages = f"SELECT message, {_KEY} FROM {_RESULT} WHERE"
        return [
            f"CREATE TEMPORARY TABLE {_RESULT} (is_failure BOOLEAN, {_KEY} STRING, message STRING) {_with(options)}",
            self._of_text(_SINK, self.run.output.topic),
            self._of_text(_FAILURES, self.run.failures_topic),
            statement_set(
                [f"INSERT INTO {_SINK} {messages} NOT is_failure", f"INSERT INTO {_FAILURES} {messages} is_failure"]
            ),
        ]


def statement_set(inserts: Iterable[str]) -> str:
    return "EXECUTE STATEMENT SET BEGIN\n" + "".join(f"{insert.strip()};\n" for insert in inserts) + "END"
