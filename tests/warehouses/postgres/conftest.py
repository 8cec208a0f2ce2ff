import pytest

from tests.support import stores


@pytest.fixture
def warehouse(request, server):
    with stores.place_of("postgres", request) as place:
        yield place
