"""Checks the pricing example from outside, with none of its code."""

import json
import math
from collections import Counter
from datetime import UTC, datetime
from decimal import Decimal
from fractions import Fraction

import boto3
from boto3.dynamodb.types import TypeDeserializer
from botocore.config import Config
from pyiceberg.catalog import load_catalog

from cdcctl.folder import service_reports

_COSTS = """
    SELECT flat_id, segment, coalesce(sum(amount), 0)
    FROM flats LEFT JOIN invoice_lines USING (flat_id) GROUP BY 1, 2"""


def _plain(item):
    return {name: TypeDeserializer().deserialize(value) for name, value in item.items()}


class Pricing:
    def __init__(self, cdcctl):
        self._cdcctl = cdcctl
        # The ids of events that the test made malformed.
        self.malformed = set()

    def client(self, service):
        port = self._cdcctl.pipeline.home.job_states.read().jobs["pricing"].ports["emulator"]
        login = {"aws_access_key_id": "test", "aws_secret_access_key": "test", "region_name": "eu-west-1"}
        return boto3.client(service, endpoint_url=f"http://127.0.0.1:{port}", config=Config(proxies={}), **login)

    def _records(self, service, **stream):
        client = self.client(service)
        for shard in client.describe_stream(**stream)["StreamDescription"]["Shards"]:
            start = client.get_shard_iterator(**stream, ShardId=shard["ShardId"], ShardIteratorType="TRIM_HORIZON")
            place = start["ShardIterator"]
            while (page := client.get_records(ShardIterator=place))["Records"]:
                yield from page["Records"]
                place = page["NextShardIterator"]

    def market_events(self):
        sent = (record["Data"] for record in self._records("kinesis", StreamName="market-prices"))
        return [json.loads(data) for data in sent if data not in self.malformed]

    def expected(self):
        newest = sorted(self.market_events(), key=lambda e: (datetime.fromisoformat(e["observed_at"]), e["event_id"]))
        market = {(event["segment"], event["night"]): Decimal(event["price"]) for event in newest}
        return _ahead(
            {
                (flat_id, night): max(price, Decimal(math.ceil(Fraction(total) * 115 / 30)) / 100)
                for flat_id, flats_segment, total in self._cdcctl.sql(_COSTS)
                for (segment, night), price in market.items()
                if segment == flats_segment
            }
        )

    def stored(self):
        pages = self.client("dynamodb").get_paginator("scan").paginate(TableName="prices")
        items = [_plain(item) for page in pages for item in page["Items"]]
        return _ahead(
            {(int(item["flat_id"]), item["night"]): Decimal(item["price"]) for item in items if item["price"]}
        )

    def writes(self):
        """Every decision that DynamoDB has stored, in order."""
        stream = self.client("dynamodb").describe_table(TableName="prices")["Table"]["LatestStreamArn"]
        return [_plain(record["dynamodb"]["NewImage"]) for record in self._records("dynamodbstreams", StreamArn=stream)]

    def write_count(self):
        """As the trail's consumer has counted them, which asks nothing more of a busy emulator."""
        return service_reports.read(self._cdcctl.pipeline.home, "pricing.trail").counts["decisions"]

    def trail(self):
        catalog = load_catalog("pricing", type="sql", uri=f"sqlite:///{self._cdcctl.home}/data/jobs/pricing/trail.db")
        return catalog.load_table("pricing.decisions").scan().to_arrow().to_pylist()

    def is_right(self):
        return self.stored() == self.expected() and _counted(self.trail()) == _counted(self.writes())

    def assert_no_write_repeats_or_goes_back(self):
        last, writes = {}, self.writes()
        assert max(_counted(writes).values()) == 1
        for write in writes:
            if former := last.get(place := (write["flat_id"], write["night"])):
                assert write["flat_version"] >= former["flat_version"]
                assert write["cost_version"] >= former["cost_version"] or write["rule"] == "withdrawn"
                assert (
                    write["market_version"] >= former["market_version"]
                    or write["flat_version"] > former["flat_version"]
                )
            assert write["price"] is None or Decimal(write["price"]) >= Decimal(write["floor"])
            last[place] = write


def _ahead(prices):
    return {place: price for place, price in prices.items() if place[1] >= datetime.now(UTC).date().isoformat()}


def _counted(decisions):
    names = ("flat_id", "night", "price", "rule", "epoch", "flat_version", "cost_version", "market_version")
    return Counter(tuple(str(decision[name]) for name in names) for decision in decisions)
