"""`cdcctl service`."""

from cdcctl.cli import options
from cdcctl.cli.options import DryRun, Json, Yes, examples
from cdcctl.cli.screens.console import emit, say

app = options.group("Have systemd or launchd keep the pipeline up.")


@app.command(epilog=examples("service install", "service install --dry-run"))
def install(dry_run: DryRun = False, as_json: Json = False) -> None:
    """Start the pipeline at boot, and again if its supervisor dies."""
    from cdcctl.lifecycle import autostart

    service = autostart.service(options.pipeline().home)
    if dry_run:
        text = service.text()
        return emit({"would_write": str(service.path), "text": text}) if as_json else print(text, end="")
    service.install()
    done = f"Installed {service.path}. It starts the pipeline at boot, and again if its supervisor dies."
    return emit({"installed": str(service.path)}) if as_json else say(done)


@app.command()
def uninstall(yes: Yes = False, as_json: Json = False) -> None:
    """Remove that service, which stops the pipeline. All of its data is kept."""
    from cdcctl.lifecycle import autostart

    service = autostart.service(options.pipeline().home)
    options.confirm("Remove the service, and stop the pipeline?", yes=yes, only_on_terminal=True)
    removed = service.uninstall()
    if as_json:
        return emit({"removed": str(service.path) if removed else None})
    return say(f"Removed {service.path}." if removed else "No service is installed for this pipeline.")
