import itertools
import math
import re
import signal
import time
import zipfile
from contextlib import contextmanager, nullcontext

import httpx
import pytest
from playwright.sync_api import expect

from cdcctl.tables.patterns import quote
from tests.support import monitoring
from tests.support.command import eventually
from tests.support.monitoring import browsing, dashboard, frozen, query, scrape

STALE_SECONDS = 12
MARKUP = "<img src=x onerror=alert(1)>"
LOADER = ".hop.load"


@pytest.fixture(scope="module")
def receiver(demo):
    with monitoring.receiver() as receiving:
        settings = {
            "CDCCTL_ALERT_STALE_SECONDS": str(STALE_SECONDS),
            "CDCCTL_ALERT_WEBHOOK_URL": f"{receiving.url}/hook/s3cr3t",
            "CDCCTL_HEARTBEAT_URL": f"{receiving.url}/beat/s3cr3t",
            "CDCCTL_VERIFY_HOURS": "24",
        }
        (demo.home / "run/verified.json").unlink(missing_ok=True)
        demo.run("up", **settings)
        try:
            yield receiving
        finally:
            demo.run("up", **dict.fromkeys(settings, ""))


@pytest.fixture(scope="module")
def url(demo):
    with dashboard(demo) as serving:
        yield serving


@contextmanager
def under_load(demo):
    with demo.start("load", "--rate", "50", "--json") as load:
        try:
            yield
        finally:
            load.send_signal(signal.SIGINT)
            load.communicate()


def whole_scrape(demo):
    """On a busy machine, the loader may answer one too late."""
    return eventually(lambda: (metrics := scrape(demo))["cdcctl_probe_success{warehouse}"] and metrics)


@pytest.mark.slow
def test_the_keeper_verifies_and_sends_heartbeats_and_keeps_their_urls_secret(demo, receiver):
    eventually(lambda: "cdcctl_verify_timestamp_seconds" in scrape(demo), 180)
    metrics = scrape(demo)
    assert metrics["cdcctl_verify_tables{equal}"] >= 4
    assert metrics["cdcctl_verify_tables{different}"] == metrics["cdcctl_verify_aborted"] == 0
    assert eventually(lambda: receiver.fetched)[0] == "/beat/s3cr3t"
    demo.run("doctor", "--bundle", "monitored.zip", code=None)
    with zipfile.ZipFile(demo.folder / "monitored.zip") as bundle:
        assert "cdcctl-report/conf/prometheus/prometheus.yml" in bundle.namelist()
        assert not [name for name in bundle.namelist() if b"s3cr3t" in bundle.read(name)]


def test_under_load_every_target_is_up_every_panel_has_data_and_the_page_is_healthy(demo, url, tmp_path):
    def empty_queries():
        answers = {text: query(demo, text) for text in monitoring.dashboard_queries()}
        return [text for text, values in answers.items() if not values or not all(map(math.isfinite, values))]

    with under_load(demo), browsing(url) as page:
        expect(page.locator("#health")).to_have_text("Healthy")
        expect(page.locator(".wire.good.flowing")).to_have_count(3)
        expect(page.locator(".chart").first).to_contain_text("s mean")
        expect(page.locator(".chart canvas")).to_have_count(4)
        expect(page.locator("#tables tr", has_text="public.orders")).to_contain_text("live")
        expect(page.locator("#jobs tr", has_text="order_revenue_by_category")).to_contain_text("running")
        expect(page.get_by_role("link", name="prometheus")).to_have_attribute(
            "href", demo.pipeline.runtime.url("prometheus")
        )
        page.get_by_label("Filter the tables").fill("PUBLIC.PROD")
        expect(page.locator("#tables .name")).to_have_text(["public.products"])
        backgrounds = set()
        for scheme, width in (("light", 1280), ("dark", 360)):
            page.emulate_media(color_scheme=scheme)
            page.set_viewport_size({"width": width, "height": 900})
            page.screenshot(path=tmp_path / f"{scheme}.png", full_page=True)
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert len(backgrounds) == 2
        page.close()

        with demo.start("status", "--watch") as watch:
            drawn = any(re.match(r"changes .*█.*/s", line) for line in itertools.islice(watch.stdout, 1000))
            watch.send_signal(signal.SIGINT)
            watch.communicate()
        assert drawn

        eventually(lambda: monitoring.targets(demo) == dict.fromkeys(["keeper", "kafka", "connect"], "up"))
        deadline = time.monotonic() + 90
        while (empty := empty_queries()) and time.monotonic() < deadline:
            time.sleep(2)
        assert not empty
        assert query(demo, "cdcctl_job_read_records_total > 0 and cdcctl_job_written_records_total > 0")


def test_the_page_is_read_only_and_answers_to_no_other_name(url):
    assert """http-equiv="Content-Security-Policy" content="default-src 'self';""" in monitoring.get(url).text
    assert "frame-ancestors 'none'" in monitoring.get(url).headers["content-security-policy"]
    for path in ("", "data.json"):
        assert monitoring.get(url + path, headers={"Host": "localhost:1"}).status_code == 200
        assert monitoring.get(url + path, headers={"Host": "127.0.0.1.example.com"}).status_code == 400
        assert httpx.post(url + path, trust_env=False).status_code == 405


def test_the_latency_shown_is_that_of_a_row_written_and_polled_for(demo):
    warehouse, topic = demo.pipeline.warehouse(), demo.table("public", "customers").topic

    def has_arrived(name):
        return list(warehouse.query(f"FROM customers WHERE name = '{name}'").rows)

    def await_count(earlier):
        """The loader counts a change just after it has committed it."""
        eventually(lambda: sum(each.latency_counts[-1] for each in warehouse.traffic().values()) > earlier)

    def write(source, name):
        began = time.time()
        source.execute("UPDATE customers SET name = %s WHERE customer_id = 3", [name])
        return began, time.time()

    demo.wait()
    with demo.source() as source:
        for trial, held_seconds in enumerate((0, 0, 0, 0, 0, 2)):
            before, name = whole_scrape(demo), f"Timed {trial}"
            # It is held before Kafka, so a clock that started at any later hop would show too little.
            with frozen(demo, "connect") if held_seconds else nullcontext():
                began, committed = write(source, name)
                time.sleep(held_seconds)
                missed = time.time() if held_seconds else committed
            while (asked := time.time()) < began + 90 and not has_arrived(name):
                missed = asked
            await_count(before["cdcctl_latency_seconds_count{duckdb}"])
            seen, after = time.time(), whole_scrape(demo)
            grown = {
                key: after[key] - before[key] for key in before if key.startswith(("cdcctl_latency", "cdcctl_changes"))
            }
            shown = grown["cdcctl_latency_seconds_sum{duckdb}"]
            print(f"shown {shown:.3f} s, from outside {missed - committed:.3f} to {seen - began:.3f} s")
            assert (
                grown["cdcctl_latency_seconds_count{duckdb}"]
                == grown["cdcctl_changes_total{update,public.customers,duckdb}"]
                == 1
            )
            assert missed - committed - 0.002 <= shown <= seen - began + 0.002
            assert grown["cdcctl_latency_seconds_bucket{1.0,duckdb}"] == (shown <= 1)
    eventually(lambda: scrape(demo).get(f"cdcctl_consumer_lag_records{{{topic},duckdb}}") == 0)


@pytest.mark.slow
def test_a_broken_pipeline_shows_on_the_page_and_raises_alerts(demo, receiver, url, tmp_path):
    try:
        demo.run("chaos", "inject-malformed", "--count", "2")
        demo.sql(f"CREATE TABLE {quote(MARKUP)} (no_key int)")
        assert demo.wait().stopped
        with browsing(url) as page:
            with frozen(demo, "loader"):
                first = scrape(demo)
                expect(page.locator("#health")).to_have_text("Not healthy")
                expect(page.locator("#wrong li", has_text=MARKUP)).to_contain_text("REPLICA IDENTITY")
                expect(page.locator("#tables tr", has_text=MARKUP)).to_contain_text("stopped")
                expect(page.locator("main img, #wrong img")).to_have_count(0)
                expect(page.locator("#letter-count")).to_have_text("2")
                expect(page.locator(LOADER)).to_contain_text("unknown changes/s")
                expect(page.locator(f"{LOADER} .badge")).not_to_have_text("running")
                expect(page.locator("#wrong li.bad", has_text="behind the source")).to_have_count(1)
                page.screenshot(path=tmp_path / "broken.png", full_page=True)

                eventually(lambda: receiver.alerts().get("CdcctlDataStale") == "firing")
                eventually(lambda: scrape(demo)["cdcctl_freshness_seconds{duckdb}"] > STALE_SECONDS)
                later = scrape(demo)
                assert later["cdcctl_freshness_seconds{duckdb}"] > first["cdcctl_freshness_seconds{duckdb}"]
                assert later["cdcctl_probe_success{warehouse}"] == 0
                unknown = ("cdcctl_latency", "cdcctl_changes", "cdcctl_consumer_lag")
                assert not [name for name in later if name.startswith(unknown)]
            expect(page.locator(f"{LOADER} .badge")).to_have_text("running")
        eventually(lambda: receiver.alerts()["CdcctlDataStale"] == "resolved")
        eventually(lambda: receiver.alerts().get("CdcctlNewDeadLetters") == "firing")
    finally:
        demo.sql(f"DROP TABLE IF EXISTS {quote(MARKUP)}")
        demo.run("dlq", "purge", "--yes")
    assert not demo.wait().stopped
