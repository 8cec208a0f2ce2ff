"""Settings: flags, then CDCCTL_* variables, then .env, then what `up` remembered."""

import difflib
import io
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dotenv.parser import parse_stream
from pydantic import ValidationError
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from cdcctl.errors import UsageError
from cdcctl.settings.core import CoreSettings
from cdcctl.settings.external import ExternalSettings
from cdcctl.settings.monitoring import MonitoringSettings

PREFIX = "CDCCTL_"


class Settings(ExternalSettings, MonitoringSettings, CoreSettings, BaseSettings):
    model_config = SettingsConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        # Only `load` reads the environment: daemons must see what `up` saw, and nothing else.
        return (init_settings,)


def decode(content: bytes, name: str) -> str:
    """UTF-8, with or without a BOM, and with any line ends."""
    fix = "Save it as UTF-8. In Windows PowerShell, write it with `Out-File -Encoding utf8`."
    try:
        text = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise UsageError(f"{name} is not UTF-8 text.", fix) from error
    if "\0" in text:  # As in UTF-16 without a BOM, which is valid UTF-8 too.
        raise UsageError(f"{name} is not UTF-8 text.", fix)
    return text


def read_text(path: Path) -> str:
    try:
        return decode(path.read_bytes(), str(path))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.", "Check the path and its permissions.") from error


def load(flags: Mapping[str, Any] | None = None) -> Settings:
    """What this command was given. `model_fields_set` tells that from the defaults."""
    given: dict[str, Any] = _own(_read_dotenv(Path(".env")), "in .env") | _own(os.environ, "in the environment")
    given |= {name: value for name, value in (flags or {}).items() if value not in (None, [], False)}
    return validated(given)


def of_warehouse_flags(flags: Sequence[str]) -> dict[str, Any]:
    """Each names a kind, or is the address of a Postgres."""
    urls = [flag for flag in flags if "://" in flag or "=" in flag]
    if len(set(urls)) > 1:
        raise UsageError("A pipeline has at most one warehouse of each kind.", "Give one Postgres URL.")
    kinds = ["postgres" if flag in urls else flag for flag in flags]
    return {"warehouse": kinds, "postgres_warehouse_url": next(iter(urls), None)}


def validated(values: Mapping[str, Any]) -> Settings:
    try:
        return Settings(**values)
    except ValidationError as error:
        fault = error.errors()[0]
        name = str(fault["loc"][0])
        raise UsageError(
            f"The setting {PREFIX}{name.upper()} is not valid. {fault['msg']}.",
            f"Correct it in its flag, the environment or .env. {Settings.model_fields[name].description}",
        ) from None


def variables() -> dict[str, str]:
    """All of .env and of the environment, other programs' names included."""
    return _read_dotenv(Path(".env")) | dict(os.environ)


def _read_dotenv(path: Path) -> dict[str, str]:
    if not path.is_file():
        return {}
    values = {}
    for binding in parse_stream(io.StringIO(read_text(path))):
        if binding.value is not None and binding.key:
            values[binding.key] = binding.value
        elif (binding.error or binding.key) and PREFIX in binding.original.string.upper():
            text = binding.original.string
            line = binding.original.line + text[: len(text) - len(text.lstrip())].count("\n")
            raise UsageError(f"Line {line} of .env is not NAME=value.", "Correct it, and close any open quote.")
    return values


def _own(variables: Mapping[str, str], where: str) -> dict[str, Any]:
    values = {}
    for variable, value in variables.items():
        if not variable.upper().startswith(PREFIX):
            continue
        name = variable[len(PREFIX) :].lower()
        if name not in Settings.model_fields:
            nearest = difflib.get_close_matches(name, Settings.model_fields, n=1, cutoff=0)[0]
            raise UsageError(f"{variable}, {where}, is not a setting.", f"Did you mean {PREFIX}{nearest.upper()}?")
        # An empty value goes back to the default, which is how a remembered setting is undone.
        values[name] = value.strip() or Settings.model_fields[name].default
    return values
