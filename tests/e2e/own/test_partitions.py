"""Partitions that come and go, as pg_partman has them do."""

import pytest

from cdcctl.topics import envelope
from tests.support.exactness import assert_exact
from tests.support.writing import writing

ROWS_A_DAY = 500


class Days:
    def __init__(self, own, source, schema, name):
        self._own, self._source, self.table = own, source, f"{schema}.{name}"
        source.psql(f"""
            CREATE TABLE {self.table} (id serial, at timestamptz, n int, PRIMARY KEY (id, at)) PARTITION BY RANGE (at);
            CREATE TABLE {self.table}_default PARTITION OF {self.table} DEFAULT;
            {"".join(self.made(day) + self.filled(day) for day in (1, 2, 3, 4))}""")
        own.wait()

    def made(self, day):
        return f"""
            CREATE TABLE {self.table}_{day} (LIKE {self.table} INCLUDING ALL);
            ALTER TABLE {self.table} ATTACH PARTITION {self.table}_{day}
                FOR VALUES FROM ('2030-01-0{day}') TO ('2030-01-0{day + 1}');"""

    def filled(self, day, rows=ROWS_A_DAY):
        return f"""
            INSERT INTO {self.table} (at)
            SELECT '2030-01-0{day}'::timestamptz + n * interval '1.5 s' FROM generate_series(0, {rows - 1}) n;"""

    def run(self, script):
        self._source.psql(script)
        assert not self._own.wait().stopped

    @property
    def state(self):
        return self._own.pipeline.home.pipeline_state.read().find([self.table])[0]

    def consumed(self):
        """The keys that a consumer of a compacted topic would have, and how many rows were read from the source."""
        table_schema, keys, read = self.state.table_schema, set(), 0
        reader = envelope.Reader(envelope.value_schema(table_schema))
        for message in self._own.pipeline.runtime.kafka.read(table_schema.topic):
            (keys.add if message.value() else keys.discard)(message.key())
            read += bool(message.value()) and reader.read(message.value())["op"] == "r"
        return len(keys), read

    def count(self):
        return self._own.rows(f"SELECT count(*) FROM {self.table}")[0][0]


def test_a_nightly_routine_under_writes_costs_only_the_dropped_rows(own, source, schema):
    days = Days(own, source, schema, "events")
    with writing(source.connect, days.filled(4, rows=1), pause=0.02):
        days.run(f"{days.made(5)} ALTER TABLE {days.table} DETACH PARTITION {days.table}_1; DROP TABLE {days.table}_1")
        days.run(f"{days.made(6)} DROP TABLE {days.table}_2")
    own.wait()
    assert_exact(own, schema)
    assert days.state.life.generation == 1
    assert days.consumed() == (days.count(), 4 * ROWS_A_DAY)


@pytest.mark.slow
def test_a_truncated_partition_loses_the_rows_of_its_own_transaction_too(own, source, schema):
    days = Days(own, source, schema, "kept_events")
    days.run(f"BEGIN; {days.filled(1, rows=7)} TRUNCATE {days.table}_1; {days.filled(1, rows=3)} COMMIT")
    days.run(f"{days.filled(9, rows=5)} TRUNCATE {days.table}_default")
    assert_exact(own, schema)
    assert days.consumed()[0] == days.count() == 3 * ROWS_A_DAY + 3
    assert days.state.life.generation == 1


@pytest.mark.slow
def test_what_is_written_to_a_partition_just_after_it_left_does_not_stay(own, source, schema):
    days = Days(own, source, schema, "events")
    days.run(f"""
        BEGIN; ALTER TABLE {days.table} DETACH PARTITION {days.table}_1;
        INSERT INTO {days.table}_1 (at) VALUES ('2030-01-03'); COMMIT""")
    assert_exact(own, schema)
    assert days.state.life.generation == 1


@pytest.mark.slow
def test_the_rows_of_dropped_partitions_can_be_kept_and_no_copy_takes_them_unasked(own, source, schema):
    days = Days(own, source, schema, "archived_events")
    days.run(f"DROP TABLE {days.table}_1; {days.filled(1, rows=2)}")
    days.run(f"DROP TABLE {days.table}_2")
    assert days.count() == 4 * ROWS_A_DAY + 2
    (verdict,) = own.json("verify", days.table)["tables"]
    assert (verdict["state"], verdict["rows"]) == ("equal", 2 * ROWS_A_DAY + 2)
    days.run(f"TRUNCATE {days.table}_3")
    assert days.count() == 3 * ROWS_A_DAY + 2

    source.sql(f"ALTER TABLE {days.table} ALTER n TYPE text")
    assert "rows that it keeps of dropped partitions" in own.wait().stopped[days.table]
    assert "will lose the rows of dropped partitions" in own.fails("table", "resync", days.table, code=2)
    own.run("table", "resync", days.table, "--yes")
    own.wait()
    assert_exact(own, schema)


@pytest.mark.slow
def test_a_table_that_has_kept_no_rows_is_copied_when_it_is_made_anew(own, source, schema):
    for value in (1, 2):
        table = f"{schema}.archived_plain"
        source.sql(f"DROP TABLE IF EXISTS {table}; CREATE TABLE {table} (id int PRIMARY KEY)")
        source.sql(f"INSERT INTO {table} VALUES ({value})")
        assert not own.wait().stopped
    assert_exact(own, schema)
