"""Opens a connection to the pipeline's source."""

from cdcctl.clients import postgres
from cdcctl.folder.home import Home


def connect_to_source(home: Home, *, plain: bool = False) -> postgres.Connection:
    if home.config.read().demo:
        home.require_running()
    return postgres.connect(home.source_parameters, plain=plain)
