"""No query, no other table and no other role holds up a table."""

import pytest

from tests.support.exactness import assert_exact
from tests.support.writing import writing

GREEDY = [
    "SELECT list(n) FROM range(500_000_000) r (n)",
    "SELECT string_agg(md5(n::VARCHAR)) FROM range(500_000_000) r (n)",
    "SELECT repeat('x', 2_000_000 + n::INT) FROM range(3000) r (n)",
]


@pytest.mark.slow
def test_a_query_that_takes_all_memory_fails_and_the_loader_goes_on(own, source, schema):
    source.sql(f"CREATE TABLE {schema}.t (id serial PRIMARY KEY, pad text)")
    own.wait()
    loader = own.pid("loader")
    many = f"INSERT INTO {schema}.t (pad) SELECT repeat(md5(n::text), 20) FROM generate_series(1, 2000) n"
    with writing(source.connect, many, pause=0.2):
        for query in GREEDY:
            assert "more memory than the warehouse can spare" in own.fails("query", query, code=1)
        spilt = "SELECT count(*) FROM (SELECT DISTINCT md5(n::VARCHAR) FROM range(12_000_000) r (n))"
        assert own.rows(spilt) == [[12_000_000]]
    own.wait()
    own.run("verify", f"{schema}.t")
    assert own.pid("loader") == loader


@pytest.mark.slow
def test_large_unchanged_values_after_small_ones_are_looked_up_a_few_at_a_time(own, source, schema):
    source.sql(f"""
        CREATE TABLE {schema}.t (id int PRIMARY KEY, n int, body text);
        ALTER TABLE {schema}.t ALTER body SET STORAGE EXTERNAL;
        INSERT INTO {schema}.t SELECT id, 0, repeat('x', 3000) FROM generate_series(1, 3000) id;
        ALTER TABLE {schema}.t ALTER body SET STORAGE EXTENDED;
        INSERT INTO {schema}.t SELECT id, 0, repeat(md5(id::text), 30000) FROM generate_series(3001, 3150) id""")
    own.wait()
    topic = own.table(schema, "t").topic
    start = own.pipeline.runtime.kafka.ends([topic])[topic]
    source.sql(f"UPDATE {schema}.t SET n = 1 WHERE id <= 3000; UPDATE {schema}.t SET n = 1 WHERE id > 3000")
    own.wait()
    own.run("verify", f"{schema}.t")
    assert own.table(schema, "t").copies == 1
    # A poll is one Kafka transaction, whose end takes an offset.
    polls, following = [], None
    for message in own.pipeline.runtime.kafka.read(topic, start):
        polls += [0] if message.offset() != following else []
        polls[-1] += len(message)
        following = message.offset() + 1
    assert sum(polls) > 140e6
    assert max(polls) < 70e6


def test_a_signed_command_counts_only_where_it_was_written(own, source, schema):
    source.sql(f"CREATE TABLE {schema}.t (id int PRIMARY KEY)")
    own.wait()
    source.sql("SELECT pg_create_logical_replication_slot('eavesdropper', 'test_decoding')")
    for verb in ("remove", "add"):
        own.run("table", verb, f"{schema}.t")
        own.wait()
    heard = source.sql("""
        SELECT substring(convert_from(data, 'UTF8') FROM 'content:(.*)')
        FROM pg_logical_slot_get_binary_changes('eavesdropper', NULL, NULL)
        WHERE position('prefix: cdcctl,' IN data) > 0""")
    source.sql("SELECT pg_drop_replication_slot('eavesdropper')")
    assert any('"type":"stop"' in message for (message,) in heard)
    with source.connect() as anyone:
        for (message,) in heard:
            anyone.execute("SELECT pg_logical_emit_message(true, 'cdcctl', %s::text)", [message])
    source.sql(f"INSERT INTO {schema}.t VALUES (1)")
    assert not own.wait().stopped
    assert_exact(own, schema)
    assert own.table(schema, "t").copies == 2


@pytest.mark.slow
def test_a_live_table_is_current_before_many_new_ones_are(own, source, schema):
    source.sql(f"CREATE TABLE {schema}.t (id int PRIMARY KEY)")
    own.wait()
    source.psql("".join(f"CREATE TABLE {schema}.new_{n} (id int PRIMARY KEY);" for n in range(300)))
    source.sql(f"INSERT INTO {schema}.t VALUES (1)")
    own.run("wait", "--table", f"{schema}.t")
    assert own.rows(f"FROM {schema}.t") == [[1]]
    assert sum(table.reason == "it waits its turn" for table in own.pipeline.home.report.read().tables) > 100
    own.wait(timeout=600)
