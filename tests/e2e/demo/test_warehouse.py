import os

import duckdb
import pytest

from tests.support.command import eventually
from tests.warehouses.suite import WarehouseSuite


@pytest.fixture
def shop(demo):
    return demo


class TestDuckDB(WarehouseSuite):
    kind = "duckdb"


def test_a_program_that_has_the_file_open_is_named(shop):
    runtime, held = shop.pipeline.runtime, f"(pid {os.getpid()}) has the DuckDB file open"
    runtime.stop(["watchdog", "keeper", "loader"])
    try:
        with duckdb.connect(shop.home / "warehouse/cdcctl.duckdb", read_only=True):
            assert held in shop.fails("up", code=3)
            runtime.start(["loader", "keeper", "watchdog"])
            eventually(lambda: held in shop.run("status", code=None).stdout.replace("\n", " "))
    finally:
        runtime.start(["loader", "keeper", "watchdog"])
    shop.wait()
    assert shop.rows("SELECT count(*) > 0 FROM orders") == [[True]]
