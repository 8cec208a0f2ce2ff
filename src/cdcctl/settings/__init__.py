"""Settings: flags, then CDCCTL_* variables, then .env, then cdcctl.toml, then what `up` remembered."""

import difflib
import io
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dotenv.parser import parse_stream
from pydantic import ValidationError

from cdcctl.errors import UsageError
from cdcctl.settings import file
from cdcctl.settings.model import PREFIX, SECRETS, TABLE_RULES, Settings
from cdcctl.settings.text_files import decode, read_text

__all__ = ["PREFIX", "SECRETS", "TABLE_RULES", "Settings", "decode", "read_text"]


def _variables_given() -> dict[str, Any]:
    return _own(_read_dotenv(Path(".env")), "in .env") | _own(os.environ, "in the environment")


def load(flags: Mapping[str, Any] | None = None, *, with_file: bool = True) -> Settings:
    """What this command was given. `model_fields_set` tells that from the defaults."""
    given = _variables_given() | {
        name: value for name, value in (flags or {}).items() if value not in (None, [], False)
    }
    described = (with_file and file.read()) or file.PipelineFile()
    return validated(described.settings | described.secrets(except_for=given) | given)


def home() -> Path:
    """The pipeline's folder, for commands that need no other setting, and so no file of secrets."""
    return validated((file.read() or file.PipelineFile()).settings | _variables_given()).home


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
        if name not in (known := Settings.model_fields.keys() - {TABLE_RULES}):
            nearest = difflib.get_close_matches(name, known, n=1, cutoff=0)[0]
            raise UsageError(f"{variable}, {where}, is not a setting.", f"Did you mean {PREFIX}{nearest.upper()}?")
        # An empty value goes back to the default, which is how a remembered setting is undone.
        values[name] = value.strip() or Settings.model_fields[name].default
    return values
