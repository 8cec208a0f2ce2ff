"""`cdcctl.toml`: a pipeline, as a file to keep in git. It holds no secret."""

import difflib
import re
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from cdcctl.errors import UsageError
from cdcctl.settings.model import PREFIX, SECRETS, TABLE_RULES, Settings
from cdcctl.settings.tables import TableRules
from cdcctl.settings.text_files import read_text

PATH = Path("cdcctl.toml")
JOBS, TABLE = "jobs", "table"
# `source_file` names the file that holds `source`, and so on.
FILE_SUFFIX = "_file"
_ADDRESSES = ("source", "postgres_warehouse_url", "alert_webhook_url", "heartbeat_url")
_KEYS = [*Settings.model_fields.keys() - {TABLE_RULES}, JOBS, TABLE, *(name + FILE_SUFFIX for name in SECRETS)]


@dataclass(frozen=True)
class PipelineFile:
    settings: dict[str, Any] = field(default_factory=dict)
    # By setting, the file that holds it.
    secret_files: dict[str, Path] = field(default_factory=dict)
    # Paths and glob patterns.
    jobs: list[str] = field(default_factory=list)

    @property
    def names(self) -> set[str]:
        """Of the settings that it gives."""
        return self.settings.keys() | self.secret_files.keys()

    def secrets(self, except_for: Collection[str]) -> dict[str, str]:
        return {name: read_text(path).strip("\n") for name, path in self.secret_files.items() if name not in except_for}

    def job_files(self) -> list[Path]:
        return list(dict.fromkeys(path for entry in self.jobs for path in job_files(entry)))


def job_files(entry: str) -> list[Path]:
    """A pattern may match none, and a plain path must be there."""
    path = Path(entry).expanduser()
    if path.exists() or not set(entry) & set("*?["):
        return [path]
    return sorted(Path(path.anchor).glob(str(path.relative_to(path.anchor))))


class _Checker:
    def __init__(self, text: str) -> None:
        self._text = text

    def error(self, key: str, what: str, fix: str, after: str = "") -> UsageError:
        """`after` is the pattern of the section that the key is in."""
        section = re.search(rf"(?m)^\s*\[.*{re.escape(after)}", self._text) if after else None
        written = re.compile(rf"""(?m)^[^#\n]*?(?<![\w-])["']?{re.escape(key)}["']?\s*[=.\]]""")
        found = written.search(self._text, section.start() if section else 0) or section
        line = f"Line {self._text.count(chr(10), 0, found.end()) + 1} of " if found else ""
        return UsageError(f"{line}{PATH}: {what}", fix)

    def require_known(self, keys: Collection[str], known: Collection[str], section: str = "") -> None:
        for key in (key for key in keys if key not in known):
            nearest = difflib.get_close_matches(key.lower().removeprefix(PREFIX.lower()), known, n=1, cutoff=0)[0]
            fix = "Move it above the first [table] line." if section and key in _KEYS else f"Did you mean {nearest}?"
            raise self.error(key, f"{key} is not a key{' of a table' * bool(section)}.", fix, section)

    def require_no_secret(self, values: Mapping[str, Any]) -> None:
        for name in (name for name in SECRETS if name in values):
            if name not in _ADDRESSES or _has_password(str(values[name])):
                own = "CDCCTL_SOURCE_PASSWORD" if name == "source" else PREFIX + name.upper()
                raise self.error(
                    name,
                    f"{name} holds a secret, and this file is for git.",
                    f"Put it in {own}, or in a file that {own.removeprefix(PREFIX).lower()}{FILE_SUFFIX} names.",
                )

    def require_valid(self, values: dict[str, Any]) -> None:
        try:
            Settings(**values)
        except ValidationError as error:
            fault = error.errors()[0]
            name, *within = map(str, fault["loc"])
            section, key = [*within, TABLE][:2] if name == TABLE_RULES and within else ("", name)
            meaning = (TableRules.model_fields.get(key) if section else None) or Settings.model_fields[name]
            raise self.error(key, f"{key} is not valid. {fault['msg']}.", meaning.description or "", section) from None


def _has_password(address: str) -> bool:
    login = address.partition("://")[2].rpartition("@")[0]
    return ":" in login or bool(re.search(r"(?i)password\s*=", address))


def parse(text: str) -> PipelineFile:
    try:
        values = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{PATH} is not valid TOML: {error}.", "Correct it. Text goes in straight quotes.") from None
    checker = _Checker(text)
    checker.require_known(values, _KEYS)
    checker.require_no_secret(values)
    jobs, tables = values.pop(JOBS, []), values.pop(TABLE, {})
    jobs = [jobs] if isinstance(jobs, str) else jobs
    if not isinstance(jobs, list) or not all(isinstance(entry, str) and entry for entry in jobs):
        raise checker.error(JOBS, "jobs is not a list of paths.", 'Write it as jobs = ["jobs/*.sql"].')
    if not isinstance(tables, dict) or not all(isinstance(rules, dict) for rules in tables.values()):
        raise checker.error(TABLE, "table is not a section.", 'Write [table."public.users"], or tables = [...].')
    for pattern, rules in tables.items():
        if inner := next((key for key, value in rules.items() if isinstance(value, dict)), None):
            raise checker.error(inner, "the pattern lacks its quotes.", f'Write [table."{pattern}.{inner}"].', pattern)
        checker.require_known(rules, TableRules.model_fields, pattern)
    files = {name: Path(str(values.pop(key))).expanduser() for name in SECRETS if (key := name + FILE_SUFFIX) in values}
    values |= {TABLE_RULES: tables} if tables else {}
    checker.require_valid(values)
    return PipelineFile(values, files, jobs)


def read() -> PipelineFile | None:
    """That of the current folder."""
    return parse(read_text(PATH)) if PATH.is_file() else None


def json_schema() -> dict[str, Any]:
    """For editors."""
    schema = Settings.model_json_schema()
    properties = {
        name: each for name, each in schema["properties"].items() if name not in SECRETS or name in _ADDRESSES
    }
    properties[TABLE] = properties.pop(TABLE_RULES)
    properties[JOBS] = {"type": "array", "items": {"type": "string"}, "description": "The jobs' files, or patterns."}
    for name in SECRETS:
        properties[name + FILE_SUFFIX] = {"type": "string", "description": f"A file that holds {name}."}
    for name, each in properties.items():
        each.pop("title", None)
        if each.get("type") == "array" and name != JOBS:
            each["type"] = ["array", "string"]
    return schema | {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": str(PATH),
        "description": "A cdcctl pipeline.",
        "properties": properties,
    }
