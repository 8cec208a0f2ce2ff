"""Writes docs/reference.md and .env.example from the commands and settings themselves."""

import inspect
import json
from pathlib import Path

import typer.main

from cdcctl.cli.main import app
from cdcctl.settings import PREFIX, TABLE_RULES, Settings, file

ROOT = Path(__file__).parents[1]
INTRODUCTION = """# Commands and settings

`make docs` writes this page from the code.

Results go to stdout and progress to stderr. `--json` prints one document; a failure is
`{"error": {"message", "fix", "exit_code"}}`. Commands that run until Ctrl-C print one JSON line at a time.
`--verbose`, anywhere on the line, adds a traceback to an error. `cdcctl --install-completion` sets up the shell.

| exit | means |
| --- | --- |
| 0 | done |
| 1 | failed |
| 2 | a wrong command line or setting |
| 3 | the source or a service cannot be reached, or the pipeline is stopped |
| 4 | unhealthy, different, or timed out |
| 130 | interrupted |

A pattern is `table`, `schema.table` or, for columns, `schema.table.column`; missing leading parts match anything.
`*` and `?` are wildcards. Unquoted letters match either case, and text in double quotes matches only itself.
"""
SETTINGS = """## Settings

A flag wins over a `CDCCTL_*` variable, that over `.env` in the current folder, and that over
[`cdcctl.toml`](pipeline-file.md) there. Save those, and every other file
that you give cdcctl, as UTF-8. `up` remembers what it was
given, and every other command uses what it remembered, so a change takes effect at the next `up`. An empty value
goes back to the default. Lists are separated by commas.

| variable | default | meaning |
| --- | --- | --- |"""


def cell(text: str) -> str:
    return text.replace("|", "\\|")


def command_lines(command, path: str) -> list[str]:
    if subcommands := getattr(command, "commands", None):
        return [line for name, each in subcommands.items() for line in command_lines(each, f"{path} {name}")]
    arguments = [item.metavar or item.name.upper() for item in command.params if item.param_type_name == "argument"]
    lines = [f"### `{' '.join([path, *arguments])}`", "", inspect.cleandoc(command.help), ""]
    rows = []
    for item in command.params:
        option = item.param_type_name == "option"
        name = " ".join([", ".join(item.opts + item.secondary_opts) if option else "", item.metavar or ""]).strip()
        default = "" if item.default is None or isinstance(item.default, bool) else f" Default: `{item.default}`."
        rows.append(f"| `{cell(name)}` | {cell(item.help or '')}{default} |")
    return lines + (["| | |", "| --- | --- |", *rows, ""] if rows else [])


def default_of(field) -> str:
    if field.default in (None, []):
        return ""
    if isinstance(field.default, list):
        return ",".join(field.default)
    return json.dumps(field.default) if isinstance(field.default, bool) else str(field.default)


def files() -> dict[Path, str]:
    fields = {PREFIX + name.upper(): field for name, field in Settings.model_fields.items() if name != TABLE_RULES}
    rows = [
        f"| `{name}` | {default_of(field) and f'`{default_of(field)}`'} | {cell(field.description)} |"
        for name, field in fields.items()
    ]
    commands = command_lines(typer.main.get_command(app), "cdcctl")
    examples = [f"# {field.description}\n#{name}={default_of(field)}\n" for name, field in fields.items()]
    return {
        ROOT / "docs/reference.md": "\n".join([INTRODUCTION, "## Commands", "", *commands, SETTINGS, *rows, ""]),
        ROOT / "docs/cdcctl.schema.json": json.dumps(file.json_schema(), indent=1) + "\n",
        ROOT / ".env.example": "\n".join(["# Copy this to .env, and uncomment what you need.\n", *examples]),
    }


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text)
