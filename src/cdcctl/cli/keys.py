"""`cdcctl keys`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from cdcctl.cli import options
from cdcctl.cli.options import DryRun, Json, examples
from cdcctl.cli.screens.console import emit, say, show, table
from cdcctl.cli.snowflake import Connection, access_here
from cdcctl.errors import UsageError

if TYPE_CHECKING:
    from cdcctl.warehouses.snowflake.access import Access

app = options.group("Make, show and rotate the keys of the Snowflake service users.")


def _show_keys(access: "Access", note: str, *, as_json: bool, **more: object) -> None:
    from cdcctl.warehouses.snowflake.account import HOLDERS

    keys = {access.objects.users[holder]: access.keys.of(holder) for holder in HOLDERS}
    if as_json:
        fields = ("path", "encrypted", "fingerprint")
        described = [
            {"user": user, **{name: getattr(key, name) for name in fields}, "public_key": key.public_text}
            for user, key in keys.items()
        ]
        return emit({"keys": described, **more})
    rows = [(user, key.fingerprint, key.path, "encrypted" if key.encrypted else "") for user, key in keys.items()]
    show(table(["USER", "FINGERPRINT", "FILE", ""], rows))
    return say(note, stderr=True) if note else None


@app.command(epilog=examples("keys gen", "keys gen --passphrase"))
def gen(
    passphrase: Annotated[
        bool, typer.Option("--passphrase", help="Encrypt them: by CDCCTL_SNOWFLAKE_KEY_PASSPHRASE, or else ask.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Make a key for each service user. A key that exists is kept."""
    access = access_here()
    if passphrase and not access.keys.passphrase:
        if not sys.stdin.isatty():
            raise UsageError("There is no terminal to ask for a passphrase.", "Set CDCCTL_SNOWFLAKE_KEY_PASSPHRASE.")
        access.keys.passphrase = typer.prompt("Passphrase", hide_input=True, confirmation_prompt=True, err=True)
    made = access.generate_keys()
    note = (
        "Next: `cdcctl snowflake bootstrap`." if made else "These keys were kept. `cdcctl keys rotate` replaces them."
    )
    _show_keys(access, note, as_json=as_json, made=[access.objects.users[holder] for holder in made])


@app.command("show")
def show_keys(as_json: Json = False) -> None:
    """Show each key's fingerprint, as Snowflake's DESC USER does."""
    from cdcctl.warehouses.snowflake import key_rotation

    access = access_here()
    unfinished = key_rotation.is_under_way(access)
    note = "A rotation was interrupted. `cdcctl keys rotate` finishes it." if unfinished else ""
    _show_keys(access, note, as_json=as_json, rotating=unfinished)


@app.command(epilog=examples("keys rotate --connection admin"))
def rotate(connection: Connection = None, dry_run: DryRun = False, as_json: Json = False) -> None:
    """Replace all keys without a gap. If it is interrupted, run it again."""
    from cdcctl.cli.screens import progress
    from cdcctl.lifecycle.pipeline import Pipeline
    from cdcctl.warehouses.snowflake import key_rotation

    access = access_here(connection)
    if dry_run:
        steps = key_rotation.steps(access)
        return emit({"would": steps}) if as_json else say("This would:\n" + "\n".join(f"- {step}" for step in steps))
    with progress.shown(log_steps=False) as shown:
        key_rotation.rotate(access, Pipeline(access.home).runtime, shown)
    return _show_keys(access, "The old keys are retired.", as_json=as_json)
