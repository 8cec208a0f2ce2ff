from concurrent.futures import ThreadPoolExecutor

from cdcctl.clients import postgres
from cdcctl.source.giving_way import PoliteReader
from tests.support.command import eventually

# It lasts until the column has a default.
ENDLESS = """
    SELECT count(pg_sleep(CASE WHEN EXISTS (SELECT FROM pg_attrdef WHERE adrelid = tableoid_) THEN 0 ELSE 600 END))
    FROM (SELECT tableoid AS tableoid_ FROM public.slow) t"""


def test_a_long_read_lets_an_alter_table_in_and_starts_again(server):
    server.sql("CREATE TABLE slow AS SELECT 1 AS n")
    parameters = postgres.resolve(server.url())
    with postgres.connect(parameters) as source, postgres.connect(parameters) as observer, ThreadPoolExecutor() as pool:
        reading = pool.submit(PoliteReader(source, observer).rows, ENDLESS)
        try:
            eventually(lambda: server.sql("SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep'"))
            server.sql("SET lock_timeout = '10s'; ALTER TABLE slow ALTER n SET DEFAULT 0")
            assert list(reading.result(timeout=30)) == [(1,)]
        finally:
            source.cancel_safe()
    server.sql("DROP TABLE slow")
