"""The tests in this folder share a demo that fills a Postgres of cdcctl's own, and each leaves it so."""

import psycopg
import pytest

from tests.support import postgres
from tests.support.command import Cdcctl, running


@pytest.fixture(scope="package", params=[18, pytest.param(14, marks=pytest.mark.slow)], ids="postgres {}".format)
def shop(request, tmp_path_factory):
    cdcctl = Cdcctl(tmp_path_factory.mktemp("postgres"), CDCCTL_POSTGRES_BIN=str(postgres.programs(request.param)))
    with running(cdcctl, "--warehouse", "postgres") as started:
        started.wait()
        yield started
        print(cdcctl.run("logs", "postgres-loader").stdout)


@pytest.fixture
def log_in(shop):
    return lambda *rights: psycopg.connect(shop.json("warehouse", "url", "postgres", *rights)["url"], autocommit=True)
