import pytest

from tests.warehouses.suite import WarehouseSuite


class TestSnowflake(WarehouseSuite):
    kind = "snowflake"

    @pytest.fixture
    def shop(self, moved):
        return moved
