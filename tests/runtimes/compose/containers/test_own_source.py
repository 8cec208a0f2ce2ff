from tests.support import postgres
from tests.support.command import eventually
from tests.support.exactness import assert_exact


def test_a_source_on_the_hosts_loopback_is_copied_and_a_frozen_container_is_replaced(cdcctl):
    with postgres.server() as source:
        source.sql("CREATE TABLE notes (id int PRIMARY KEY, body text)")
        source.sql("INSERT INTO notes SELECT n, repeat(md5(n::text), 20) FROM generate_series(1, 20000) n")
        url = source.url().replace("127.0.0.1", "localhost")
        cdcctl.run("up", "--runtime", "compose", "--source", url, "--warehouse", "duckdb", "--warehouse", "postgres")
        cdcctl.wait()
        assert_exact(cdcctl, "public", "notes")

        frozen = cdcctl.pid("connect")
        cdcctl.pipeline.runtime.signal("connect", "STOP")
        cdcctl.pipeline.runtime.signal("tunnel", "KILL")
        source.sql("UPDATE notes SET body = 'changed' WHERE id % 7 = 0; DELETE FROM notes WHERE id % 11 = 0")
        eventually(lambda: cdcctl.pid("connect") not in (None, frozen))
        cdcctl.wait()
        assert_exact(cdcctl, "public", "notes")

        cdcctl.run("destroy", "--yes")
        assert source.sql("SELECT count(*) FROM pg_replication_slots") == [(0,)]
