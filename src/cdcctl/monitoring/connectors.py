"""Kafka Connect's connectors, as users see and change them."""

import json
import re
from pathlib import Path

from cdcctl.clients.connect import ConnectorStatus
from cdcctl.errors import UsageError
from cdcctl.lifecycle.pipeline import Pipeline
from cdcctl.settings import read_text
from cdcctl.source import source_connector
from cdcctl.warehouses.snowflake import sink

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


def wanted_configs(pipeline: Pipeline) -> dict[str, dict[str, str]]:
    """What cdcctl would register, by connector."""
    source = source_connector.config(pipeline, pipeline.home.ledger.read().epoch or "")
    sinks = sink.wanted_configs(pipeline) if pipeline.settings.warehouse == "snowflake" else {}
    return {source_connector.NAME: source, **sinks}


def wanted_config(pipeline: Pipeline, name: str) -> dict[str, str]:
    wanted = wanted_configs(pipeline)
    if name not in wanted:
        raise UsageError(f"cdcctl registers no connector {name}.", f"It registers {', '.join(wanted)}.")
    return wanted[name]


def find(pipeline: Pipeline, name: str) -> ConnectorStatus:
    statuses, name = pipeline.connect.statuses(), sink.real_name(pipeline, name.removeprefix(pipeline.scope))
    if name not in statuses:
        raise UsageError(f"There is no connector {name}.", f"There are: {', '.join(statuses) or 'none yet'}.")
    return statuses[name]


def to_apply(pipeline: Pipeline, what: str | None) -> dict[str, dict[str, str]]:
    """cdcctl's own connectors, one of them by name, or the one that a JSON file describes."""
    own, what = wanted_configs(pipeline), what and sink.real_name(pipeline, what)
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


def apply(pipeline: Pipeline, configs: dict[str, dict[str, str]]) -> None:
    for name, config in configs.items():
        pipeline.connect.apply(name, config)
        if pipeline.clusters:
            with pipeline.home.editing() as remembered:
                remembered.connectors = sorted({*remembered.connectors, name})


def drift(pipeline: Pipeline) -> dict[str, list[str]]:
    """By connector, the keys that are not as cdcctl set them."""
    found: dict[str, list[str]] = {}
    for name, wanted in wanted_configs(pipeline).items():
        if (actual := pipeline.connect.config(name)) is not None:
            keys = sorted(
                key for key in (wanted.keys() | actual.keys()) - {"name"} if wanted.get(key) != actual.get(key)
            )
            found |= {name: keys} if keys else {}
    return found
