"""A pricing engine: Postgres's costs and Kinesis's market prices, to DynamoDB and an audit trail in Iceberg."""

# /// script
# dependencies = ["boto3"]
#
# [tool.cdcctl]
# files = ["schemas/*.json"]
# variables = ["PRICING_*", "AWS_*", "PYICEBERG_*"]
#
# [tool.cdcctl.services]
# emulator = { file = "emulator.py", port = true, unless = "PRICING_ON_AWS" }
# bridge = { file = "bridge.py" }
# trail = { file = "trail.py" }
#
# [tool.cdcctl.topics]
# market-prices = {}
# market-positions = { compacted = true }
#
# [tool.cdcctl.commands]
# calendar = "price_calendar.py"
# load = "load.py"
# setup = "create_resources.py"
# ///

import json
from datetime import timedelta

import engine
from price_store import PriceWriter

from cdcctl.streams import Job


def build(job: Job) -> None:
    flats = job.table("flats", "flat_id", "segment")
    lines = job.table("invoice_lines", "line_id", "flat_id", "amount")
    market = job.topic("market-prices", out_of_order=timedelta(seconds=30)).map(lambda record: json.loads(record.value))
    engine.decisions(job, flats, lines, market).map(PriceWriter(job.epoch)).name("DynamoDB")
