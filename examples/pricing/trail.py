# /// script
# dependencies = ["boto3", "pyiceberg[pyarrow,sql-sqlite]>=0.12"]
# ///
"""Appends each decision that DynamoDB stored to an Iceberg table, exactly once: a snapshot holds the position too."""

import json
import os
import time
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any

import aws
import pyarrow as pa
from boto3.dynamodb.types import TypeDeserializer
from pyiceberg.catalog import load_catalog
from pyiceberg.table import Table
from shards import ShardReader

from cdcctl.streams import services

_MONEY, _VERSION = pa.decimal128(18, 2), pa.decimal128(38, 0)
_SCHEMA = pa.schema(
    {"flat_id": pa.int64(), "night": pa.date32(), "segment": pa.string(), "rule": pa.string()}
    | dict.fromkeys(("price", "floor", "cost_total", "market_price"), _MONEY)
    | {"epoch": pa.int64(), "flat_version": _VERSION, "cost_version": _VERSION, "market_version": pa.string()}
    | {"stored_at": pa.timestamp("us", "UTC"), "sequence_number": pa.string()}
)
_PROPERTIES = {
    # A commit that lost a race must fail, and not be tried again on top of the winner's rows.
    "commit.retry.num-retries": "0",
    "write.metadata.delete-after-commit.enabled": "true",
    "commit.manifest-merge.enabled": "true",
}
_POSITION = "pricing.position"
_PAUSE_SECONDS = 2
_SNAPSHOTS_KEPT = timedelta(minutes=10)


def open_table() -> Table:
    """In the catalog that PRICING_CATALOG names among PyIceberg's own settings, or else in the job's folder."""
    if name := os.environ.get("PRICING_CATALOG"):
        catalog = load_catalog(name)
    else:
        folder = services.folder()
        catalog = load_catalog("pricing", type="sql", uri=f"sqlite:///{folder}/trail.db", warehouse=f"{folder}/trail")
    catalog.create_namespace_if_not_exists("pricing")
    return catalog.create_table_if_not_exists("pricing.decisions", _SCHEMA, properties=_PROPERTIES)


def row_of(change: dict[str, Any]) -> dict[str, Any]:
    item = {name: TypeDeserializer().deserialize(value) for name, value in change["NewImage"].items()}
    money = {field.name: item[field.name] and Decimal(item[field.name]) for field in _SCHEMA if field.type == _MONEY}
    typed = {"flat_id": int(item["flat_id"]), "epoch": int(item["epoch"]), "night": date.fromisoformat(item["night"])}
    return (
        item
        | money
        | typed
        | {"stored_at": change["ApproximateCreationDateTime"], "sequence_number": change["SequenceNumber"]}
    )


def stream_of(dynamodb: Any) -> str:
    return dynamodb.describe_table(TableName=aws.TABLE)["Table"]["LatestStreamArn"]


def main() -> None:
    dynamodb, table = aws.client("dynamodb"), open_table()
    dynamodb.get_waiter("table_exists").wait(TableName=aws.TABLE, WaiterConfig={"Delay": 1})
    stream, appended = stream_of(dynamodb), 0
    # Another engine may have compacted the table since.
    summaries = (snapshot.summary[_POSITION] for snapshot in reversed(table.snapshots()))
    positions = json.loads(next(filter(None, summaries), "{}")).get(stream, {})
    reader = ShardReader(aws.client("dynamodbstreams"), {"StreamArn": stream}, positions)
    while True:
        records = reader.read()
        if stream_of(dynamodb) != stream:
            raise SystemExit("The table has a new stream, which is read from its start.")
        if rows := [row_of(record["dynamodb"]) for record in records if record["eventName"] != "REMOVE"]:
            table.append(pa.Table.from_pylist(rows, _SCHEMA), {_POSITION: json.dumps({stream: reader.positions})})
            appended += len(rows)
            if table.snapshots()[0].timestamp_ms < 1000 * (datetime.now(UTC) - 2 * _SNAPSHOTS_KEPT).timestamp():
                table.maintenance.expire_snapshots().older_than(datetime.now(UTC) - _SNAPSHOTS_KEPT).commit()
        oldest = min((row["stored_at"].timestamp() for row in rows), default=time.time())
        services.report({"decisions": appended}, behind=time.time() - oldest)
        time.sleep(0 if len(records) >= 1000 else _PAUSE_SECONDS)


if __name__ == "__main__":
    main()
