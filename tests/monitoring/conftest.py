import pytest

from cdcctl.folder.home import Home
from cdcctl.lifecycle.pipeline import Pipeline
from cdcctl.runtimes import ports
from tests.support.postgres import free_port


@pytest.fixture
def stopped(cdcctl):
    """A pipeline of which nothing runs."""
    home = Home(cdcctl.home)
    home.create()
    with home.editing() as config:
        config.demo, config.ports = True, {name: free_port() for name in ports.USUAL}
        config.settings = {"runtime": "local"}
    return Pipeline(home)
