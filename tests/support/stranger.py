"""Another user of the machine, who knocks at the ports that a test's own pipeline has opened."""

import json
import os
import pwd
import socket
import ssl
import struct
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil

from cdcctl.folder import certificates
from tests.support.command import ROOT

# These give counts and states alone.
METRICS = ("metrics", "kafka_metrics", "connect_metrics", "registry_management", "prometheus", "grafana")
_PATHS = ("/", "/connectors", "/apis/ccompat/v7/subjects", "/jobs", "/v3/info", "/deliveries", "/RPC2")
_REQUESTS = [
    *(f"GET {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: close\r\n\r\n".encode() for path in _PATHS),
    *(
        f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: 2\r\nConnection: close\r\n\r\n{{}}".encode()
        for path in ("/connectors", "/connectors/postgres-source/tasks", "/v3/sessions", "/query", "/RPC2")
    ),
    # Kafka's Metadata, and its controller's DescribeCluster.
    struct.pack(">ihhihi", 14, 3, 1, 1, 0, -1),
    struct.pack(">ihhihb?b", 13, 60, 0, 1, 0, 0, False, 0),
    # A request for the rows of Flink's interactive SELECT, with room for a password.
    b"\x01" + bytes(8) + bytes(64),
    struct.pack(">ii", 23, 3 << 16) + b"user\0postgres\0\0",
]
# A hang-up; an HTTP error; a TLS alert; Postgres's call for a password, and its error.
_REFUSALS = (b"HTTP/1.1 40", b"HTTP/1.0 40", b"HTTP/1.1 50", b"\x15\x03", b"R\0\0\0\x17\0\0\0\x0a", b"E")


def _answer(address, request):
    with suppress(OSError), socket.create_connection(address, 3) as connection:
        connection.sendall(request)
        return connection.recv(200)
    return b""


def _is_refusal(answer):
    if answer.startswith(b"HTTP/1.1 301"):
        return b"location: https://" in answer
    # The loader answers what is no HTTP at all in HTTP 0.9.
    return not answer or answer.startswith(_REFUSALS) or answer.startswith(b"<!DOCTYPE HTML>")


def _completes_tls(address, pair):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if pair:
        context.load_cert_chain(pair)
    with suppress(OSError), socket.create_connection(address, 3) as connection, context.wrap_socket(connection):
        return True
    return False


def _ways_in(address, pair):
    with ThreadPoolExecutor(len(_REQUESTS)) as pool:
        answers = list(pool.map(lambda request: _answer(address, request), _REQUESTS))
    found = [repr(answer) for answer in answers if not _is_refusal(answer) or answer.startswith(b"HTTP/1.1 404")]
    return found + ["TLS" for given in (None, pair) if _completes_tls(address, given)]


def _main(addresses):
    certificate, key = certificates.self_signed(["127.0.0.1"])
    "".encode("idna")  # Loaded while the interpreter's files can still be read.
    if os.geteuid() == 0:
        os.setgroups([])
        os.setgid(pwd.getpwnam("nobody").pw_gid)
        os.setuid(pwd.getpwnam("nobody").pw_uid)
    with tempfile.NamedTemporaryFile("w") as pair, ThreadPoolExecutor(len(addresses)) as pool:
        pair.write(key + certificate)
        pair.flush()
        print(json.dumps(list(pool.map(lambda address: _ways_in(tuple(address), pair.name), addresses))))


def listening(cdcctl):
    """The addresses of this machine's processes of the pipeline."""
    supervisor = psutil.Process(cdcctl.pid("keeper")).parent()
    found = set()
    for process in [supervisor, *supervisor.children()]:
        found |= {each.laddr for each in process.net_connections("tcp") if each.status == psutil.CONN_LISTEN}
    assert {address.ip.removeprefix("::ffff:") for address in found} == {"127.0.0.1"}
    return [("127.0.0.1", address.port) for address in found]


def admitted_at(addresses):
    """By address, what was answered there that is no refusal."""
    command = [sys.executable, "-m", __name__, json.dumps(addresses)]
    answers = json.loads(subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout)
    return {address: found for address, found in zip(addresses, answers, strict=True) if found}


def assert_refused(cdcctl, addresses):
    ports = cdcctl.pipeline.home.config.read().ports
    assert {ports[name] for name in ("kafka", "registry", "connect", "flink", "flink_rpc")} <= {p for _, p in addresses}
    admitted, metrics = admitted_at(addresses), [ports[name] for name in METRICS]
    # That the metrics answer shows that the knocking works.
    assert ports["metrics"] in {port for _, port in admitted}
    assert not {address: found for address, found in admitted.items() if address[1] not in metrics}


if __name__ == "__main__":
    _main(json.loads(sys.argv[1]))
