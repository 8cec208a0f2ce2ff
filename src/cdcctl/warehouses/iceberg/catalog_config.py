"""Finds the user's catalog in PyIceberg's own config: its file, its variables, and those variables in .env."""

import os
from pathlib import Path
from typing import Any

from pyiceberg.utils.config import PYICEBERG, Config

from cdcctl import settings
from cdcctl.errors import UsageError

_SQLITE = "sqlite:///"


def _configured(name: str) -> dict[str, Any]:
    given = settings.variables().items()
    added = {k: v for k, v in given if k.lower().startswith(PYICEBERG) and k not in os.environ}
    os.environ.update(added)
    try:
        return dict(Config().get_catalog_config(name) or {})
    except Exception as error:  # Its YAML library's message quotes the file, secrets and all.
        raise UsageError("PyIceberg cannot read its config.", "Check .pyiceberg.yaml and PYICEBERG_*.") from error
    finally:
        for variable in added:
            del os.environ[variable]


def resolve(name: str, known: dict[str, Any]) -> dict[str, Any]:
    """Its properties, such that they hold in any folder. Those that are `known` stay, unless it is configured now."""
    if not (found := _configured(name)):
        if known.get("name") == name:
            return known
        raise UsageError(
            f"PyIceberg's config has no catalog named {name}.",
            f"Describe it in .pyiceberg.yaml, or set PYICEBERG_CATALOG__{name.upper()}__URI and its other properties.",
        )
    if uri := found.get("uri"):
        path = Path(uri.removeprefix(_SQLITE)).absolute()
        found["uri"] = f"{_SQLITE}{path}" if uri.startswith(_SQLITE) else uri.replace("+psycopg2:", "+psycopg:", 1)
    if found.get("uri", "").startswith((_SQLITE, "postgresql")) and ":" not in found.get("warehouse", ":"):
        found["warehouse"] = str(Path(found["warehouse"]).absolute())
    return found | {"name": name}
