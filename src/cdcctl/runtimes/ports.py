"""Chooses ports: the usual ones where free, else others."""

import json
import random
import socket
from collections.abc import Collection, Mapping
from pathlib import Path

from filelock import FileLock

from cdcctl.errors import CdcctlError
from cdcctl.folder.files import write
from cdcctl.folder.home import port_name
from cdcctl.kinds import LOADERS
from cdcctl.runtimes.downloads import cache_folder
from cdcctl.settings import PREFIX, Settings

USUAL = {
    "supervisor": 9001,
    "postgres": 5432,
    "postgres_warehouse": 5433,
    "kafka": 9092,
    "kafka_controller": 9093,
    "registry": 8081,
    "registry_management": 9081,
    "connect": 8083,
    "flink": 8082,
    "flink_rpc": 6123,
    "flink_gateway": 8084,
    **{port_name(service): port for port, service in enumerate(LOADERS.values(), 8085)},
    "kafka_metrics": 9404,
    "connect_metrics": 9405,
    "metrics": 9406,
    "prometheus": 9090,
    "grafana": 3000,
    "tunnel": 9407,
}
# Below the range that systems take outgoing ports from.
_SPARE = range(20000, 30000)


def is_free(port: int) -> bool:
    with socket.socket() as caller:
        caller.settimeout(0.5)
        if caller.connect_ex(("127.0.0.1", port)) == 0:
            return False
    with socket.socket() as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            listener.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True


def spare() -> int:
    return next(filter(is_free, random.sample(_SPARE, 200)))


def choose(
    settings: Settings, home: Path, remembered: Mapping[str, int], ours: Collection[str], needed: Collection[str]
) -> dict[str, int]:
    """A port for every name. `ours` are bound by this pipeline now, and `needed` are about to be."""
    claims_file = cache_folder(settings) / "ports.json"
    claims_file.parent.mkdir(parents=True, exist_ok=True)
    # Other pipelines' ports count as taken even while nothing is bound to them.
    with FileLock(f"{claims_file}.lock"):
        claims: dict[str, list[int]] = json.loads(claims_file.read_text()) if claims_file.exists() else {}
        claims = {other: ports for other, ports in claims.items() if other != str(home) and Path(other).exists()}
        taken = {port for ports in claims.values() for port in ports}
        asked = {name: port for name in USUAL if (port := getattr(settings, f"{name}_port", None))}
        chosen: dict[str, int] = {}
        for name in sorted(USUAL, key=lambda name: (name not in asked, name not in remembered)):
            kept = remembered.get(name)
            if name in ours and kept and asked.get(name, kept) == kept:
                chosen[name] = kept
            elif name in asked:
                chosen[name] = asked[name]
                if list(chosen.values()).count(asked[name]) > 1 or (name in needed and not is_free(asked[name])):
                    raise CdcctlError(
                        f"Port {asked[name]}, which {PREFIX}{name.upper()}_PORT asks for, is in use.",
                        "Stop the program that has it, or set another port.",
                    )
            else:
                others = [port for port in [USUAL[name], *random.sample(_SPARE, 200)] if port not in taken]
                candidates = [kept, *others] if kept else others
                chosen[name] = next(port for port in candidates if port not in chosen.values() and is_free(port))
        write(claims_file, json.dumps(claims | {str(home): list(chosen.values())}))
    return chosen
