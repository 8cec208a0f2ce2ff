"""The tests in this folder share one pipeline. Each has the schema `public` and Flink to itself."""

import pytest

from tests.support import postgres
from tests.support.command import Cdcctl, running


@pytest.fixture(scope="package")
def shared(tmp_path_factory):
    with postgres.server(timezone="Europe/Paris") as source:
        source.sql("CREATE SCHEMA kept; CREATE TABLE kept.rows (id int PRIMARY KEY)")
        with running(Cdcctl(tmp_path_factory.mktemp("jobs")), "--source", source.url()) as started:
            # It keeps Flink running between the tests.
            (started.folder / "kept.sql").write_text("TABLE kept.rows")
            started.run("flink", "submit", "kept.sql")
            yield started


@pytest.fixture
def lab(shared):
    yield shared
    if made := set(shared.pipeline.home.config.read().jobs) - {"kept"}:
        shared.run("flink", "remove", "--yes", *made)
    shared.sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    shared.wait()
