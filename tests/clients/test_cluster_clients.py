"""The clients of a team's HTTP services, through TLS and logins on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from cdcctl.clients.connect import Connect
from cdcctl.errors import Unreachable
from cdcctl.folder import certificates
from cdcctl.folder.logins import HttpLogin
from tests.support.certificates import Authority
from tests.support.front import Front
from tests.support.postgres import free_port

LOGIN = ("me", "pass:word")


class _Listing(BaseHTTPRequestHandler):
    def do_GET(self):
        status = {"status": {"connector": {"state": "RUNNING"}, "tasks": []}}
        self.send_response(200)
        self.end_headers()
        if self.path.startswith("/sign-in"):
            self.wfile.write(b"<html>")
            return
        self.wfile.write(json.dumps(dict.fromkeys(["shop-source", "shop2-source", "theirs"], status)).encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("tls"), "authority")


@pytest.fixture(scope="module")
def front(authority):
    with HTTPServer(("127.0.0.1", 0), _Listing) as service:
        threading.Thread(target=service.serve_forever, daemon=True).start()
        with Front(service.server_port, authority.issue("server"), LOGIN, authority.path) as started:
            yield started
        service.shutdown()


@pytest.fixture
def login(authority, front):
    chain, key = certificates.identity(authority.issue("client").read_bytes(), None, "", None)
    tls = {"authorities": authority.path.read_text(), "certificate": chain, "key": key}
    return HttpLogin(urls=[front.url], setting="CDCCTL_CONNECT", user=LOGIN[0], password=LOGIN[1], **tls)


def statuses(login):
    return Connect("connect", login.urls[0], login=login, scope="shop-").statuses()


def test_only_the_pipelines_own_connectors_are_seen(login):
    assert list(statuses(login)) == ["source"]


def test_the_next_address_serves_when_one_is_closed_or_has_nothing_behind_it(login, authority):
    with Front(free_port(), authority.issue("server"), LOGIN) as empty:
        assert statuses(login.but(urls=[f"https://127.0.0.1:{free_port()}", empty.url, *login.urls]))


def test_a_page_in_place_of_the_api(login):
    with pytest.raises(Unreachable, match="speaks no JSON"):
        statuses(login.but(urls=[login.urls[0] + "/sign-in"]))


@pytest.mark.parametrize(
    ("change", "cause", "setting"),
    [
        ({"password": "wrong"}, "refused the user or the password", "CDCCTL_CONNECT_PASSWORD"),
        ({"authorities": None}, "certificate that is not trusted", "CDCCTL_CONNECT_CA"),
        ({"certificate": None}, "", "CDCCTL_CONNECT_CERT"),
    ],
)
def test_each_refusal_has_its_message(login, change, cause, setting):
    with pytest.raises(Unreachable, match=cause or None) as raised:
        statuses(login.but(**change))
    assert setting in raised.value.fix
