"""Made-up market prices, for the demo."""

import json
import random
import uuid
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import aws

# As in tables.sql.
SEGMENTS = [
    f"{place}-{size}"
    for place in ("coast", "city", "lakes", "alps", "island", "valley")
    for size in ("studio", "two-bed", "villa")
]
NIGHTS = 14


def event(draw: random.Random, segment: str, days_ahead: int, age: timedelta = timedelta()) -> dict[str, str]:
    now, cents = datetime.now(UTC), draw.randint(6_000, 22_000)
    return {
        "event_id": uuid.uuid4().hex,
        "segment": segment,
        "night": (now.date() + timedelta(days=days_ahead)).isoformat(),
        "price": f"{cents // 100}.{cents % 100:02}",
        "observed_at": (now - age).isoformat(timespec="milliseconds"),
    }


def publish(kinesis: Any, events: Sequence[dict[str, str]]) -> None:
    for each in events:
        kinesis.put_record(StreamName=aws.STREAM, PartitionKey=each["segment"], Data=json.dumps(each).encode())
