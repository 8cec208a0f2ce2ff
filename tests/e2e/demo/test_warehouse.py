import pytest

from tests.warehouses.suite import WarehouseSuite


class TestDuckDB(WarehouseSuite):
    kind = "duckdb"

    @pytest.fixture
    def shop(self, demo):
        return demo
