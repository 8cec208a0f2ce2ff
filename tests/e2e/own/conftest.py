"""The tests in this folder share one pipeline on a database of their own. Each works in its own schema."""

import pytest

from tests.support import postgres
from tests.support.command import Cdcctl, running
from tests.support.schemas import own_schema

# Settings that change how values are written, as far from cdcctl's own as can be.
ODD_SETTINGS = {
    "timezone": "Asia/Kathmandu",
    "datestyle": "iso, dmy",
    "bytea_output": "escape",
    "intervalstyle": "iso_8601",
}


@pytest.fixture(scope="package")
def source():
    with postgres.server(**ODD_SETTINGS) as started:
        started.sql("CREATE SCHEMA hidden; CREATE TABLE hidden.people (id int PRIMARY KEY, email text, ssn text)")
        started.sql("CREATE SCHEMA left_out; CREATE TABLE left_out.first (id int PRIMARY KEY)")
        started.sql("CREATE TABLE hidden.kept_first (id int PRIMARY KEY)")
        started.sql("CREATE TABLE left_out.archived_first (id int PRIMARY KEY)")
        yield started


@pytest.fixture(scope="package")
def own(source, tmp_path_factory):
    cdcctl = Cdcctl(tmp_path_factory.mktemp("own"))
    settings = {
        "CDCCTL_HASH_COLUMNS": "hidden.*.email",
        "CDCCTL_EXCLUDE_COLUMNS": "hidden.*.ssn",
        "CDCCTL_HISTORY": "*.kept_*",
        "CDCCTL_KEEP_DROPPED_PARTITIONS": "*.archived_*",
    }
    with running(cdcctl, "--source", source.url(), "--exclude", "left_out.*", **settings) as started:
        yield started


@pytest.fixture
def schema(request, source):
    with own_schema(request, source) as name:
        yield name
