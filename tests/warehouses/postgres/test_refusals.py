"""`up` refuses a Postgres that cannot be the warehouse, before it starts anything."""

from tests.support.postgres import PASSWORD, free_port


def test_what_cannot_be_the_warehouse(cdcctl, server):
    server.psql(f"""
        CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0; CREATE DATABASE other;
        CREATE ROLE weak LOGIN PASSWORD '{PASSWORD}'""")
    for url, code, said in (
        (server.url().replace("127.0.0.1", "localhost"), 2, "the source's own database"),
        (server.url("latin"), 2, "LATIN1"),
        (server.url("other", "weak"), 2, 'GRANT CREATE ON DATABASE "other" TO "weak"'),
        (server.url("other", password="wrong-one"), 3, "the password in the warehouse's URL"),
        (server.url(port=free_port()), 3, "Cannot connect to the warehouse"),
        ("mysql://me:wrong-one@127.0.0.1/db", 2, "neither a Postgres URL"),
        ("postgress", 2, "one or more of duckdb"),
    ):
        message = cdcctl.fails("up", "--runtime", "local", "--source", server.url(), "--warehouse", url, code=code)
        assert said in message
        assert PASSWORD not in message and "wrong-one" not in message
    assert not server.sql("SELECT FROM pg_replication_slots")
