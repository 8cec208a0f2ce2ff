"""`init`: writes `cdcctl.toml`, from a pipeline or from a look at a source."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tomlkit

from cdcctl.clients.postgres_url import to_url
from cdcctl.folder import files
from cdcctl.folder.config import FromFile
from cdcctl.lifecycle.plans import Plan, PlannedTable
from cdcctl.settings import SECRETS, TABLE_RULES, file, read_text
from cdcctl.tables.patterns import exactly
from cdcctl.tables.selection import TABLE_LISTS, Selection

SCHEMA, SECRETS_FOLDER = Path("cdcctl.schema.json"), Path(".secrets")
_OF_THIS_MACHINE = ("home", "cache", "java_home", "postgres_bin", "prometheus_program", "grafana_program")
_PERSONAL = re.compile(
    r"(?i)e_?mail|phone|mobile|passw|secret|token|birth|address|street|passport|salary|iban|surname"
    r"|(first|last|full|given|family)_?name|(card|account|licen[cs]e)_?n(o|um)|(tax|national)_?id"
    r"|(^|_)(ssn|dob|ip|zip|postcode|cvv)($|_)"
)
_CONTROL = re.compile("[\\x00-\\x1f\\x7f]")
_MOST_COMMENTED = 500


@dataclass
class Description:
    text: str = ""
    # What else it needs: the jobs' files that are not there yet; and by setting, the secrets.
    files: dict[Path, str] = field(default_factory=dict)
    secrets: dict[str, str] = field(default_factory=dict, repr=False)


def _comment(text: str) -> str:
    return "".join(f"# {_CONTROL.sub('?', line)}\n" for line in text.split("\n"))


def _without_password(parameters: dict[str, str]) -> str:
    return to_url({name: text for name, text in parameters.items() if "password" not in name}, with_password=True)


def _secrets(plan: Plan) -> dict[str, str]:
    secrets, settings, source = plan.secrets, plan.settings, plan.source or {}
    found = {name: value.get_secret_value() for name in SECRETS if (value := getattr(settings, name))}
    found |= secrets.cluster_passwords
    if "sslpassword" in source:
        found["source"] = to_url(source, with_password=True)
    elif "password" in source:
        found["source_password"] = source["password"]
    if secrets.postgres_warehouse:
        found["postgres_warehouse_url"] = to_url(secrets.postgres_warehouse, with_password=True)
    if Selection.of(settings, []).hashes and not plan.first:
        found["hash_key"] = secrets.hashing
    return found


def _settings(plan: Plan) -> dict[str, Any]:
    names = [(table.route.schema_name, table.route.name) for table in plan.home.pipeline_state.read().tables]
    selection = Selection.of(plan.settings, plan.config.overrides).without_overrides(names)
    # On another machine, these would be there from the start, and so would not be held back.
    held = [exactly(t.schema_name, t.name, name) for t in plan.home.report.read().tables for name in t.held_back]
    settings = plan.settings.model_copy(
        update={
            "tables": selection.tables,
            "exclude": selection.exclude,
            "exclude_columns": [*selection.exclude_columns, *held],
        }
    )
    left_out = {*SECRETS, *_OF_THIS_MACHINE, *([] if plan.settings.runtime == "external" else ["runtime"])}
    values = settings.model_dump(mode="json", exclude=left_out, exclude_defaults=True)
    return {"warehouse": settings.warehouse} | values


def _jobs(plan: Plan, description: Description) -> Iterator[str]:
    for name, job in plan.config.jobs.items():
        if job.program:
            yield job.file
            continue
        paths = (Path(job.file), Path(f"jobs/{name}.sql"), Path(f"jobs/running/{name}.sql"))
        same = (path for path in paths if path.stem == name and path.is_file() and read_text(path) == job.sql)
        if (path := next(same, None)) is None:
            path = next((path for path in paths[1:] if not path.exists()), paths[-1])
            description.files[path] = job.sql
        yield str(path)


def _suggestions(table: PlannedTable) -> str:
    lines = [f"{table.name}: about {table.rows:,} row{'s' * (table.rows != 1)}, {table.bytes / 1e6:,.1f} MB"]
    lines += [f"It would be stopped. {table.stopped}"] if table.stopped else []
    if personal := [exactly(name) for name in table.columns if _PERSONAL.search(name)]:
        lines.append("These columns look personal. To leave them out, take the # off the next two lines.")
        lines += tomlkit.dumps({file.TABLE: {table.name: {"exclude": personal}}}).strip().split("\n")
    return _comment("\n".join(lines))


def describe(plan: Plan) -> Description:
    description = Description(secrets=_secrets(plan))
    values = {"source": _without_password(plan.source)} if plan.source and "source" not in description.secrets else {}
    values |= {name + file.FILE_SUFFIX: str(SECRETS_FOLDER / name) for name in description.secrets}
    settings = _settings(plan)
    rules = settings.pop(TABLE_RULES, {})
    document = values | settings | {file.JOBS: list(_jobs(plan, description))} | ({file.TABLE: rules} if rules else {})
    largest = sorted(plan.tables, key=lambda table: (not table.stopped, -table.bytes))[:_MOST_COMMENTED]
    notes = (_suggestions(table) for table in sorted(largest, key=lambda table: table.name))
    head = f"#:schema ./{SCHEMA}\n" + _comment("`cdcctl up --dry-run` shows what a change here would do.")
    description.text = "\n".join([head, tomlkit.dumps(document), *notes])
    return description


def write(plan: Plan, description: Description) -> None:
    if description.secrets:
        SECRETS_FOLDER.mkdir(mode=0o700, exist_ok=True)
        (SECRETS_FOLDER / ".gitignore").write_text("*\n")
    for name, secret in description.secrets.items():
        files.write(SECRETS_FOLDER / name, f"{secret}\n")
    schema = json.dumps(file.json_schema(), indent=1) + "\n"
    for path, text in (description.files | {SCHEMA: schema, file.PATH: description.text}).items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
    if not plan.first:
        described = file.parse(description.text)
        with plan.home.editing() as config:
            config.from_file = FromFile(settings=sorted(described.names), jobs=list(config.jobs))
            config.overrides = []
            config.settings |= {name: described.settings.get(name, []) for name in TABLE_LISTS}
