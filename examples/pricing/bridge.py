# /// script
# dependencies = ["boto3", "confluent-kafka", "jsonschema[format-nongpl]"]
# ///
"""Carries market prices from Kinesis to Kafka exactly once: its position is committed in the records' transaction."""

import json
import time
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime, timedelta
from typing import Any

import aws
import contracts
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Producer, TopicPartition
from shards import ShardReader

from cdcctl.streams import services

# An event from the future would make all others late, and none could replace its price.
_CLOCK_SKEW = timedelta(minutes=5)
# Kinesis answers five calls a second for each shard.
_PAUSE_SECONDS = 0.25


def parse(data: bytes, arrived: datetime) -> tuple[dict[str, Any], datetime]:
    """The event and its time. It raises a ValueError that says what is wrong."""
    event = json.loads(data)
    if why := contracts.breach("market_price", event):
        raise ValueError(why)
    observed = datetime.fromisoformat(event["observed_at"])
    if not datetime.fromtimestamp(1, UTC) <= observed <= arrived + _CLOCK_SKEW:
        raise ValueError("$.observed_at: it is in the future, or before 1970")
    return event, observed


def stored_positions(topic: str, stream: bytes) -> dict[str, str]:
    own = {
        "group.id": topic,
        "isolation.level": "read_committed",
        "enable.partition.eof": True,
        "enable.auto.commit": False,
    }
    positions = {}
    with closing(Consumer(services.kafka() | own)) as consumer:
        consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])
        while not (error := (message := consumer.poll()).error()):
            positions = json.loads(message.value()) if message.key() == stream else positions
    if error.code() != KafkaError._PARTITION_EOF:
        raise KafkaException(error)
    return positions


def forward(producer: Producer, record: dict[str, Any]) -> str:
    """Returns what became of it."""
    try:
        event, observed = parse(record["Data"], record["ApproximateArrivalTimestamp"])
    except (ValueError, RecursionError) as error:
        origin = f"kinesis:{aws.STREAM}/{record['ShardId']}"
        topic, headers = services.dead_letter(origin, int(record["SequenceNumber"]), str(error))
        producer.produce(topic, record["Data"], record["PartitionKey"], headers=headers)
        return "dead_letters"
    millis = int(observed.timestamp() * 1000)
    producer.produce(services.scoped("market-prices"), json.dumps(event), event["segment"], timestamp=millis)
    return "events"


def identity(kinesis: Any) -> bytes:
    """A stream that is made anew has the same name, and other records."""
    summary = kinesis.describe_stream_summary(StreamName=aws.STREAM)["StreamDescriptionSummary"]
    return f"{summary['StreamARN']} {summary['StreamCreationTimestamp'].timestamp()}".encode()


def main() -> None:
    kinesis, positions_topic = aws.client("kinesis"), services.scoped("market-positions")
    kinesis.get_waiter("stream_exists").wait(StreamName=aws.STREAM, WaiterConfig={"Delay": 1})
    # Kinesis's largest record is larger than Kafka's usual limit.
    producer = Producer(services.kafka() | {"transactional.id": positions_topic, "message.max.bytes": 16 << 20})
    # First, since it ends the transaction of a bridge that was killed, and fences off one that still runs.
    producer.init_transactions(30)
    stream, counts = identity(kinesis), Counter(events=0, dead_letters=0)
    reader = ShardReader(kinesis, {"StreamName": aws.STREAM}, stored_positions(positions_topic, stream))
    while True:
        before, records = dict(reader.positions), reader.read()
        if identity(kinesis) != stream:
            raise SystemExit("The stream was made anew, and is read from its start.")
        if reader.positions != before:
            producer.begin_transaction()
            counts.update(forward(producer, record) for record in records)
            producer.produce(positions_topic, json.dumps(reader.positions), stream)
            producer.commit_transaction(30)
        arrivals = [record["ApproximateArrivalTimestamp"].timestamp() for record in records]
        services.report(counts, behind=time.time() - min(arrivals, default=time.time()))
        time.sleep(_PAUSE_SECONDS if records else 4 * _PAUSE_SECONDS)


if __name__ == "__main__":
    main()
