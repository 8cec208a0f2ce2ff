"""`chaos inject-malformed`: writes records that cannot be read, and shows that only they were set aside."""

import itertools
import time

from cdcctl.clients.kafka import Record
from cdcctl.demo.drills.steps import Step, drilling, shop_load, verified
from cdcctl.errors import UsageError
from cdcctl.lifecycle import demo_database
from cdcctl.lifecycle.pipeline import Pipeline
from cdcctl.progress import Progress
from cdcctl.tables.schema import TableSchema
from cdcctl.topics import dead_letters, envelope

AVRO_KINDS = ("no-magic", "unknown-schema", "cut", "trailing", "empty")
KINDS = (*AVRO_KINDS, "bad-json")
_UNKNOWN_SCHEMA = 2**31 - 1


def spoilt(table_schema: TableSchema, kind: str) -> bytes:
    """Most kinds start from a sound truncate, which would empty the table if a reader let it through."""
    source = {field["name"]: "" if field["type"] == "string" else 0 for field in envelope.SOURCE_FIELDS}
    source |= {"generation": table_schema.generation, "serial": 2**40}
    body = envelope.write(
        envelope.value_schema(table_schema), {"before": None, "after": None, "source": source, "op": "t", "ts_ms": 0}
    )
    sound = envelope.prefix(table_schema.value_schema_id) + body
    return {
        "no-magic": b"this is not Avro",
        "unknown-schema": envelope.prefix(_UNKNOWN_SCHEMA) + body,
        "cut": sound[:-3],
        "trailing": sound + b"\x02\x00",
        "empty": b"",
    }[kind]


def _records(pipeline: Pipeline, table: str, kind: str | None, count: int) -> tuple[str, list[tuple[str, Record]]]:
    if kind not in (None, *KINDS):
        raise UsageError(f"There is no kind {kind}.", f"The kinds are {', '.join(KINDS)}.")
    if kind == "bad-json":
        state = pipeline.home.job_states.read().jobs.get(demo_database.JOB)
        if not (state and state.run and state.run.output):
            raise UsageError(
                f"bad-json goes to the topic of {demo_database.JOB}, which is not running.", "Choose another --kind."
            )
        return state.run.output.topic, [(kind, Record(b"malformed", b'{"category": '))] * count
    table_states = pipeline.home.pipeline_state.read().find([table])
    if len(table_states) > 1 or table_states[0].table_schema is None or table_states[0].status != "followed":
        raise UsageError(f"{table} is not one live table.", "`cdcctl table list` names them.")
    kinds = itertools.islice(itertools.cycle([kind] if kind else AVRO_KINDS), count)
    return table_states[0].route.topic, [
        (each, Record(None, spoilt(table_states[0].table_schema, each))) for each in kinds
    ]


def run(pipeline: Pipeline, table: str, kind: str | None, count: int, progress: Progress) -> list[Step]:
    with drilling(pipeline, "chaos"):
        topic, records = _records(pipeline, table, kind, count)
        with progress.step(f"Writing {count} malformed records among good changes"), shop_load(pipeline, None):
            time.sleep(0.5)
            offsets = pipeline.runtime.kafka.send(topic, [record for _, record in records])
            time.sleep(1)
        with progress.step("Looking for them"):
            check = verified(pipeline)
            # Where an offset comes twice the topic was made anew, and the later letter is this run's.
            letters = {
                letter.offset: letter
                for letter in dead_letters.letters(pipeline.home, pipeline.runtime.kafka)
                if letter.topic == topic
            }
    steps = [
        Step(
            each,
            offset in letters,
            f"{topic} offset {offset} "
            + (f"was set aside: {letters[offset].cause}" if offset in letters else "was not set aside"),
        )
        for (each, _), offset in zip(records, offsets, strict=True)
    ]
    return [*steps, check]
