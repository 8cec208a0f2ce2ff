"""How paths and addresses look from inside the containers."""

import ipaddress
import socket
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path

from cdcctl.folder.files import write_if_changed
from cdcctl.folder.home import Home
from cdcctl.runtimes.services import SERVERS, WAREHOUSE_SERVER, Additions, Listener, Site
from cdcctl.settings import Settings

CONF = "/cdcctl/conf"
CHECKPOINTS = "/cdcctl/checkpoints"
TUNNEL = "/cdcctl/tunnel"
PACKAGES = "/cdcctl/packages"
PYTHON = "/cdcctl/python"
# A new volume takes the mode of the folder that it covers, and any user may write to this one.
JAVA_VOLUME = "/var/tmp"
POSTGRES_VOLUME = "/var/lib/postgresql"
MONITOR_VOLUMES = {"prometheus": "/tmp", "grafana": "/var/lib/grafana"}
_AGENT_NOTICES_SECONDS = 0.4


@cache
def _is_this_machine(host: str) -> bool:
    try:
        address = ipaddress.ip_address(socket.getaddrinfo(host, None)[0][4][0])
    except OSError:
        return False
    return address.is_loopback or address.is_unspecified


@cache
def _has_only_ipv6(host: str) -> bool:
    try:
        return all(family == socket.AF_INET6 for family, *_ in socket.getaddrinfo(host, None))
    except OSError:
        return False


class ComposeSite(Site):
    bind = "0.0.0.0"

    def __init__(
        self, home: Home, settings: Settings, additions: Additions, package_path: Callable[[str], Path]
    ) -> None:
        super().__init__(home, settings, additions, package_path)
        # The packages that descriptions have named, by their path inside.
        self.named_packages: dict[str, Path] = {}

    def host(self, service: str) -> str:
        return "relay" if service == "keeper" else service

    def address(self, service: str) -> str:
        return f"kafka:{self._inner_kafka_port()}" if service == "kafka" else super().address(service)

    def _inner_kafka_port(self) -> int:
        return min({19092, 19093, 19094} - {self.ports["kafka"], self.ports["kafka_controller"]})

    def kafka_listeners(self) -> dict[str, Listener]:
        return {
            "SERVICES": Listener(f"{self.bind}:{self._inner_kafka_port()}", self.address("kafka")),
            "HOST": Listener(f"{self.bind}:{self.ports['kafka']}", f"127.0.0.1:{self.ports['kafka']}"),
        }

    def source_address(self, host: str, port: str) -> tuple[str, str]:
        """For an address that containers cannot reach, this opens the tunnel's route to it."""
        if not (_is_this_machine(host) or _has_only_ipv6(host)):
            return host, port
        if self.home.config.read().demo and int(port) == self.ports["postgres"]:
            return self.host("postgres"), port
        if write_if_changed(self.home.conf("tunnel") / str(int(port)), host):
            time.sleep(_AGENT_NOTICES_SECONDS)
        # The name is kept, since the source's certificate may be checked against it.
        return host if host in ("localhost", self.ipv6_source()) and ":" not in host else "127.0.0.1", port

    def ipv6_source(self) -> str | None:
        """The source's host, if it is elsewhere and has no IPv4 address. Docker's networks have no IPv6 by default."""
        host = self.home.secrets.read().source.get("host", "").partition(",")[0]
        return host if host and _has_only_ipv6(host) and not _is_this_machine(host) else None

    def conf(self, service: str) -> str:
        return CONF

    def data(self, name: str) -> str:
        if name in MONITOR_VOLUMES:
            return f"{MONITOR_VOLUMES[name]}/data"
        servers = {"postgres": f"{POSTGRES_VOLUME}/demo", WAREHOUSE_SERVER: f"{POSTGRES_VOLUME}/warehouse"}
        return (servers | {"checkpoints": CHECKPOINTS}).get(name, JAVA_VOLUME)

    def package(self, name: str) -> str:
        self.named_packages[f"{PACKAGES}/{name}"] = self._package_path(name)
        return f"{PACKAGES}/{name}"

    def program(self, name: str) -> str:
        return "postgres" if name in SERVERS else name
