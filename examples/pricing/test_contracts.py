# /// script
# dependencies = ["boto3", "jsonschema[format-nongpl]"]
# ///
"""Each kind of event, as the code really makes it, keeps its contract; and the contract refuses the usual mistakes."""

import random
from decimal import Decimal
from operator import itemgetter

import market
import pytest
from contracts import breach
from engine import FlatCosts, SegmentPrices, amounts, placements

from cdcctl.streams import Change
from cdcctl.streams.testing import Harness


def real_events():
    costs, prices = Harness(FlatCosts(), itemgetter("flat_id")), Harness(SegmentPrices(), itemgetter("segment"))
    costs.process(next(placements(Change(None, {"flat_id": 1, "segment": "coast"}, 1))))
    (cost,) = costs.process(next(amounts(Change(None, {"flat_id": 1, "amount": Decimal("120.50")}, 2))))
    price = market.event(random.Random(1), "coast", 3)
    (decision,) = prices.process(cost) + prices.process(price)
    return {"market_price": price, "flat_cost": cost, "decision": decision}


EVENTS = real_events()
MONEY = [("market_price", "price"), ("flat_cost", "total"), ("decision", "price"), ("decision", "cost_total")]
DATES = [("market_price", "night"), ("market_price", "observed_at"), ("decision", "night")]


@pytest.mark.parametrize("kind", EVENTS)
def test_a_real_event_passes(kind):
    assert breach(kind, EVENTS[kind]) is None


@pytest.mark.parametrize("kind", EVENTS)
def test_nested_shapes_are_refused(kind):
    assert breach(kind, {"payload": EVENTS[kind]})
    assert all(breach(kind, EVENTS[kind] | {name: {"value": value}}) for name, value in EVENTS[kind].items())


@pytest.mark.parametrize("kind", EVENTS)
@pytest.mark.parametrize("name", ["op", "source", "ts_ms", "before", "__deleted", "_cdc_lsn"])
def test_leaked_cdc_metadata_is_refused(kind, name):
    assert name in breach(kind, EVENTS[kind] | {name: "c"})


@pytest.mark.parametrize(("kind", "name"), MONEY)
@pytest.mark.parametrize("money", ["LxI=", "1234", 120.5, "120.5", "120.50\n"])
def test_money_that_is_not_a_decimals_text_is_refused(kind, name, money):
    assert name in breach(kind, EVENTS[kind] | {name: money})


@pytest.mark.parametrize(("kind", "name"), DATES)
@pytest.mark.parametrize("date", [22066, 1906502400000, "22066", "2030-02-30"])
def test_dates_as_numbers_are_refused(kind, name, date):
    assert name in breach(kind, EVENTS[kind] | {name: date})
