import http.server
import json
import os
import signal
import socket
import threading
from types import SimpleNamespace

import psutil
import pytest

from cdcctl.errors import CdcctlError
from cdcctl.lifecycle import plans, startup
from cdcctl.progress import Progress
from cdcctl.runtimes.downloads import Packages, build_once
from cdcctl.settings import Settings
from tests.support.command import eventually
from tests.support.postgres import free_port

UP = ("up", "--runtime", "local")


def test_a_wrong_url_or_password(cdcctl, server):
    for source, code, told in [
        (server.url(password="wrong-one"), 3, "password authentication failed"),
        (server.url("nowhere"), 3, 'database "nowhere" does not exist'),
        (server.url(port=free_port()), 3, "Check that Postgres is running"),
        ("mysql://me:wrong-one@127.0.0.1/app", 2, "neither a Postgres URL"),
        (server.url(password="wrong-one") + "?sslmod=require", 2, "unknown option"),
    ]:
        message = cdcctl.fails(*UP, "--source", source, code=code)
        assert told in message
        assert "wrong-one" not in message
    assert not cdcctl.home.exists()


def test_a_pattern_that_matches_nothing(cdcctl, server):
    assert "public.orders" in cdcctl.fails(*UP, "--source", server.url(), "--table", "ordres", code=2)
    assert "orders.idd" in cdcctl.fails(*UP, "--source", server.url(), code=2, CDCCTL_EXCLUDE_COLUMNS="orders.idd")


def test_mistyped_commands_and_settings(cdcctl):
    assert "--help" in cdcctl.fails("load", "--rate", "5000", code=2)
    assert "hunter2" not in cdcctl.fails("up", "postgresql://me:hunter2@db/app", code=2)
    assert "CDCCTL_RUNTIME" in cdcctl.fails("up", "--runtime", "cloud", code=2)
    assert "CDCCTL_SOURCE" in cdcctl.fails("status", code=2, CDCCTL_SORCE="x")


def test_without_a_pipeline(cdcctl):
    for command in (["status"], ["wait"], ["query", "SELECT 1"], ["table", "list"]):
        assert "cdcctl up" in cdcctl.fails(*command, code=3)
    assert "nothing to remove" in cdcctl.run("destroy").stdout


def test_a_folder_of_a_newer_format_is_left_alone(cdcctl):
    cdcctl.home.mkdir()
    (cdcctl.home / "format.json").write_text(json.dumps({"format": 99}))
    for command in (UP, ["status"], ["destroy", "--yes"]):
        assert "Upgrade cdcctl" in cdcctl.fails(*command, code=1)
    assert [path.name for path in cdcctl.home.iterdir()] == ["format.json"]


def test_a_folder_of_other_files_is_never_taken_over(cdcctl):
    (cdcctl.folder / "thesis.txt").write_text("mine")
    assert "not empty" in cdcctl.fails(*UP, code=2, CDCCTL_HOME=".")
    cdcctl.run("destroy", "--yes", CDCCTL_HOME=".")
    assert (cdcctl.folder / "thesis.txt").exists()


def test_a_port_in_use(cdcctl):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        assert f"Port {port}" in cdcctl.fails(*UP, code=1, CDCCTL_KAFKA_PORT=port)
    cdcctl.run("destroy", "--yes")


@pytest.mark.parametrize(
    ("status", "size", "told"), [(404, 0, "Could not download"), (200, 10, "cut short"), (200, 10**7, "altered")]
)
def test_a_bad_download_is_refused(tmp_path, status, size, told):
    class Mirror(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(404 if self.path.endswith(".sha1") else status)
            self.end_headers()
            self.wfile.write(b"" if self.path.endswith(".sha1") else bytes(size))

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as mirror:
        threading.Thread(target=mirror.serve_forever, daemon=True).start()
        packages = Packages(Settings(cache=tmp_path, maven_url=f"http://127.0.0.1:{mirror.server_port}"))
        with pytest.raises(CdcctlError, match=told):
            packages.fetch("debezium", Progress())
        mirror.shutdown()
    assert not packages.path("debezium").exists()


@pytest.mark.parametrize(
    ("function", "answer", "told"),
    [
        ("shutil.disk_usage", {"free": 10**6}, "too little disk"),
        ("psutil.virtual_memory", {"available": 10**8}, "too little memory"),
    ],
)
def test_too_little_room(tmp_path, monkeypatch, function, answer, told):
    monkeypatch.setattr(function, lambda *_: SimpleNamespace(**answer))
    with pytest.raises(CdcctlError, match=told):
        startup.up(plans.make(Settings(home=tmp_path / "home", runtime="local")), Progress())


def test_a_file_that_was_altered_in_the_cache_is_made_again(tmp_path):
    def fill(folder):
        (folder / "a.jar").write_text("right")

    os.utime(build_once(tmp_path / "package", fill) / "a.jar", (0, 0))
    build_once(tmp_path / "package", pytest.fail)
    (tmp_path / "package/a.jar").write_text("wrong")
    assert (build_once(tmp_path / "package", fill) / "a.jar").read_text() == "right"


def test_ctrl_c_during_up_leaves_nothing_running(cdcctl):
    with cdcctl.start(*UP) as up:
        eventually((cdcctl.home / "run/kafka.pid").exists, seconds=600)
        up.send_signal(signal.SIGINT)
        told = up.communicate()[1]
    assert (up.returncode, "Interrupted" in told, "Traceback" in told) == (130, True, False)
    cdcctl.run("logs", "kafka")
    pids = [json.loads(path.read_text())[0] for path in cdcctl.home.glob("run/*.pid")]
    assert not [pid for pid in pids if psutil.pid_exists(pid) and psutil.Process(pid).status() != "zombie"]
    cdcctl.run("destroy", "--yes")
    assert not cdcctl.home.exists()
