"""The tests in this folder run on each major version of Postgres: the oldest and newest always, the rest as slow."""

import pytest

from tests.support import postgres
from tests.support.command import Cdcctl, running
from tests.support.schemas import own_schema

VERSIONS = [14, *(pytest.param(major, marks=pytest.mark.slow) for major in (15, 16, 17)), 18]


@pytest.fixture(scope="package", params=VERSIONS, ids="postgres {}".format)
def source(request):
    with postgres.server(major=request.param) as started:
        yield started


@pytest.fixture(scope="package")
def own(source, tmp_path_factory):
    """Its Postgres warehouse is another database of the same server."""
    source.sql("CREATE DATABASE warehouse")
    arguments = ["--source", source.url(), "--warehouse", "duckdb", "--warehouse", source.url("warehouse")]
    arguments += ["--warehouse", "iceberg"] if source.major == 18 else []
    with running(Cdcctl(tmp_path_factory.mktemp("versions")), *arguments) as started:
        yield started


@pytest.fixture
def schema(request, source):
    with own_schema(request, source) as name:
        yield name
