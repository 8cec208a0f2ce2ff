"""One cluster and one source serve all of these tests."""

from contextlib import contextmanager

import pytest

from tests.runtimes.external.clusters.cluster import Cluster, running
from tests.support import postgres
from tests.support.command import Cdcctl


@pytest.fixture(scope="session")
def source():
    with postgres.server() as server:
        yield server


@pytest.fixture(scope="session")
def cluster(tmp_path_factory, source):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    owner = Cdcctl(tmp_path_factory.mktemp("owner"), **cluster.settings("owner"))
    owner.run("bundle", cluster.folder / "bundle", "--source", source.url())
    with running(cluster, cluster.folder / "bundle"):
        yield cluster


@pytest.fixture(scope="session")
def prepared(cluster, source, tmp_path_factory):
    """Makes a folder and a database for a pipeline, and installs its secrets. It has no ACLs yet."""

    @contextmanager
    def prepare(prefix, tables, **changes):
        source.sql(f"CREATE DATABASE {prefix}")
        source.sql(tables, prefix)
        settings = cluster.settings(prefix) | {"CDCCTL_SOURCE": source.url(prefix)} | changes
        cdcctl = Cdcctl(tmp_path_factory.mktemp(prefix), **settings)
        cluster.add_user(prefix)
        cdcctl.run("bundle", "bundle")
        cluster.install_secrets(cdcctl.folder / "bundle")
        try:
            yield cdcctl
        finally:
            print(cdcctl.run("logs", "keeper", "-n", "200", code=None).stdout)
            cdcctl.run("destroy", "--yes", "--force")

    return prepare
