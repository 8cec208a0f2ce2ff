import time

from tests.support.command import eventually
from tests.support.pricing import Pricing


def test_a_python_job_in_a_container_reaches_its_service_on_the_host(cdcctl):
    assert "under Docker Compose" in cdcctl.run("up").stderr
    cdcctl.run("flink", "example", "pricing")
    pricing = Pricing(cdcctl)
    eventually(lambda: time.sleep(2) or pricing.is_right(), 240)
    assert len(pricing.stored()) == 1400
