"""The tests in this folder share one pipeline, which hides two columns of `people`, and runs a job."""

import pytest

from tests.support import postgres
from tests.support.command import Cdcctl, running

SECRET = "hIdDeN7q"
HIDDEN = {"CDCCTL_EXCLUDE_COLUMNS": "people.ssn", "CDCCTL_HASH_COLUMNS": "people.mail"}
PEOPLE = f"""
    CREATE TABLE people (id int, born int, ssn text, mail text, PRIMARY KEY (id, born)) PARTITION BY LIST (born);
    CREATE TABLE people_1990 PARTITION OF people FOR VALUES IN (1990);
    CREATE TABLE people_1991 PARTITION OF people FOR VALUES IN (1991);
    CREATE TABLE people_1992 PARTITION OF people FOR VALUES IN (1992);
    INSERT INTO people SELECT n, 1990 + n % 3, '{SECRET}' || n, n || '{SECRET}' FROM generate_series(1, 6) n;
    CREATE TABLE letters (id int PRIMARY KEY, mail text); INSERT INTO letters VALUES (1, 'in the clear')"""


@pytest.fixture(scope="package")
def source():
    with postgres.server() as started:
        started.sql(PEOPLE)
        yield started


@pytest.fixture(scope="package")
def private(source, tmp_path_factory):
    cdcctl = Cdcctl(tmp_path_factory.mktemp("private"))
    with running(cdcctl, "--source", source.url(), **HIDDEN):
        (cdcctl.folder / "by_year.sql").write_text("SELECT born, count(*) AS n FROM people GROUP BY born")
        cdcctl.run("flink", "submit", "by_year.sql")
        cdcctl.wait()
        yield cdcctl
