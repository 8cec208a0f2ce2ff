"""The page with no pipeline running. tests/e2e/demo has it with one."""

import shutil
import socket

from playwright.sync_api import expect

from cdcctl.folder.report import Report, TableReport
from tests.support.monitoring import browsing, dashboard


def test_the_page_follows_a_pipeline_that_is_stopped_and_then_gone(cdcctl, stopped):
    place = dict.fromkeys(["schema_name", "name", "label", "topic", "target_schema", "target_name"], "t")
    table = TableReport(
        **place, state="copying", reason=None, copies=0, columns={}, rows_copied=250, rows_estimated=1000
    )
    stopped.home.report.save(Report(retained_wal_bytes=5, tables=[table]))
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


def test_a_port_in_use_is_named(cdcctl, stopped):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"Cannot listen on port {port}" in cdcctl.fails("dashboard", "--port", port, code=1)
