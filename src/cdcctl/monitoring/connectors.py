"""Kafka Connect's connectors, as users see and change them."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from cdcctl.clients.connect import Connect, ConnectorStatus
from cdcctl.errors import UsageError
from cdcctl.folder.home import Home
from cdcctl.runtimes.base import Runtime
from cdcctl.settings import read_text
from cdcctl.source import source_connector
from cdcctl.warehouses.base import Warehouse

MASK = "********"
_SECRET_KEY = re.compile(
    r"(?i)password|passphrase|secret|token|credential(?!s\.version)|private\.key|jaas|user\.info|api\.?key"
)
_SECRET_IN_VALUE = re.compile(r"(?i)(?<=password=)[^&;\s]+|(?<=://)[^/\s]*:\S*(?=@)")


def masked(config: dict[str, str]) -> dict[str, str]:
    return {
        key: MASK if _SECRET_KEY.search(key) else _SECRET_IN_VALUE.sub(MASK, str(value))
        for key, value in sorted(config.items())
    }


def wanted_configs(home: Home, runtime: Runtime, warehouses: Sequence[Warehouse]) -> dict[str, dict[str, str]]:
    """What cdcctl would register, by connector."""
    source = source_connector.config(home, runtime, home.pipeline_state.read().epoch or "")
    sinks = {name: config for warehouse in warehouses for name, config in warehouse.sink_configs().items()}
    return {source_connector.NAME: source, **sinks}


def wanted_config(home: Home, runtime: Runtime, warehouses: Sequence[Warehouse], name: str) -> dict[str, str]:
    wanted = wanted_configs(home, runtime, warehouses)
    if name not in wanted:
        raise UsageError(f"cdcctl registers no connector {name}.", f"It registers {', '.join(wanted)}.")
    return wanted[name]


def _real_name(warehouses: Sequence[Warehouse], name: str) -> str:
    return next((warehouse.sinks()[name] for warehouse in warehouses if name in warehouse.sinks()), name)


def find(runtime: Runtime, warehouses: Sequence[Warehouse], name: str) -> ConnectorStatus:
    statuses, name = runtime.connect.statuses(), _real_name(warehouses, name.removeprefix(runtime.scope))
    if name not in statuses:
        raise UsageError(f"There is no connector {name}.", f"There are: {', '.join(statuses) or 'none yet'}.")
    return statuses[name]


def to_apply(
    home: Home, runtime: Runtime, warehouses: Sequence[Warehouse], what: str | None
) -> dict[str, dict[str, str]]:
    """cdcctl's own connectors, one of them by name, or the one that a JSON file describes."""
    own, what = wanted_configs(home, runtime, warehouses), what and _real_name(warehouses, what)
    if what is None or what in own:
        return {name: config for name, config in own.items() if what in (None, name)}
    path = Path(what)
    try:
        document = json.loads(read_text(path))
    except ValueError as error:
        raise UsageError(f"{path} is not JSON: {error}.", 'Write it as {"name": ..., "config": {...}}.') from error
    config = document.get("config", document) if isinstance(document, dict) else None
    if not isinstance(config, dict) or "connector.class" not in config:
        raise UsageError(f"{path} names no connector.class.", 'Write it as {"name": ..., "config": {...}}.')
    if MASK in config.values():
        raise UsageError(f"{path} holds masked secrets.", "Refer to secrets as ${file:/path/to.properties:KEY}.")
    return {str(document.get("name") or path.stem): config}


def apply(home: Home, connect: Connect, configs: dict[str, dict[str, str]]) -> None:
    for name, config in configs.items():
        connect.apply(name, config)
        with home.editing() as remembered:
            remembered.connectors = sorted({*remembered.connectors, name})


def drift(home: Home, runtime: Runtime, warehouses: Sequence[Warehouse]) -> dict[str, list[str]]:
    """By connector, the keys that are not as cdcctl set them."""
    found: dict[str, list[str]] = {}
    for name, wanted in wanted_configs(home, runtime, warehouses).items():
        if (actual := runtime.connect.config(name)) is not None:
            keys = sorted(
                key for key in (wanted.keys() | actual.keys()) - {"name"} if wanted.get(key) != actual.get(key)
            )
            found |= {name: keys} if keys else {}
    return found
