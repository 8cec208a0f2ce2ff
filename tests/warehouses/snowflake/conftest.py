"""The tests in this folder use the real driver on a stand-in account, which each finds empty."""

import pytest

from cdcctl.clients import postgres
from cdcctl.folder.home import Home
from cdcctl.progress import Progress
from cdcctl.settings import Settings
from cdcctl.warehouses.snowflake import provisioning
from cdcctl.warehouses.snowflake.access import Access
from tests.support.snowflake.account import serving
from tests.support.snowflake.topics import Keeper


@pytest.fixture(scope="package")
def served(tmp_path_factory):
    with serving() as started, pytest.MonkeyPatch.context() as patch:
        from snowflake.connector import config_manager

        folder = tmp_path_factory.mktemp("admin")
        for name, value in started.environment(folder).items():
            patch.setenv(name, value)
        # In this process the driver has chosen its files already.
        connections = config_manager.ConfigSlice(
            folder / "connections.toml", config_manager.ConfigSliceOptions(), "connections"
        )
        patch.setattr(config_manager.CONFIG_MANAGER, "file_path", folder / "config.toml")
        patch.setattr(config_manager.CONFIG_MANAGER, "_slices", [connections])
        patch.setattr(config_manager.CONFIG_MANAGER, "conf_file_cache", None)
        yield started


@pytest.fixture
def account(served):
    served.reset()
    return served


@pytest.fixture
def access(account, tmp_path):
    """A folder with keys."""
    found = Access(Home(tmp_path / ".cdcctl"), Settings())
    found.generate_keys()
    return found


@pytest.fixture
def keeper(account, access, server):
    provisioning.bootstrap(access, Progress(), replace_keys=False)
    with postgres.connect(postgres.resolve(server.url())) as source:
        source.execute("SET search_path = public")
        yield Keeper(account, access, source)
        source.execute("DROP TABLE IF EXISTS t, u")


@pytest.fixture
def topic(keeper):
    return keeper.topic("t")


@pytest.fixture
def two_rows(topic):
    topic.source.execute("CREATE TABLE t (id int PRIMARY KEY, word text); INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    topic.copy()
    topic.keeper.settle()
    return topic
