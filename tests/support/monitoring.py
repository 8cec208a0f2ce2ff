"""Prometheus, a webhook's receiver and a browser, as the tests of monitoring use them."""

import json
import shutil
import signal
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright
from prometheus_client.parser import text_string_to_metric_families

from cdcctl import assets


def get(url, **options):
    return httpx.get(url, trust_env=False, timeout=30, **options)


def scrape(cdcctl):
    """The keeper's metrics, by `name` or `name{value,value}`, with the values in the order of their labels' names."""
    families = text_string_to_metric_families(get(cdcctl.pipeline.runtime.url("keeper") + "/metrics").text)
    return {
        sample.name
        + (f"{{{','.join(v for _, v in sorted(sample.labels.items()))}}}" if sample.labels else ""): sample.value
        for family in families
        for sample in family.samples
    }


def query(cdcctl, expression):
    """The values that the pipeline's Prometheus gives now."""
    answer = get(cdcctl.pipeline.runtime.url("prometheus") + "/api/v1/query", params={"query": expression}).json()
    assert answer["status"] == "success", answer
    return [float(series["value"][1]) for series in answer["data"]["result"]]


def targets(cdcctl):
    found = get(cdcctl.pipeline.runtime.url("prometheus") + "/api/v1/targets").json()["data"]["activeTargets"]
    return {target["labels"]["instance"]: target["health"] for target in found}


def dashboard_queries():
    """With the variables filled in as Grafana would."""
    panels = json.loads(assets.text("stack/monitoring/dashboard.json"))["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    return [text.replace("$__rate_interval", "40s").replace("$instance", "keeper") for text in queries]


@contextmanager
def frozen(cdcctl, service):
    """The keeper replaces a frozen service, so each replacement is frozen too."""
    runtime, thawing = cdcctl.pipeline.runtime, threading.Event()

    def keep_frozen():
        while not thawing.wait(0.05):
            runtime.signal(service, "STOP")

    runtime.signal(service, "STOP")
    freezer = threading.Thread(target=keep_frozen)
    freezer.start()
    try:
        yield
    finally:
        thawing.set()
        freezer.join()
        runtime.signal(service, "CONT")


class Receiver(ThreadingHTTPServer):
    """Keeps what it accepted: the documents that were posted, and the paths that were fetched."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.status, self.posted, self.fetched = 200, [], []

    def alerts(self):
        """The last status of each alert's name."""
        return {alert["labels"]["alertname"]: alert["status"] for post in self.posted for alert in post["alerts"]}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._keep(self.server.fetched, self.path)

    def do_POST(self):
        self._keep(self.server.posted, json.loads(self.rfile.read(int(self.headers["Content-Length"]))))

    def _keep(self, kept, item):
        if self.server.status == 200:
            kept.append(item)
        self.send_response(self.server.status)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def receiver():
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def dashboard(cdcctl):
    """The URL of a running `cdcctl dashboard`, which must then end cleanly on Ctrl-C."""
    with cdcctl.start("dashboard", "--json") as process:
        try:
            yield json.loads(process.stdout.readline())["url"]
        finally:
            process.send_signal(signal.SIGINT)
            _, said = process.communicate(timeout=60)
    assert (process.returncode, "Traceback" in said) == (0, False), said


@contextmanager
def browsing(url, **options):
    """The page in Chromium. It must raise no error, and ask no other server for anything."""
    program = shutil.which("chromium") or shutil.which("chromium-browser") or pytest.skip("needs chromium on the PATH")
    expect.set_options(timeout=90_000)
    with sync_playwright() as playwright:
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=program, args=[offline, "--no-proxy-server"])
        page, faults = browser.new_page(viewport={"width": 1280, "height": 900}, **options), []
        page.on("pageerror", faults.append)
        page.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
        page.on("request", lambda request: request.url.startswith(url) or faults.append(request.url))
        page.goto(url)
        yield page
        browser.close()
    assert not faults
