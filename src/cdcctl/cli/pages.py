"""What `dashboard` and `flink page` share: one server has both pages."""

import html
import secrets
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from cdcctl.cli.screens.console import console
from cdcctl.json_text import to_json

if TYPE_CHECKING:
    from cdcctl.lifecycle.pipeline import Pipeline

Port = Annotated[
    int | None, typer.Option(metavar="N", min=1, max=65535, help="The port on 127.0.0.1; without it, a free one.")
]
Open = Annotated[bool, typer.Option("--open/--no-open", help="Open the page in a browser.")]


def serve(pipeline: "Pipeline", title: str, path: str, port: int | None, *, open_browser: bool, as_json: bool) -> None:
    from cdcctl.cli.screens import progress
    from cdcctl.dashboard import server
    from cdcctl.monitoring.snapshot import SnapshotReader

    with progress.shown() as shown:
        charts = pipeline.runtime.packages.fetch("charts", shown)
    token = secrets.token_hex(16)
    with server.listen(port) as listener, suppress(KeyboardInterrupt):
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/{token}/{path}"
        print(to_json({"url": url}) if as_json else f"{title} is at {url} until Ctrl-C.", flush=True)
        if open_browser and console().is_terminal:
            _open(pipeline, url)
        server.serve(listener, token, SnapshotReader(pipeline.rebuilt).snapshot, charts, pipeline.runtime.flink)


def _open(pipeline: "Pipeline", url: str) -> None:
    """Through a private file, since every user can read the arguments that the browser is started with."""
    from cdcctl.folder.files import write

    redirect = pipeline.home.run / "open.html"
    write(redirect, f'<!doctype html><meta http-equiv="refresh" content="0; url={html.escape(url)}">')
    typer.launch(str(redirect.absolute()))
