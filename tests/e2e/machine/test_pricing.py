"""The pricing example, as a user starts it."""

import json
import platform
import time
from collections import Counter

import httpx
import pytest

from tests.support.command import eventually, running
from tests.support.pricing import Pricing

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(platform.machine() == "aarch64", reason="PyFlink has no wheel for Linux on Arm"),
]


def test_a_copy_of_the_example_passes_its_own_tests_with_no_pipeline(cdcctl):
    cdcctl.run("flink", "example", "pricing", "--copy", "mine")
    assert " passed" in cdcctl.run("flink", "test", "mine/pricing").stdout


def settle(pricing):
    eventually(lambda: time.sleep(2) or pricing.is_right(), 240)
    pricing.assert_no_write_repeats_or_goes_back()


def is_writing(pricing):
    before = pricing.write_count()
    time.sleep(2)
    return pricing.write_count() > before


def metrics(cdcctl):
    text = httpx.get(f"http://127.0.0.1:{cdcctl.pipeline.home.config.read().ports['metrics']}/metrics").text
    return {
        name: float(value) for name, _, value in (line.rpartition(" ") for line in text.splitlines() if line[0] != "#")
    }


def test_the_prices_and_the_trail_are_right_through_kills_a_split_and_a_restart(cdcctl):
    with running(cdcctl):
        cdcctl.run("flink", "example", "pricing")
        pricing, runtime = Pricing(cdcctl), cdcctl.pipeline.runtime
        settle(pricing)
        assert len(pricing.stored()) == 1400

        with cdcctl.start("load", "--rate", 5, "--seed", 1) as load:
            try:
                for service in ("pricing.bridge", "pricing.trail", "flink-taskmanager", "pricing.trail"):
                    eventually(lambda: is_writing(pricing), 120)
                    assert cdcctl.pid(service)
                    runtime.signal(service, "KILL")
                eventually(lambda: is_writing(pricing), 120)
            finally:
                load.terminate()
            assert load.wait() == 0, load.stderr.read()
        settle(pricing)
        forwarded = Counter(json.loads(message.value())["event_id"] for message in runtime.kafka.read("market-prices"))
        assert forwarded == Counter(event["event_id"] for event in pricing.market_events())

        kinesis, event = pricing.client("kinesis"), pricing.market_events()[0]
        kinesis.split_shard(
            StreamName="market-prices", ShardToSplit="shardId-000000000000", NewStartingHashKey=str(1 << 127)
        )
        pricing.malformed = {b"\xff", *(json.dumps(event | odd).encode() for odd in ({"price": "LxI="}, {"op": "u"}))}
        for data in pricing.malformed:
            kinesis.put_record(StreamName="market-prices", PartitionKey="odd", Data=data)
        cdcctl.sql("DELETE FROM flats WHERE flat_id = 1; UPDATE flats SET segment = 'unheard of' WHERE flat_id = 2")
        cdcctl.run("load", "--rate", 10, "--duration", 5, "--seed", 2)
        settle(pricing)
        assert len(cdcctl.json("dlq", "list")["records"]) == 3
        counted = metrics(cdcctl)
        assert counted['cdcctl_job_counter_total{counter="late_events",flink_job="pricing"}'] > 0
        assert counted['cdcctl_service_counter_total{counter="dead_letters",service="pricing.bridge"}'] == 3
        assert counted['cdcctl_service_up{service="pricing.trail"}'] == 1

        cdcctl.run("down")
        cdcctl.run("up")
        cdcctl.run("load", "--rate", 10, "--duration", 3, "--seed", 3)
        settle(pricing)
        services = {service["name"]: service["state"] for service in cdcctl.json("status")["services"]}
        assert [services[f"pricing.{name}"] for name in ("emulator", "bridge", "trail")] == ["running"] * 3
        calendar = cdcctl.run("flink", "run", "pricing", "calendar", "7").stdout
        assert all(f"{price:.2f}" in calendar for (flat_id, _), price in pricing.stored().items() if flat_id == 7)

        cdcctl.run("flink", "remove", "pricing", "--yes")
        assert not [name for name in runtime.processes() if name.startswith("pricing")]
        assert not runtime.kafka.topics(["market-prices", "market-positions"])
