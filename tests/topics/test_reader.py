"""The cases of sequences.json, which Flink's reader must pass too."""

import json
from pathlib import Path

import pytest

from cdcctl.tables.types import TEXT, ColumnType
from cdcctl.topics.delivery import Delivery
from cdcctl.warehouses.snowflake import landing_updates
from cdcctl.warehouses.snowflake.landings import Landing
from tests.support.topics import TOPIC, Topic, schema_of

SEQUENCES = json.loads((Path(__file__).parent / "sequences.json").read_text())
each_sequence = pytest.mark.parametrize("sequence", SEQUENCES, ids=[sequence["name"] for sequence in SEQUENCES])


def messages_of(sequence):
    topic = Topic()
    for record in sequence["records"]:
        if "generation" not in record:
            topic.add(b"garbage" if record.get("garbage") else None)
            continue
        columns = {"id": ColumnType(kind="int4"), "value": TEXT}
        topic.table_schema = schema_of(columns, keyed=True, generation=record["generation"])
        if "marker" in record:
            topic.serial = record.get("marker_serial", record["serial"]) - 1
            topic.mark(record["marker"])
        if "op" in record:
            carried = topic.messages.pop().headed if "marker" in record else {}
            topic.serial = record["serial"] - 1
            row = {"id": record["id"], "value": record["value"]} if record["op"] != "t" else None
            topic.change(record["op"], **{"before" if record["op"] == "d" else "after": row})
            topic.messages[-1].headed = carried | ({"cdcctl.unchanged": b"columns:2"} if "unchanged" in record else {})
    return topic.messages


@each_sequence
@pytest.mark.parametrize("restarted", [False, True], ids=["at once", "with a restart at each record"])
def test_each_loader_shows_the_rows(sequence, restarted, warehouse):
    messages = messages_of(sequence)
    for batch in [messages[: at + 1] for at in range(len(messages))] if restarted else [messages]:
        # A change of key is two records of one transaction, so no commit comes between them.
        delivery = warehouse.load(batch, restart="change of key" not in sequence["name"])
    assert (list(map(list, warehouse.rows())) if warehouse.has_table() else []) == sequence["rows"]
    assert bool(delivery.fault) == sequence["fault"]


@each_sequence
def test_snowflakes_keeper_finds_the_same_faults(sequence):
    landing = Landing(topic=TOPIC, view="T", raw="T_1", delivery=Delivery(), attached=True)
    landing_updates.read(landing, messages_of(sequence))
    assert bool(landing.delivery.fault) == sequence["fault"]
