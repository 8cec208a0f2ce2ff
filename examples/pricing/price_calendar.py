# /// script
# dependencies = ["boto3", "psycopg[binary]"]
# ///
"""Shows a flat's price for each night, and the reason."""

import argparse
import json
from datetime import UTC, datetime
from typing import Any

import aws
from boto3.dynamodb.conditions import Key


def decisions(flat_id: int) -> list[dict[str, Any]]:
    table, today = aws.prices(), datetime.now(UTC).date().isoformat()
    wanted = Key("flat_id").eq(flat_id) & Key("night").gte(today)
    pages = table.meta.client.get_paginator("query").paginate(
        TableName=table.name, KeyConditionExpression=wanted, ConsistentRead=True
    )
    return [item for page in pages for item in page["Items"]]


def reason(decision: dict[str, Any]) -> str:
    return {
        "market": "the market in {segment} pays that, and the floor is {floor}",
        "floor": "costs of {cost_total} need that, and the market in {segment} pays only {market_price}",
        "withdrawn": "{segment} no longer prices it",
    }[decision["rule"]].format_map(decision)


def main() -> None:
    parser = argparse.ArgumentParser("cdcctl flink run pricing calendar", description=__doc__)
    parser.add_argument("flat_id", type=int)
    parser.add_argument("--json", action="store_true", help="print the decisions as they are stored")
    arguments = parser.parse_args()
    found = decisions(arguments.flat_id)
    if arguments.json:
        print(json.dumps({"decisions": found}, default=int))
    elif found:
        print(f"{'NIGHT':12}{'PRICE':>8}  {'RULE':11}REASON")
        for each in found:
            print(f"{each['night']:12}{each['price'] or '-':>8}  {each['rule']:11}{reason(each)}")
    else:
        print(f"Flat {arguments.flat_id} has no price yet.")


if __name__ == "__main__":
    main()
