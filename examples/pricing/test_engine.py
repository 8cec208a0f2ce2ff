"""Run these with `cdcctl flink test`."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal
from operator import itemgetter

from engine import FlatCosts, SegmentPrices, amounts, placements

from cdcctl.streams import Change
from cdcctl.streams.testing import Harness

NOW = datetime(2030, 6, 1, 12, tzinfo=UTC)


def segment(**caps):
    return Harness(SegmentPrices(**caps), key=itemgetter("segment"), now=NOW)


def cost(flat_id, total, version=1, has_left=False):
    versions = {"flat_version": 2 if has_left else 1, "cost_version": version}
    return {"flat_id": flat_id, "segment": "coast", "total": total, "has_left": has_left} | versions


def market(day, price, minute=0):
    observed = (NOW + timedelta(minutes=minute)).isoformat()
    return {"event_id": "a", "segment": "coast", "night": f"2030-06-{day:02}", "price": price, "observed_at": observed}


def prices(decisions):
    return {(each["flat_id"], int(each["night"][-2:])): (each["price"], each["rule"]) for each in decisions}


def test_a_market_price_reprices_every_flat_for_its_night():
    harness = segment()
    assert harness.process(cost(1, "3000.00")) + harness.process(cost(2, "1000.01")) == []
    assert prices(harness.process(market(3, "100.00"))) == {(1, 3): ("115.00", "floor"), (2, 3): ("100.00", "market")}


def test_a_cost_reprices_its_flat_for_every_night_and_the_floor_is_rounded_up():
    harness = segment()
    for event in (market(3, "30.00"), market(4, "50.00"), cost(2, "10.00")):
        harness.process(event)
    assert prices(harness.process(cost(1, "1000.00"))) == {(1, 3): ("38.34", "floor"), (1, 4): ("50.00", "market")}


def test_an_older_event_never_replaces_a_newer_and_a_late_one_is_counted():
    harness = segment()
    harness.process(cost(1, "300.00", version=5))
    harness.process(market(3, "100.00", minute=10))
    harness.advance_watermark(NOW + timedelta(minutes=9))
    assert harness.process(market(3, "70.00", minute=1), at=NOW + timedelta(minutes=1)) == []
    assert harness.process(cost(1, "9000.00", version=4)) == []
    assert prices(harness.process(market(4, "70.00"), at=NOW)) == {(1, 4): ("70.00", "market")}
    assert (harness.counters["late_events"], harness.counters["outdated_events"]) == (2, 2)


def test_a_past_night_is_removed_and_neither_side_prices_it():
    harness = segment()
    for event in (market(1, "80.00"), market(2, "90.00")):
        harness.process(event)
    harness.advance_clock(NOW + timedelta(hours=12))
    assert list(harness.state("nights", "coast")) == ["2030-06-02"]
    assert list(prices(harness.process(cost(1, "10.00")))) == [(1, 2)]
    assert harness.process(market(1, "85.00", minute=1)) == []


def test_the_caps_withdraw_the_farthest_night_and_the_stalest_flat():
    harness = segment(most_flats=2, most_nights=2)
    for event in (market(3, "80.00"), market(9, "90.00"), cost(1, "10.00", 7), cost(2, "10.00", 3)):
        harness.process(event)
    assert harness.process(market(10, "70.00")) == []
    assert prices(harness.process(market(4, "70.00")))[1, 9] == (None, "withdrawn")
    assert prices(harness.process(cost(3, "10.00", 8)))[2, 3] == (None, "withdrawn")
    assert sorted(harness.state("flats", "coast")) == [1, 3]
    assert (harness.counters["evicted_nights"], harness.counters["evicted_flats"]) == (2, 1)


def test_a_flat_that_has_left_is_withdrawn_and_forgotten_after_a_day():
    harness = segment()
    for event in (market(3, "80.00"), cost(1, "10.00")):
        harness.process(event)
    assert prices(harness.process(cost(1, "10.00", has_left=True))) == {(1, 3): (None, "withdrawn")}
    harness.advance_clock(NOW + timedelta(days=1))
    assert (harness.state("flats", "coast"), harness.state("flat count", "coast")) == ({}, 0)


def test_a_total_follows_its_lines_and_moves_with_its_flat():
    harness = Harness(FlatCosts(), key=itemgetter("flat_id"))

    def after(events):
        return [(c["flat_id"], c["segment"], c["total"], c["has_left"]) for e in events for c in harness.process(e)]

    rent, more = ({"line_id": 1, "flat_id": 1, "amount": Decimal(amount)} for amount in ("0.10", "0.30"))
    coast, city = ({"flat_id": 1, "segment": name} for name in ("coast", "city"))
    assert after(amounts(Change(None, rent))) == []
    assert after(placements(Change(None, coast))) == [(1, "coast", "0.10", False)]
    assert after(amounts(Change(rent, more))) == [(1, "coast", "0.30", False)]
    assert after(placements(Change(coast, city))) == [(1, "coast", "0.30", True), (1, "city", "0.30", False)]
    assert after(amounts(Change(more, None))) == [(1, "city", "0.00", False)]
    assert after(placements(Change(city, None))) == [(1, "city", "0.00", True)]
