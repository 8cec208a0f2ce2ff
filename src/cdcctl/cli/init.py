"""`cdcctl init`."""

import typer

from cdcctl.cli import options
from cdcctl.cli.options import DryRun, Exclude, Json, Publication, Source, Tables, Yes, examples
from cdcctl.cli.screens.console import emit, say

app = typer.Typer()


@app.command(epilog=examples("init --source postgresql://me@localhost/app", "init"))
def init(
    source: Source = None,
    tables: Tables = None,
    exclude: Exclude = None,
    publication: Publication = None,
    yes: Yes = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Write cdcctl.toml, from this folder's pipeline or from a look at a source."""
    from cdcctl import settings
    from cdcctl.lifecycle import describing, plans
    from cdcctl.settings import file

    flags = {"source": source, "tables": tables, "exclude": exclude, "publication": publication}
    plan = plans.make(settings.load(flags, with_file=False), with_file=False)
    description = describing.describe(plan)
    if dry_run:
        return emit({"text": description.text}) if as_json else print(description.text, end="")
    if file.PATH.exists():
        options.confirm(f"Replace {file.PATH}?", yes=yes)
    describing.write(plan, description)
    written = [str(path) for path in (file.PATH, describing.SCHEMA, *description.files)]
    if as_json:
        return emit({"written": written, "secrets": [str(describing.SECRETS_FOLDER / n) for n in description.secrets]})
    say(f"Wrote {', '.join(written)}.")
    if description.secrets:
        say(f"Its secrets are in {describing.SECRETS_FOLDER}, which git leaves out.")
    for check in (check for check in plan.checks if check.status == "problem" and not check.table):
        say(f"The source is not ready. {check.detail} `cdcctl source check` has the fix.", style="yellow")
    return say("Next: read it, then run `cdcctl up --dry-run` and `cdcctl up`.", stderr=True)
