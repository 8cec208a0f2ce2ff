"""The tests in this folder share a demo that keeps Iceberg tables in its own folder, and each leaves it so."""

import pytest

from tests.support.command import Cdcctl, running


@pytest.fixture(scope="package")
def shop(tmp_path_factory):
    cdcctl = Cdcctl(tmp_path_factory.mktemp("iceberg"))
    with running(cdcctl, "--warehouse", "iceberg", CDCCTL_ICEBERG_PARTITIONS="day(orders.created_at)") as started:
        started.wait()
        yield started
        print(cdcctl.run("logs", "iceberg-loader").stdout)
