"""What a pipeline on a team's own clusters needs besides."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from cdcctl.cli import options
from cdcctl.cli.options import Json, Source, Yes, examples
from cdcctl.cli.screens.console import emit, say, size
from cdcctl.errors import UsageError

app = typer.Typer()


def _passphrase(*, new: bool) -> str:
    from cdcctl import settings

    if given := settings.load().backup_passphrase:
        return given.get_secret_value()
    if not sys.stdin.isatty():
        raise UsageError(
            "A backup is encrypted, and there is no terminal on which to ask for its passphrase.",
            "Set CDCCTL_BACKUP_PASSPHRASE, in the environment or in .env.",
        )
    # As a setting's value is, so that either way opens it.
    return str(typer.prompt("The backup's passphrase", hide_input=True, confirmation_prompt=new, err=True)).strip()


@app.command(epilog=examples("bundle for-ops"))
def bundle(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new folder, or an earlier bundle.")],
    source: Source = None,
    as_json: Json = False,
) -> None:
    """Write what the owners of your Kafka, Connect and Flink must install."""
    from cdcctl import settings
    from cdcctl.cli.screens import progress
    from cdcctl.lifecycle import bundles

    with progress.shown() as shown:
        parts = bundles.write_bundle(settings.load({"source": source}), folder, shown)
    if as_json:
        return emit({"folder": folder.absolute(), "parts": parts})
    say(f"Wrote {folder}. Its README.md says what goes where.")
    if "secrets" in parts:
        return say(f"{folder / 'secrets'} holds passwords: keep it out of images and repositories.")
    return say("It has no secrets yet. For those, set CDCCTL_SOURCE and the clusters' settings, and run this again.")


@app.command(epilog=examples("backup shop.zip"))
def backup(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Where to write it.")],
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Save the folder of a pipeline on external clusters, warehouse included, as one encrypted file."""
    from cdcctl.cli.screens import progress
    from cdcctl.lifecycle import backups

    pipeline = options.pipeline()
    if file.is_file():
        options.confirm(f"Replace {file}?", yes=yes)
    backups.require_possible(pipeline, file)
    passphrase = _passphrase(new=True)
    with progress.shown(log_steps=False) as shown:
        written = backups.back_up(pipeline, file, passphrase, shown)
    if as_json:
        return emit({"file": file.absolute(), "bytes": written})
    return say(f"Wrote {file}, {size(written)}. It cannot be restored without its passphrase.")


@app.command(epilog=examples("restore shop.zip"))
def restore(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="What `backup` wrote.")], as_json: Json = False
) -> None:
    """Make a pipeline's folder here from a backup. It starts nothing."""
    from cdcctl import settings
    from cdcctl.folder.home import Home
    from cdcctl.lifecycle import backups

    pipeline = backups.restore(file, Home(settings.home()), lambda: _passphrase(new=False))
    prefix, home = pipeline.home.settings.topic_prefix, pipeline.home.path
    if as_json:
        return emit({"home": home, "prefix": prefix})
    return say(f"Restored the pipeline {prefix} in {home}. `cdcctl up --take-over` runs it from here.")
