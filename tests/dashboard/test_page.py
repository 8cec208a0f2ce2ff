"""The page with no pipeline running. tests/e2e/demo has it with one."""

import json
import re
import shutil
import signal
import socket

from playwright.sync_api import expect

from cdcctl.folder.report import JobReport
from tests.support.command import eventually
from tests.support.monitoring import browsing, dashboard, get
from tests.support.reports import report_of, table


def test_the_page_follows_a_pipeline_that_is_stopped_and_then_gone(cdcctl, stopped):
    copying = table("t", "copying", rows_copied=250, rows_estimated=1000)
    stopped.home.report.save(report_of(copying, retained_wal_bytes=5))
    with dashboard(cdcctl) as url, browsing(url) as page:
        expect(page.locator("#wrong li")).to_have_text("The pipeline is stopped.Start it with cdcctl up.")
        expect(page.locator(".hop.capture")).to_contain_text("unknown WAL held")
        expect(page.locator("#letter-count")).to_have_text("unknown")
        expect(page.locator("#tables")).to_contain_text("250 of about 1,000 rows")
        expect(page.locator("progress")).to_have_attribute("value", "0.25")

        page.route("**/data.json", lambda route: route.abort())
        expect(page.locator("#wrong")).to_contain_text("lost its server")
        expect(page.locator("main")).to_be_hidden()
        page.unroute("**/data.json")
        expect(page.locator("main")).to_be_visible()

        shutil.rmtree(cdcctl.home)
        expect(page.locator("#wrong")).to_contain_text("There is no pipeline")


def test_a_server_that_hangs_is_told_of(cdcctl, stopped):
    with cdcctl.start("dashboard", "--json") as server:
        try:
            with browsing(json.loads(server.stdout.readline())["url"]) as page:
                expect(page.locator("main")).to_be_visible()
                server.send_signal(signal.SIGSTOP)
                expect(page.locator("#health")).to_have_text("Unknown", timeout=15_000)
                server.send_signal(signal.SIGCONT)
                expect(page.locator("main")).to_be_visible()
        finally:
            server.kill()


def test_what_the_page_makes_of_its_data_on_a_phone(cdcctl, stopped):
    people = table("people", held_back={"nickname": "it is new"}, history=("past", "people"))
    job = JobReport(name="sums", state="running", reason=None, dialect="postgres")
    stopped.home.report.save(report_of(people, table("orders"), jobs=[job]))
    with dashboard(cdcctl) as url, browsing(url, has_touch=True) as page:
        data = eventually(lambda: "at" in (found := get(f"{url}data.json").json()) and found)
        data["wrong"] = [{"level": "bad", "message": f"Problem {number}", "fix": ""} for number in range(12)]
        data["dead_letters"] = {"count": 8, "newest": [{"id": "a", "topic": "t", "cause": "", "set_aside_at": 0}] * 5}
        data["flow"]["warehouses"][0]["load"] |= {"rate": 3, "copied": 900}
        trend = {field: [None] * 61 for field in data["warehouses"]["duckdb"]["trend"]}
        data["warehouses"]["duckdb"]["trend"] = trend | {
            "at": [data["at"] - 60 + second for second in range(61)],
            "lag": [111] * 60 + [7],
            "changes": [3] * 61,
            "copied": [900] * 61,
            "latency_mean": [70] * 61,
            "latency_p95": [83] * 61,
        }
        page.route("**/data.json", lambda route: route.fulfill(json=data))
        page.set_viewport_size({"width": 360, "height": 900})

        expect(page.locator("#wrong li").last).to_contain_text("and 7 more")
        expect(page.locator("#letters")).to_contain_text("and 3 more")
        expect(page.locator(".hop.load")).to_contain_text("3 changes/s900 copied rows/s")
        expect(page.locator(".chart", has_text="Throughput")).to_contain_text("3 changes900 copied rows")
        expect(page.locator(".chart", has_text="Latency")).to_contain_text("83 s p95")
        expect(page.locator("#jobs")).to_contain_text("Postgres")
        page.get_by_label("Filter the tables").fill(" People ")
        expect(page.locator("#tables tbody td:first-child")).to_have_text(
            "peopleHeld back: nicknameHistory in past.people"
        )

        chart = page.locator(".chart", has_text="Lag")
        chart.locator(".u-over").tap()
        expect(chart).to_contain_text(re.compile(r"at \d\d:\d\d:\d\d111 changes"))
        expect(chart).to_contain_text("Lag7 changes")
        expect(page.locator(".moment", has_text="at")).to_have_count(0)


def test_a_port_in_use_is_named(cdcctl, stopped):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"Cannot listen on port {port}" in cdcctl.fails("dashboard", "--port", port, code=1)
