import hashlib
import hmac

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

from cdcctl.folder import mailbox
from cdcctl.tables.patterns import quote
from cdcctl.topics import envelope, tail
from tests.support import samples
from tests.support.exactness import assert_exact


def test_every_type_and_its_array_on_both_paths(own, source, schema):
    types = samples.assert_every_type_and_its_array_are_exact(own, source, schema)
    widened = [f"c{types.index('numeric')}"]  # For its NaN.
    assert [(own.table(schema, name).copies, own.table(schema, name).widened) for name in ("keyed", "keyless")] == [
        (1, widened)
    ] * 2


def test_numbers_and_padded_text_compare_as_in_postgres(own, source, schema):
    source.sql(f"""
        CREATE DOMAIN {schema}.money AS numeric;
        CREATE TABLE {schema}.t (code char(5) PRIMARY KEY, total numeric, fee {schema}.money, wide numeric(50, 2));
        INSERT INTO {schema}.t VALUES ('ab', 9.5, 9.5, 9.5), ('c', 100, 100, 100)""")
    own.wait()
    source.sql(f"INSERT INTO {schema}.t VALUES ('d', 0.125, 0, 0); UPDATE {schema}.t SET fee = 9.50 WHERE code = 'ab'")
    own.wait()
    totals = f"SELECT max(total), sum(total), max(fee), max(wide), count(*) FILTER (code = 'ab') FROM {schema}.t"
    assert own.rows(totals) == [["100.000", "109.625", "100.00", "100.00", 1]]
    own.run("verify", f"{schema}.t")


def test_arrays_with_another_delimiter_are_not_split_at_commas(own, source, schema):
    # Text, but for its delimiter, which is that of PostGIS's geometries.
    functions = "".join(
        f"CREATE FUNCTION {schema}.word_{way}({given}) RETURNS {gives} LANGUAGE internal IMMUTABLE AS 'text{way}';"
        for way, given, gives in (("in", "cstring", f"{schema}.word"), ("out", f"{schema}.word", "cstring"))
    )
    source.sql(f"""
        CREATE TYPE {schema}.word; {functions}
        CREATE TYPE {schema}.word (INPUT = {schema}.word_in, OUTPUT = {schema}.word_out, LIKE = text, DELIMITER = ':');
        CREATE TABLE {schema}.t (id int PRIMARY KEY, words {schema}.word[]);
        INSERT INTO {schema}.t VALUES (1, '{{a:b}}')""")
    own.wait()
    source.sql(f"INSERT INTO {schema}.t VALUES (2, '{{c,d:e}}')")
    own.wait()
    assert own.rows(f"SELECT words FROM {schema}.t ORDER BY id") == [["{a:b}"], ["{c,d:e}"]]
    own.run("verify", f"{schema}.t")


def test_a_repair_invents_no_row_where_all_columns_are_key(own, source, schema):
    source.sql(f"CREATE TABLE {schema}.t (a int, b int, PRIMARY KEY (a, b)); INSERT INTO {schema}.t VALUES (1, 1)")
    own.wait()
    (table_state,) = own.pipeline.home.pipeline_state.read().find([f"{schema}.t"])
    repair = mailbox.Request(type="repair", tables=[table_state.route.id], keys=[["1", "1"], ["2", "2"]])
    mailbox.send(own.pipeline.home, repair)
    own.wait()
    assert own.rows(f"FROM {schema}.t") == [[1, 1]]
    events = tail.tail(
        own.pipeline.home,
        own.pipeline.runtime.kafka,
        own.pipeline.runtime.registry,
        f"{schema}.t",
        from_beginning=True,
        follow=False,
    )
    assert [event.op for event in events] == ["copy", "copy", "delete"]


def test_keys_of_odd_types_across_many_key_ranges(own, source, schema):
    source.sql(f"""
        CREATE EXTENSION IF NOT EXISTS citext SCHEMA {schema};
        CREATE TABLE {schema}.t (word {schema}.citext, at timestamptz, size float8, PRIMARY KEY (word, at, size));
        INSERT INTO {schema}.t
        SELECT CASE WHEN n % 2 = 0 THEN upper(md5(n::text)) ELSE md5(n::text) END || E'\\\\''\\t',
            now() + n * interval '1.5 s', n / 7.0 FROM generate_series(1, 7000) n""")
    own.wait()
    assert_exact(own, schema)


def test_rows_that_are_equal_but_not_the_same_are_told_apart_without_a_key(own, source, schema):
    source.sql(f"""
        CREATE TABLE {schema}.t (rowid int, f float8, span interval, twice float8 GENERATED ALWAYS AS (f * 2) STORED);
        ALTER TABLE {schema}.t REPLICA IDENTITY FULL;
        INSERT INTO {schema}.t VALUES (1, '0', '1 mon'), (1, '-0', '1 mon'), (1, '0', '30 days'), (1, 'NaN', NULL)""")
    own.wait()
    source.sql(
        f"DELETE FROM {schema}.t WHERE f::text = '-0'; UPDATE {schema}.t SET f = '-0' WHERE span::text = '30 days'"
    )
    source.sql(f"UPDATE {schema}.t SET rowid = 2 WHERE f = 'NaN'")
    own.wait()
    assert_exact(own, schema)
    assert own.table(schema, "t").copies == 1


def test_any_name(own, source, schema):
    names = [
        'a"b',
        "a.b",
        "a_b",
        "A_B",
        "%s {x} ${y}",
        "'; DROP TABLE t; --",
        "_cdc_copy_1",
        "line\nbreak",
        "😀",
        "é" * 31,
    ]
    columns = ", ".join(f"{quote(name)} int" for name in names)
    for number, name in enumerate(names):
        source.sql(f"CREATE TABLE {quote(schema, name)} ({columns}, PRIMARY KEY ({quote(name)}))")
        source.sql(
            f"INSERT INTO {quote(schema, name)} VALUES ({', '.join(str(number + n) for n in range(len(names)))})"
        )
    own.wait()
    for name in names:
        source.sql(f"UPDATE {quote(schema, name)} SET {quote(name)} = -1")
    own.wait()
    assert_exact(own, schema)
    own.run("verify", f"{schema}.*")


def test_a_row_of_20_mb_arrives_and_one_past_the_limit_stops_its_table_only(own, source, schema):
    for name in ("large", "too_large"):
        source.sql(f"CREATE TABLE {schema}.{name} (id int PRIMARY KEY, n int, body bytea)")
    own.wait()
    source.sql(f"INSERT INTO {schema}.too_large VALUES (1, 0, convert_to(repeat('x', 70000000), 'UTF8'))")
    random_bytes = "(SELECT string_agg(sha512(n::text::bytea), '') FROM generate_series(1, 320000) n)"
    source.sql(f"INSERT INTO {schema}.large VALUES (1, 0, {random_bytes})")
    source.sql(f"UPDATE {schema}.large SET n = 1, id = 2")
    assert list(own.wait().stopped) == [f"{schema}.too_large"]
    assert "64 MB" in own.table(schema, "too_large").reason
    digest = f"SELECT id, n, md5(body) FROM {schema}.large"
    assert own.rows(digest) == list(map(list, source.sql(digest)))

    source.sql(f"UPDATE {schema}.too_large SET body = 'small'")
    own.run("table", "resync", f"{schema}.too_large")
    own.wait()
    assert_exact(own, schema, "too_large")


def test_hidden_columns_reach_no_topic_log_or_warehouse(own, source):
    source.sql("INSERT INTO hidden.people VALUES (1, 'first@example.com', 'ssn-one')")
    own.wait()
    source.sql("ALTER TABLE hidden.people RENAME ssn TO tax_id; ALTER TABLE hidden.people RENAME email TO mail")
    source.sql("INSERT INTO hidden.people VALUES (2, 'second@example.com', 'ssn-two')")
    own.wait()
    key = own.pipeline.home.secrets.read().hashing.encode()
    hashes = [hmac.new(key, f"{n}@example.com".encode(), hashlib.sha256).hexdigest() for n in ("first", "second")]
    assert own.rows("FROM hidden.people WHERE id < 3 ORDER BY id") == [[1, hashes[0]], [2, hashes[1]]]
    own.run("verify", "hidden.people")
    kept = [message.value() or b"" for message in own.pipeline.runtime.kafka.read("cdc.hidden.people")]
    kept += [path.read_bytes() for path in [*own.home.glob("logs/*"), *own.home.glob("*.json")]]
    assert not [secret for secret in (b"@example.com", b"ssn-one", b"ssn-two") if any(secret in part for part in kept)]


def test_any_debezium_consumer_reads_the_topic_right(own, source, schema):
    source.sql(
        f"CREATE TABLE {schema}.t (id int PRIMARY KEY, v text DEFAULT 'x'); INSERT INTO {schema}.t VALUES (1), (2)"
    )
    own.wait()
    source.sql(f"UPDATE {schema}.t SET v = NULL WHERE id = 1; UPDATE {schema}.t SET id = 3 WHERE id = 2")
    source.sql(
        "SELECT pg_logical_emit_message(true, 'cdcctl', repeat('0', 64) || '{\"type\": \"stop\", \"table\": 1}')"
    )
    own.wait()
    topic = f"cdc.{schema}.t"
    decode = AvroDeserializer(SchemaRegistryClient(own.json("kafka", "config")["registry"]))
    seen = []
    for message in own.pipeline.runtime.kafka.read(topic):
        key = decode(message.key(), SerializationContext(topic, MessageField.KEY))
        value = decode(message.value(), SerializationContext(topic, MessageField.VALUE))
        seen.append((key, value and value["op"], value and value["after"]))
    assert seen == [
        ({"id": 1}, "r", {"id": 1, "v": "x"}),
        ({"id": 2}, "r", {"id": 2, "v": "x"}),
        ({"id": None}, None, None),
        ({"id": 1}, "u", {"id": 1, "v": None}),
        ({"id": 2}, "d", None),
        ({"id": 2}, None, None),
        ({"id": 3}, "c", {"id": 3, "v": "x"}),
    ]
    assert not own.wait().stopped


def test_each_event_has_the_lsn_of_its_commit_or_of_its_copy(own, source, schema):
    source.sql(f"CREATE TABLE {schema}.t (id int PRIMARY KEY); INSERT INTO {schema}.t VALUES (1)")
    own.wait()
    with source.connect() as slow, slow.transaction():
        slow.execute(f"INSERT INTO {schema}.t VALUES (2), (3)")
        source.sql(f"INSERT INTO {schema}.t VALUES (4)")
    own.wait()
    own.run("table", "resync", f"{schema}.t")
    own.wait()
    (table_state,) = own.pipeline.home.pipeline_state.read().find([f"{schema}.t"])
    reader = envelope.Reader(envelope.value_schema(table_state.table_schema))
    events = [
        reader.read(value)
        for message in own.pipeline.runtime.kafka.read(table_state.table_schema.topic)
        if (value := message.value())
    ]
    assert [event["op"] for event in events] == list("rccctrrrr")
    copied, fourth, second, third, *again = (event["source"]["lsn"] for event in events)
    assert 0 < copied <= fourth < second == third < again[0] <= again[-1]


@pytest.mark.slow
def test_a_transaction_of_millions_of_rows(own, source, schema):
    source.sql(f"CREATE TABLE {schema}.t (id int PRIMARY KEY, pad text)")
    own.wait()
    pids = [own.pid(service) for service in ("connect", "loader")]
    source.sql(f"INSERT INTO {schema}.t SELECT n, md5(n::text) FROM generate_series(1, 3000000) n")
    own.wait(timeout=600)
    assert own.json("verify", f"{schema}.t")["tables"][0]["rows"] == 3_000_000
    assert [own.pid(service) for service in ("connect", "loader")] == pids
