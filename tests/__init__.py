import pytest

pytest.register_assert_rewrite("tests.support", "tests.warehouses.suite")
