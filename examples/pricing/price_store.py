"""Writes decisions to DynamoDB. After a restart Flink makes them again, and perhaps from inputs in another order."""

from contextlib import suppress

import aws
from boto3.dynamodb.conditions import Attr, ConditionBase
from engine import Event
from pyflink.datastream import MapFunction, RuntimeContext


def is_newer(item: Event) -> ConditionBase:
    """Holds where none of the stored decision's inputs is newer than the item's, and the item is not a repeat."""
    epoch, flat, cost, market = (Attr(name) for name in ("epoch", "flat_version", "cost_version", "market_version"))
    is_withdrawal = item["rule"] == "withdrawn"
    moved = flat.lt(item["flat_version"])
    has_news = cost.lt(item["cost_version"]) | market.lt(item["market_version"])
    if is_withdrawal:
        has_news |= Attr("rule").ne("withdrawn")
    else:
        moved &= cost.lte(item["cost_version"])
    stayed = flat.eq(item["flat_version"]) & cost.lte(item["cost_version"]) & market.lte(item["market_version"])
    # A job that was built anew counts its versions anew.
    newer = epoch.lt(item["epoch"]) | (epoch.eq(item["epoch"]) & (moved | (stayed & has_news)))
    return newer if is_withdrawal else Attr("flat_id").not_exists() | newer


class PriceWriter(MapFunction):
    def __init__(self, epoch: int) -> None:
        self._epoch = epoch

    def open(self, runtime_context: RuntimeContext) -> None:
        self._table = aws.prices()

    def map(self, decision: Event) -> int:
        """It returns only when DynamoDB has answered, so a checkpoint covers no write that is still under way."""
        item = decision | {"epoch": self._epoch}
        with suppress(self._table.meta.client.exceptions.ConditionalCheckFailedException):
            self._table.put_item(Item=item, ConditionExpression=is_newer(item))
        return decision["flat_id"]
