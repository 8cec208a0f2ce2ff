import pytest
from hypothesis import HealthCheck, settings

from cdcctl.folder.home import Home
from cdcctl.lifecycle.pipeline import Pipeline
from cdcctl.runtimes import ports
from tests.support import postgres, stores
from tests.support.command import Cdcctl

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def cdcctl(tmp_path):
    """In an empty folder."""
    return Cdcctl(tmp_path)


@pytest.fixture
def stopped(cdcctl):
    """A pipeline of which nothing runs."""
    home = Home(cdcctl.home)
    home.create()
    with home.editing() as config:
        config.demo, config.ports = True, {name: postgres.free_port() for name in ports.USUAL}
        config.settings = {"runtime": "local"}
    return Pipeline(home)


@pytest.fixture(scope="module")
def server():
    with postgres.server() as started:
        started.sql("CREATE TABLE orders (id int PRIMARY KEY); INSERT INTO orders VALUES (1), (2)")
        yield started


@pytest.fixture(params=stores.KINDS)
def warehouse(request):
    with stores.place_of(request.param, request) as place:
        yield place


def pytest_collection_modifyitems(items):
    for item in items:
        if "e2e" in item.path.parts or {"cdcctl", "server", "served"} & set(item.fixturenames):
            item.add_marker("services")
        if item.get_closest_marker("slow_except_on_duckdb") and item.cls.kind != "duckdb":
            item.add_marker("slow")
