from cdcctl.warehouses.duckdb import database
from cdcctl.warehouses.duckdb.memory import Memory


def test_the_cache_is_trimmed_between_queries_and_the_limit_stays(tmp_path):
    connection = database.open_file(tmp_path, 128, read_only=False)
    memory = Memory(connection.cursor(), 128)

    def value(sql):
        return connection.execute(sql).fetchall()[0][0]

    def cached_mb():
        return value("SELECT sum(memory_usage_bytes) / 1e6 FROM duckdb_memory()")

    limit = value("SELECT current_setting('memory_limit')")
    connection.execute("CREATE TABLE t AS SELECT hash(n) AS n FROM range(10_000_000) r (n); CHECKPOINT")
    total = value("SELECT sum(n) FROM t")
    with memory.query(connection.cursor()):
        memory.trim_cache()
    assert cached_mb() > 64
    memory.trim_cache()
    assert cached_mb() < 64
    assert value("SELECT current_setting('memory_limit')") == limit
    assert value("SELECT sum(n) FROM t") == total
