"""One demo that starts on DuckDB and moves to Snowflake.

Snowflake and its connector are stand-ins, unless TEST_SNOWFLAKE_CONNECTION names an administrator's connection, as
`make test-snowflake` does. The tests then make objects of their own in that account, and drop them.
"""

import os
import secrets

import pytest

from tests.support.command import Cdcctl, running
from tests.support.snowflake.account import serving
from tests.support.snowflake.sink import stand_in_jar

CONNECTION = os.environ.get("TEST_SNOWFLAKE_CONNECTION")
NAMED = ("DATABASE", "WAREHOUSE", "USER", "ROLE", "OWNER_USER", "OWNER_ROLE", "READER_USER", "READER_ROLE")


@pytest.fixture(scope="package")
def served():
    with serving() as started:
        yield started


@pytest.fixture
def stand_in(served):
    if CONNECTION:
        pytest.skip("it looks inside the stand-in account")
    return served


@pytest.fixture(scope="package")
def moved(served, tmp_path_factory):
    folder = tmp_path_factory.mktemp("snowflake")
    if CONNECTION:
        run = secrets.token_hex(3)
        environment = {f"CDCCTL_SNOWFLAKE_{name}": f"CDCCTL_TEST_{run}_{name}" for name in NAMED}
        environment["CDCCTL_SNOWFLAKE_CONNECTION"] = CONNECTION
    else:
        environment = served.environment(folder / "admin") | {"CDCCTL_SNOWFLAKE_CONNECTOR_JAR": str(stand_in_jar())}
    cdcctl = Cdcctl(folder, **environment)
    try:
        with running(cdcctl):
            cdcctl.wait()
            cdcctl.run("keys", "gen")
            cdcctl.run("snowflake", "bootstrap")
            cdcctl.run("up", "--warehouse", "snowflake")
            yield cdcctl
            print(cdcctl.run("logs", "connect", "-n", "60").stdout)
    finally:
        cdcctl.run("snowflake", "teardown", "--yes")
