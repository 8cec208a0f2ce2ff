"""The logic: each flat's costs, and from those and the market a price for each flat and night.

Events are flat dicts of JSON's types, as schemas/ describes them. Money is a decimal's text.
"""

import json
from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta
from decimal import ROUND_CEILING, Decimal
from operator import itemgetter
from typing import Any

from pyflink.common import Types
from pyflink.datastream import DataStream, KeyedProcessFunction, RuntimeContext
from pyflink.datastream.state import MapStateDescriptor, ValueStateDescriptor

from cdcctl.streams import Change, Job, counter

Event = dict[str, Any]
# A flat's invoice lines must be paid for by this many nights, with the margin on top.
NIGHTS_TO_COVER = 30
MARGIN = Decimal("0.15")
CENT = Decimal("0.01")
# State is divided among this many groups of keys for good, so the job can never run on more subtasks.
MAX_PARALLELISM = 120
# Far longer than a restart takes to catch up.
LEAVER_KEPT = timedelta(days=1)


def decisions(job: Job, flats: DataStream, lines: DataStream, market: DataStream) -> DataStream:
    job.environment.set_max_parallelism(MAX_PARALLELISM)
    changes = flats.flat_map(placements).union(lines.flat_map(amounts))
    costs = changes.key_by(itemgetter("flat_id"), Types.LONG()).process(FlatCosts())
    return costs.union(market).key_by(itemgetter("segment"), Types.STRING()).process(SegmentPrices())


def placements(change: Change) -> Iterator[Event]:
    """A flat that is deleted is in no segment."""
    segments = {change.before["flat_id"]: None} if change.before else {}
    segments |= {change.after["flat_id"]: change.after["segment"]} if change.after else {}
    for flat_id, segment in segments.items():
        yield {"flat_id": flat_id, "segment": segment, "position": change.position}


def amounts(change: Change) -> Iterator[Event]:
    """What a changed invoice line adds to each flat's total. It may have moved from one flat to another."""
    added: dict[int, Decimal] = {}
    for row, sign in ((change.before, -1), (change.after, 1)):
        if row:
            added[row["flat_id"]] = added.get(row["flat_id"], Decimal()) + sign * row["amount"]
    for flat_id, amount in added.items():
        yield {"flat_id": flat_id, "amount": amount, "position": change.position}


class FlatCosts(KeyedProcessFunction):
    """By flat. Invoice lines have no segment, so this gives each total the one that its flat is in."""

    def open(self, runtime_context: RuntimeContext) -> None:
        self._cost = runtime_context.get_state(ValueStateDescriptor("cost", Types.STRING()))

    def process_element(self, change: Event, ctx: KeyedProcessFunction.Context) -> Iterator[Event]:
        unknown = {"flat_id": change["flat_id"], "segment": None, "total": "0.00", "flat_version": 0, "cost_version": 0}
        former = json.loads(self._cost.value() or "null") or unknown
        if "amount" in change:
            cost = former | {
                "total": f"{Decimal(former['total']) + change['amount']:f}",
                "cost_version": change["position"],
            }
        else:
            cost = former | {"segment": change["segment"], "flat_version": change["position"]}
        # Even without a segment, since lines may come before their flat.
        self._cost.update(json.dumps(cost))
        if former["segment"] not in (None, cost["segment"]):
            yield cost | {"segment": former["segment"], "has_left": True}
        if cost["segment"] is not None:
            yield cost | {"has_left": False}


def floor_of(total: Decimal) -> Decimal:
    return (max(total, Decimal()) * (1 + MARGIN) / NIGHTS_TO_COVER).quantize(CENT, ROUND_CEILING)


def market_version(market: Event) -> str:
    """Sorts as the events were observed. The id settles a tie the same way every time."""
    observed = datetime.fromisoformat(market["observed_at"]).astimezone(UTC)
    return f"{observed.isoformat(timespec='microseconds')} {market['event_id']}"


def decide(cost: Event, night: str, market: Event, *, evicted: bool = False) -> Event:
    floor, offered = floor_of(Decimal(cost["total"])), Decimal(market["price"])
    rule = "withdrawn" if cost["has_left"] or evicted else "floor" if floor > offered else "market"
    return {
        "flat_id": cost["flat_id"],
        "night": night,
        "segment": cost["segment"],
        "price": None if rule == "withdrawn" else f"{max(floor, offered):.2f}",
        "rule": rule,
        "floor": f"{floor:f}",
        "cost_total": cost["total"],
        "market_price": market["price"],
        "flat_version": cost["flat_version"],
        "cost_version": cost["cost_version"],
        # Any price of the flat's new segment is newer than its withdrawal from the old.
        "market_version": "" if cost["has_left"] else market["version"],
    }


def end_of(night: str) -> int:
    """In milliseconds. A night can be sold until its date is over in UTC."""
    return int(datetime.combine(date.fromisoformat(night) + timedelta(days=1), time(), UTC).timestamp() * 1000)


class SegmentPrices(KeyedProcessFunction):
    """By segment. A cost reprices one flat for every night, and a market price every flat for one night."""

    def __init__(self, most_flats: int = 20_000, most_nights: int = 731) -> None:
        self._most_flats = most_flats
        self._most_nights = most_nights

    def open(self, runtime_context: RuntimeContext) -> None:
        self._flats = runtime_context.get_map_state(MapStateDescriptor("flats", Types.LONG(), Types.STRING()))
        self._nights = runtime_context.get_map_state(MapStateDescriptor("nights", Types.STRING(), Types.STRING()))
        # A map does not know its size, and counting thousands of flats for each new one would be slow.
        self._flat_count = runtime_context.get_state(ValueStateDescriptor("flat count", Types.INT()))
        names = ("decisions", "late_events", "outdated_events", "past_nights", "evicted_flats", "evicted_nights")
        self._counters = {name: counter(runtime_context, name) for name in names}

    def process_element(self, event: Event, ctx: KeyedProcessFunction.Context) -> list[Event]:
        decided = list(self._on_cost(event, ctx) if "flat_id" in event else self._on_market(event, ctx))
        self._counters["decisions"].inc(len(decided))
        return decided

    def _on_cost(self, cost: Event, ctx: KeyedProcessFunction.Context) -> Iterator[Event]:
        former, now = (
            json.loads(self._flats.get(cost["flat_id"]) or "null"),
            ctx.timer_service().current_processing_time(),
        )
        if former and any(cost[version] < former[version] for version in ("flat_version", "cost_version")):
            self._counters["outdated_events"].inc()
            return
        if cost["has_left"]:
            # Before a restart, this segment may have priced nights that it now hears of only after the flat has left.
            cost = cost | {"kept_until": now + LEAVER_KEPT // timedelta(milliseconds=1)}
            ctx.timer_service().register_processing_time_timer(cost["kept_until"])
        if former is None:
            yield from self._make_room_for_flat(now)
        self._flats.put(cost["flat_id"], json.dumps(cost))
        yield from (decide(cost, night, market) for night, market in self._open_nights(now))

    def _make_room_for_flat(self, now: int) -> Iterator[Event]:
        if (count := self._flat_count.value() or 0) < self._most_flats:
            self._flat_count.update(count + 1)
            return
        stalest = min(self._costs(), key=lambda cost: (not cost["has_left"], cost["cost_version"], cost["flat_id"]))
        self._flats.remove(stalest["flat_id"])
        self._counters["evicted_flats"].inc()
        yield from (decide(stalest, night, market, evicted=True) for night, market in self._open_nights(now))

    def _on_market(self, event: Event, ctx: KeyedProcessFunction.Context) -> Iterator[Event]:
        night, timers = event["night"], ctx.timer_service()
        if ctx.timestamp() is not None and ctx.timestamp() <= timers.current_watermark():
            # It still counts if it is the newest for its night, so the prices do not depend on when it came.
            self._counters["late_events"].inc()
        if end_of(night) <= timers.current_processing_time():
            self._counters["past_nights"].inc()
            return
        market, former = {"price": event["price"], "version": market_version(event)}, self._nights.get(night)
        if former and json.loads(former)["version"] >= market["version"]:
            self._counters["outdated_events"].inc()
            return
        if former is None and len(nights := list(self._nights.keys())) >= self._most_nights:
            self._counters["evicted_nights"].inc()
            if night > (farthest := max(nights)):
                return
            evicted = json.loads(self._nights.get(farthest))
            self._nights.remove(farthest)
            timers.delete_processing_time_timer(end_of(farthest))
            yield from (decide(cost, farthest, evicted, evicted=True) for cost in self._costs())
        self._nights.put(night, json.dumps(market))
        timers.register_processing_time_timer(end_of(night))
        yield from (decide(cost, night, market) for cost in self._costs())

    def on_timer(self, timestamp: int, ctx: KeyedProcessFunction.OnTimerContext) -> None:
        for night in [night for night in self._nights if end_of(night) <= timestamp]:
            self._nights.remove(night)
        for cost in [cost for cost in self._costs() if cost.get("kept_until", timestamp + 1) <= timestamp]:
            self._flats.remove(cost["flat_id"])
            self._flat_count.update(self._flat_count.value() - 1)

    def _costs(self) -> Iterator[Event]:
        return map(json.loads, self._flats.values())

    def _open_nights(self, now: int) -> list[tuple[str, Event]]:
        """A timer may fire a little late."""
        return [(night, json.loads(market)) for night, market in self._nights.items() if end_of(night) > now]
