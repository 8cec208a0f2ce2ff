"""Works out what a program reads, writes and keeps."""

import json
from collections.abc import Collection, Mapping
from typing import Any

from cdcctl import __version__
from cdcctl.folder.home import Home
from cdcctl.folder.jobs import Design, Job, Output, OutputColumn, PythonCode
from cdcctl.jobs import job_topics
from cdcctl.jobs.dialect.sql_text import Mistake
from cdcctl.jobs.programs import resuming
from cdcctl.jobs.programs.clients import Client
from cdcctl.runtimes.base import Runtime
from cdcctl.tables.types import ColumnType
from cdcctl.value import digest


def basis(home: Home, job: Job, tables: Collection[int] | None = None) -> str:
    """Changes with the code, and with those of the tables; or with any."""
    schemas = [
        (state.route.id, state.topic_id, state.table_schema.version, state.status in ("followed", "stopped"))
        for state in home.pipeline_state.read().tables
        if state.table_schema and (tables is None or state.route.id in tables)
    ]
    return digest(__version__, job.program and job.program.model_dump(), schemas)


def design(home: Home, runtime: Runtime, job: Job, variables: Mapping[str, str] | None = None) -> tuple[Design, str]:
    """Also returns its plan, for people."""
    answer = Client(runtime, job).answer(variables)
    if not isinstance(code := job.program, PythonCode):
        made_from = basis(home, job, ())
        return Design(fingerprint=made_from, dialect="jar", tables=[], basis=made_from), _outline(answer)
    found = json.loads(answer)
    read = {int(table): numbers for table, numbers in found["tables"].items()}
    states, types = found["states"] | {f"the writer of {topic}": "exactly once" for topic in found["written"]}, []
    states |= {f"its place in {topic}": "an offset" for topic in found["read"]}
    for state in home.pipeline_state.read().tables:
        if (table := state.table_schema) and table.id in read:
            columns = [next(column for column in table.columns if column.number == at) for at in read[table.id]]
            types += [(column.name, column.type.model_dump()) for column in columns]
            kept = digest(table.oid, state.topic_id, [(column.number, column.type.array) for column in columns])
            states[f"its copy of {table.label}"] = f"of {len(columns)} columns ({kept[:6]})"
    output = _output(home, runtime, job, found["result"]) if found["result"] else None
    if output:
        listed = ", ".join(f"{column.name} {column.sql_type}" for column in output.columns)
        states[resuming.RESULT] = f"({listed}) by ({', '.join(output.key)})"
    of_services = {runtime.scope + name: compacted for name, compacted in code.topics.items()}
    _check_topics(home, runtime, job, found["read"], found["written"], of_services)
    return Design(
        fingerprint=digest(code.model_dump(), states, types),
        dialect="python",
        tables=list(read),
        output=output,
        topics=found["written"] | ({output.topic: True} if output else {}),
        basis=basis(home, job, read),
        states=states,
        read_topics=found["read"],
    ), _outline(found["plan"])


def _output(home: Home, runtime: Runtime, job: Job, result: Mapping[str, Any]) -> Output:
    columns: list[OutputColumn] = []
    for each in result["columns"]:
        name = each["name"]
        if name.lower().startswith("_cdc") or any(name.lower() == other.name.lower() for other in columns):
            raise Mistake(job.file, None, f"the result cannot have a column named {name}.", "Rename it.")
        plain = {"kind": each["kind"], "precision": each["precision"], "scale": each["scale"]}
        type_ = ColumnType(kind="text", compared_as="numeric") if each["kind"] == "numeric" else ColumnType(**plain)
        columns.append(OutputColumn(name=name, sql_type=each["sql_type"], type=type_))
    return Output(
        name=job.name, topic=job_topics.for_result(home, runtime, job.name), columns=columns, key=result["key"]
    )


def _check_topics(
    home: Home, runtime: Runtime, job: Job, read: list[str], written: Collection[str], of_services: Collection[str]
) -> None:
    for topic in (*written, *of_services):
        both = "is also listed under `topics`" if topic in written and topic in of_services else None
        if why := both or job_topics.obstacle(home, runtime, job.name, topic):
            raise Mistake(job.file, None, f"the topic {topic} {why}.", "Choose another.")
    existing = {*runtime.kafka.topics(read), *written, *of_services}
    of_tables = {state.route.topic for state in home.pipeline_state.read().tables}
    for topic in read:
        if topic in of_tables:
            raise Mistake(job.file, None, f"{topic} is a captured table's topic.", "Read it with `job.table`.")
        if topic not in existing:
            raise Mistake(job.file, None, f"there is no topic {topic}.", "Make it, or list it under `topics`.")


def _outline(plan: str) -> str:
    def line(node: dict[str, Any]) -> str:
        inputs = ", ".join(str(each["id"]) for each in node.get("predecessors", ()))
        return f"{node['id']:3} {node['type']}" + (f", from {inputs}" if inputs else "")

    return "\n".join(map(line, json.loads(plan)["nodes"]))
