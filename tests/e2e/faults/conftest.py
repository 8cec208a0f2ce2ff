"""One pipeline as in production: mutual TLS, a role that is no superuser, and a network between."""

import pytest

from cdcctl.folder import mailbox
from cdcctl.tables.patterns import literal
from tests.support import postgres
from tests.support.certificates import self_signed
from tests.support.command import Cdcctl, running
from tests.support.exactness import assert_exact
from tests.support.relay import Relay

PASSWORD = "p@ss/w:rd?#%41 é$x\\"
TABLES = """
    CREATE TABLE keyed (id serial PRIMARY KEY); CREATE TABLE keyless (id int);
    ALTER TABLE keyless REPLICA IDENTITY FULL;
    ALTER TABLE keyed OWNER TO reader; ALTER TABLE keyless OWNER TO reader"""
WRITE = (
    "WITH made AS (INSERT INTO keyed SELECT FROM generate_series(1, 20) RETURNING id) INSERT INTO keyless TABLE made"
)


@pytest.fixture(scope="package")
def source():
    with postgres.server() as server:
        server.sql(f"CREATE ROLE reader LOGIN REPLICATION PASSWORD {literal(PASSWORD)}")
        server.sql(f"GRANT CREATE ON DATABASE postgres TO reader; {TABLES}; {WRITE}")
        for name, text in zip(("data/server.crt", "data/server.key"), self_signed("server"), strict=True):
            server.write(name, text)
        server.client = self_signed("reader")
        server.write("data/clients.crt", server.client[0])
        rules = [
            "host all postgres 127.0.0.1/32 scram-sha-256",
            "hostssl all reader 127.0.0.1/32 scram-sha-256 clientcert=verify-full",
        ]
        server.write("data/pg_hba.conf", "\n".join(rules) + "\n")
        server.psql("ALTER SYSTEM SET ssl = on; ALTER SYSTEM SET ssl_ca_file = 'clients.crt'; SELECT pg_reload_conf()")
        yield server


@pytest.fixture(scope="package")
def network(source):
    relay = Relay(source.port)
    yield relay
    relay.close()


@pytest.fixture(scope="package")
def started(source, network, tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    files = {
        "root.crt": (source.data / "server.crt").read_text(),
        "me.crt": source.client[0],
        "me.key": source.client[1],
    }
    for name, text in files.items():
        (folder / name).write_text(text)
        (folder / name).chmod(0o600)
    tls = "sslmode=verify-full&sslrootcert=root.crt&sslcert=me.crt&sslkey=me.key"
    url = f"{source.url(user='reader', password=PASSWORD, port=network.port)}?{tls}"
    with running(Cdcctl(folder), "--source", url) as cdcctl:
        yield cdcctl
    assert not source.sql("SELECT FROM pg_replication_slots UNION ALL SELECT FROM pg_publication")


class Trial:
    """Counts the copies that a fault costs."""

    def __init__(self, cdcctl, source):
        self.cdcctl = cdcctl
        self._source = source
        self.forget_healing()
        self._copies = self._count_copies()

    def _count_copies(self):
        return [self.cdcctl.table("public", name).copies for name in ("keyed", "keyless")]

    def forget_healing(self):
        mailbox.send(self.cdcctl.pipeline.home, mailbox.Request(type="forget-healing"))
        assert not self.cdcctl.wait().stopped

    def write(self):
        self._source.sql(WRITE)

    def ends_exact(self, *, new_copies):
        self.write()
        assert not self.cdcctl.wait().stopped
        assert_exact(self.cdcctl, "public")
        assert [now - then for now, then in zip(self._count_copies(), self._copies, strict=True)] == new_copies


@pytest.fixture
def trial(started, source):
    return Trial(started, source)
