from contextlib import contextmanager

import pytest

from tests.warehouses.suite import WarehouseSuite


@contextmanager
def stalled(cdcctl, stand_in):
    """A channel flows again once it is reopened."""
    raw = cdcctl.pipeline.warehouse().access.landings.read().all_topics["cdc.public.products"].raw
    stand_in.stalled.add(f"CDC_PIPELINE.REALTIME_RAW.{raw}")
    try:
        yield
    finally:
        for name in cdcctl.pipeline.warehouse().sinks().values():
            cdcctl.pipeline.runtime.connect.restart(name)


class TestSnowflake(WarehouseSuite):
    kind = "snowflake"

    @pytest.fixture
    def shop(self, moved):
        return moved

    @pytest.fixture
    def held_up(self, moved, stand_in):
        return stalled(moved, stand_in)
