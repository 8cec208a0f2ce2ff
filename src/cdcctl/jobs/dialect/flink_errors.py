"""Turns Flink's stack trace for a statement into a line, a cause and a next step."""

import re
from collections.abc import Sequence

from cdcctl.jobs.dialect.job_files import Definition
from cdcctl.jobs.dialect.sql_text import Mistake

_CAUSE = re.compile(r"^(?:Caused by: )?[\w.$]+(?:Exception|Error)\b:? ?(.*?)(?=^\t|\Z)", re.MULTILINE | re.DOTALL)
_LONG_LISTS = re.compile(r"Was expecting|Supported options|Supported form|Table options are|Available factory")
_PLACE = re.compile(r"(?:From |[Aa]t )line (\d+), column \d+(?: to line \d+, column \d+)?:?")
_TABLE = re.compile(r"(?:for (?:reading|writing) table|Table sink) '[^']*?([^'.]+)'")
ONLY_TOP_N = "Of window functions, it takes ROW_NUMBER() in a subquery that is filtered by `<= N`."
_FIXES = {
    r"doesn't support consuming (update|delete)": (
        "Rows here are updated and deleted, and this sink, like the kafka connector with plain json, can only add "
        "rows. Use 'connector' = 'upsert-kafka' with a PRIMARY KEY, or 'format' = 'debezium-json'."
    ),
    r"Object '.*' not found": (
        "`cdcctl table list` names the tables. Case matters, and a name that two schemas have needs its schema."
    ),
    r"Column '.*' not found": "Check the name and its case. If the source's column has changed, change the query.",
    r'Encountered ":|"::"|operator.*::': "Write CAST(value AS type) for value::type.",
    r"Encountered|Lexical error": "Check the syntax there. A name that Flink reserves, such as `value`, needs quotes.",
    r"No match found for function": "Flink has other functions than Postgres; try them in `cdcctl flink shell`.",
    r"OVER windows|OverAggregate|RANK\(\)|Rank end": ONLY_TOP_N,
}
_UNREAD = re.compile(r"SQL parse failed|SQL validation failed|' not found|No match found for function")
_NOT_A_FRAME = re.compile(r"^(?!\t).*", re.MULTILINE)
# Failures of the machinery, which pass. Any other that repeats comes from the job or its data.
_PASSING = re.compile(
    r"kafka\.common|Timeout|Connect(ion)?Exception|Connection\w*Exception|Connection refused|TaskManager|TaskExecutor"
    r"|NoResourceAvailable|CheckpointException|RestClientException|FlinkExpectedException|No space left"
    r"|RocksDBException|the database system is|terminating connection|I/O error|Database connection failed"
    r"|is active for PID"
)
_LASTING = re.compile(r"authentication failed|does not exist|permission denied|RecordTooLarge|ValidationException")


def is_passing(trace: str) -> bool:
    messages = "\n".join(_NOT_A_FRAME.findall(trace))
    return bool(_PASSING.search(messages)) and not _LASTING.search(messages)


def mistake(trace: str, file: str, line: int | None, definitions: Sequence[Definition] = ()) -> Mistake:
    """`line` is where the statement starts, for a trace that names no place."""
    causes = [cause for text in _CAUSE.findall(trace) if (cause := " ".join(_LONG_LISTS.split(text)[0].split()))]
    story = " ".join(causes)
    if place := _PLACE.search(story):
        line = int(place[1])
    elif table := _TABLE.search(story):
        line = next((definition.line for definition in definitions if definition.name == table[1]), line)
    cause = _PLACE.sub("", causes[-1] if causes else trace.strip().partition("\n")[0])
    cause = " ".join(cause.replace("default_catalog.default_database.", "").split())
    fix = next((fix for sign, fix in _FIXES.items() if re.search(sign, cause)), "Correct it, and submit it again.")
    cause = re.sub(r" which is produced by node .*", "", cause)
    found = Mistake(file, line, f"{cause[:500].rstrip(' .:')}.", fix)
    found.is_about_names = bool(_UNREAD.search(story))
    return found
