# /// script
# dependencies = ["boto3", "psycopg[binary]"]
# ///
"""Writes to both inputs: market prices, a few of them late; and invoice lines and flats that come, change and go."""

import argparse
import itertools
import math
import random
import signal
import time
from datetime import timedelta

import aws
import market
import psycopg

from cdcctl.streams import services

_SOME_FLAT = "(SELECT flat_id FROM flats ORDER BY md5(flat_id || %(salt)s) LIMIT 1)"
_SOME_LINE = "(SELECT line_id FROM invoice_lines ORDER BY md5(line_id || %(salt)s) LIMIT 1)"
# With their weights. Lines come and go alike, so that costs stay near the market's prices.
_CHANGES = {
    f"INSERT INTO invoice_lines (flat_id, description, amount) VALUES ({_SOME_FLAT}, 'repair', %(cents)s / 100.0)": 3,
    f"DELETE FROM invoice_lines WHERE line_id = {_SOME_LINE}": 3,
    f"UPDATE invoice_lines SET amount = %(cents)s / 100.0 WHERE line_id = {_SOME_LINE}": 4,
    f"UPDATE invoice_lines SET flat_id = {_SOME_FLAT} WHERE line_id = {_SOME_LINE}": 1,
    f"UPDATE flats SET segment = %(segment)s WHERE flat_id = {_SOME_FLAT}": 1,
}


def main() -> None:
    parser = argparse.ArgumentParser("cdcctl flink run pricing load", description=__doc__)
    parser.add_argument("--rate", type=float, default=2, help="changes a second")
    parser.add_argument("--duration", type=float, default=math.inf, help="in seconds; without it, until Ctrl-C")
    parser.add_argument("--seed", type=int)
    arguments = parser.parse_args()
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    draw, kinesis, started = random.Random(arguments.seed), aws.client("kinesis"), time.monotonic()
    with psycopg.connect(services.source_url(), autocommit=True) as source:
        for count in itertools.count():
            if max(due := count / arguments.rate, time.monotonic() - started - 1) >= arguments.duration:
                break
            time.sleep(max(0, started + due - time.monotonic()))
            segment = draw.choice(market.SEGMENTS)
            if draw.random() < 0.6:
                age = timedelta(minutes=2 if draw.random() < 0.1 else 0)
                market.publish(kinesis, [market.event(draw, segment, draw.randint(-1, market.NIGHTS), age)])
            else:
                (statement,) = draw.choices(list(_CHANGES), list(_CHANGES.values()))
                source.execute(
                    statement, {"salt": str(draw.random()), "cents": draw.randint(5_000, 120_000), "segment": segment}
                )


if __name__ == "__main__":
    main()
