from importlib import import_module
from pathlib import Path

from cdcctl.kinds import WAREHOUSES
from tests.warehouses.suite import WarehouseSuite


def test_every_warehouse_runs_the_suite():
    for path in (Path(__file__).parents[1] / "e2e").glob("*/test_warehouse.py"):
        import_module(f"tests.e2e.{path.parent.name}.test_warehouse")
    assert {suite.kind for suite in WarehouseSuite.__subclasses__()} == set(WAREHOUSES)
