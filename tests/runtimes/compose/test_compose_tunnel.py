import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.support.command import eventually
from tests.support.postgres import free_port


@pytest.fixture(params=["socket file", "port"])
def ends(tmp_path, monkeypatch, request):
    """A caller of a running tunnel, and a server on loopback."""
    monkeypatch.chdir(tmp_path)
    port = [free_port()] if request.param == "port" else []
    with ExitStack() as stack:
        command = [sys.executable, "-m", "cdcctl.runtimes.compose.tunnel", *map(str, port)]
        stack.callback(stack.enter_context(subprocess.Popen(command)).kill)
        caller = stack.enter_context(socket.socket(socket.AF_INET if port else socket.AF_UNIX))
        server = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        eventually(lambda: caller.connect_ex(("127.0.0.1", *port) if port else "host.sock") == 0)
        caller.settimeout(10)
        server.settimeout(10)
        yield caller, server


def test_a_routed_port_is_carried_both_ways_until_one_end_closes(ends, tmp_path):
    caller, server = ends
    port = server.getsockname()[1]
    (tmp_path / str(port)).write_text("127.0.0.1")
    caller.sendall(port.to_bytes(2) + b"question")
    with server.accept()[0] as called:
        assert called.recv(8, socket.MSG_WAITALL) == b"question"
        called.sendall(b"answer")
    assert caller.makefile("rb").read() == b"answer"


def test_a_port_without_a_route_is_not_reached(ends):
    caller, server = ends
    caller.sendall(server.getsockname()[1].to_bytes(2))
    assert caller.recv(1) == b""
    server.setblocking(False)
    with pytest.raises(BlockingIOError):
        server.accept()
