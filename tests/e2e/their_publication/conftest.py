"""One pipeline on a database in Windows' code page, under its owner's publication of all tables, through roots."""

import pytest

from tests.support import postgres
from tests.support.command import Cdcctl, running
from tests.support.schemas import own_schema


@pytest.fixture(scope="package")
def source():
    with postgres.server(encoding="WIN1252") as started:
        started.sql('CREATE PUBLICATION "Everything" FOR ALL TABLES WITH (publish_via_partition_root = true)')
        started.sql("CREATE TABLE steady (id serial PRIMARY KEY)")
        yield started


@pytest.fixture(scope="package")
def own(source, tmp_path_factory):
    cdcctl = Cdcctl(tmp_path_factory.mktemp("theirs"))
    with running(cdcctl, "--source", source.url(), "--publication", "Everything") as started:
        yield started
    assert source.sql("SELECT pubname FROM pg_publication") == [("Everything",)]


@pytest.fixture
def schema(request, source):
    with own_schema(request, source) as name:
        yield name
